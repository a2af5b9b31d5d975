"""Tests of `--database-url` against a PostgreSQL server with TLS on loopback."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from service import Service, find_free_port


def generate_certificate(directory, name, *options):
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.crt", *options]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)


@pytest.fixture(name="database", scope="module")
def start_database():
    """Yield the server URL, and the directory of `right.crt` (signs the server certificate) and `wrong.crt`."""
    with tempfile.TemporaryDirectory() as name:
        directory, port = Path(name), find_free_port()
        for authority in ("right", "wrong"):
            generate_certificate(directory, authority)
        signing = ["-CA", "right.crt", "-CAkey", "right.key", "-addext", "basicConstraints=CA:FALSE"]
        generate_certificate(directory, "server", *signing, "-addext", "subjectAltName=DNS:database.test")
        # PostgreSQL rejects UID 0, so the server runs as `nobody` if the tests run as root.
        user = "nobody" if os.geteuid() == 0 else None
        for path in [directory, directory / "server.key"] if user else []:
            shutil.chown(path, user)
        programs = max(Path("/usr/lib/postgresql").glob("*/bin"))

        def run_program(program, *arguments):
            command = [programs / program, "-D", directory / "data", *arguments]
            subprocess.run(command, cwd="/", user=user, check=True, stdout=subprocess.DEVNULL)

        run_program("initdb", "-A", "trust", "-U", "neurond", "--no-sync")
        tls = f"-c ssl=on -c ssl_cert_file={directory}/server.crt -c ssl_key_file={directory}/server.key"
        run_program("pg_ctl", "start", "-l", directory / "log", "-o", f"-h 127.0.0.1 -p {port} -k {directory} {tls}")
        yield f"postgres://neurond@127.0.0.1:{port}/postgres", directory
        run_program("pg_ctl", "stop", "-m", "immediate")


def create_service(database, query, tmp_path):
    url, directory = database
    return Service("--database-url", f"{url}?{query.format(directory)}", "--blob-url", f"file://{tmp_path}")


def test_sslmode_require_verifies_root_certificate(database, tmp_path):
    with pytest.raises(SystemExit, match="certificate"):
        create_service(database, "sslmode=require&sslrootcert={}/wrong.crt", tmp_path).start_process()
    for query in ["sslmode=require&sslrootcert={}/right.crt", "sslmode=require"]:
        with create_service(database, query, tmp_path) as service:
            assert service.request_json("GET", "/datasets")["items"] == []


def test_no_secret_is_logged(database, tmp_path):
    with create_service(database, "sslpassword=hunter2&password=hunter3", tmp_path) as service:
        log = (service.directory / "log").read_text()
    assert "not supported" in log and "hunter" not in log
