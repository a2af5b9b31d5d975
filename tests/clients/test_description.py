"""Tests that requests generated from the OpenAPI description cause no 5xx status and no undocumented response."""

import os
import subprocess
import sys
from pathlib import Path


def test_responses_conform_to_openapi_schema(service, tmp_path):
    service.upload_dataset("known", Path("examples/penguins.csv").read_bytes())
    job = service.wait_for_job(service.submit_job("known", {"hidden": [{"units": 4}]}, target="sex", epochs=2))
    examples = 200 if "NEUROND_TEST_IN_FULL" in os.environ else 8
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", Path("openapi.yaml").resolve()]
    command += ["--url", f"http://127.0.0.1:{service.port}", "--checks", checks, "--seed", "1"]
    command += ["--max-examples", str(examples), "--phases", "fuzzing" if examples < 100 else "coverage,fuzzing"]
    # The first run uses existing names, so that requests pass the lookup; the second uses generated names.
    known = f'[parameters]\n"path.name" = "known"\n"path.id" = "{job["id"]}"\n"path.version" = 1\n'
    for settings, extra_arguments in ((known, ["--exclude-method", "DELETE"]), ("", [])):
        (tmp_path / "schemathesis.toml").write_text(settings)
        run = subprocess.run(command + extra_arguments, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert run.returncode == 0, run.stdout[-8000:] + run.stderr[-2000:]
