#!/usr/bin/env python3
"""Measures job scaling, alias propagation delay and outage detection time on nodes that share PostgreSQL and S3.

tests/with-servers benches/cluster.py
"""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from endurance import LAYERS, generate_rows, generate_table, measure_seconds, submit_training
from service import Service

DATABASE = f"postgres://neurond@{os.environ['NEUROND_TEST_POSTGRES']}/postgres"
CPUS = sorted(os.sched_getaffinity(0))


def create_node(role: str, *prefix: str) -> Service:
    return Service("--role", role, "--database-url", DATABASE, "--blob-url", "s3://test/bench", prefix=prefix)


def run_query(query: str) -> str:
    return subprocess.check_output(["psql", DATABASE, "-Atc", query], text=True).strip()


def measure_transaction_rate(seconds: float = 12) -> float:
    def count_transactions() -> int:
        return int(run_query("SELECT xact_commit + xact_rollback FROM pg_stat_database WHERE datname = 'postgres'"))

    before = count_transactions()
    time.sleep(seconds)
    return (count_transactions() - before) / seconds


def time_sweep(api: Service, worker_count: int) -> float:
    with ExitStack() as nodes:
        for cpu in CPUS[:worker_count]:
            nodes.enter_context(create_node("worker", "taskset", "-c", str(cpu)))
        request = {"dataset": "m", "epochs": 100, "grid": {"seed": list(range(8))}}
        return measure_seconds(lambda: api.wait_for_job(api.request_json("POST", "/networks/m/sweep", request)))


def time_alias_propagation(writer: Service, reader: Service, version: int) -> float:
    def wait_for_version() -> None:
        while (
            reader.request_json("POST", "/predict", {"network": "m", "inputs": generate_rows(1)})["version"] != version
        ):
            time.sleep(0.005)

    writer.request_json("PUT", "/networks/m/aliases/production", {"version": version})
    return measure_seconds(wait_for_version)


def time_write_rejection(api: Service, server_pid: int) -> float:
    """Return the seconds until a write fails with 503 while process `server_pid` and its children are suspended."""

    def assert_write_rejected() -> None:
        assert api.send_request("PUT", "/datasets/more", "a,b\n1,2\n")[0] == 503

    process_ids = [server_pid, *map(int, Path(f"/proc/{server_pid}/task/{server_pid}/children").read_text().split())]
    try:
        for process in process_ids:
            os.kill(process, signal.SIGSTOP)
        api.predict_rows("m", generate_rows(1))
        return measure_seconds(assert_write_rejected)
    finally:
        for process in process_ids:
            os.kill(process, signal.SIGCONT)


def main() -> None:
    with create_node("api") as api, create_node("api") as other:
        api.upload_dataset("m", generate_table(20_000))
        api.request_json("POST", "/networks", {"name": "m"} | LAYERS)
        time_ratio = median(time_sweep(api, 2) / time_sweep(api, 1) for _ in range(3))
        print(f"a sweep on two one-core workers takes {time_ratio:.2f} of its time on one")
        propagation_seconds = max(time_alias_propagation(api, other, 1 + iteration % 2) for iteration in range(20))
        print(f"another node serves a moved alias within {propagation_seconds:.2f} s")
        outages = [
            time_write_rejection(api, int(os.environ[f"NEUROND_TEST_{server}_PID"])) for server in ("POSTGRES", "S3")
        ]
        print("with PostgreSQL paused a write gets 503 in {:.1f} s, and with S3 paused in {:.1f} s".format(*outages))
        api_only_rate = measure_transaction_rate()
        with create_node("worker") as worker, ThreadPoolExecutor(8) as clients:
            idle_rate = measure_transaction_rate()
            job = submit_training(api, epochs=100_000)
            busy_rate = measure_transaction_rate()
            api.request_json("POST", f"/jobs/{job['id']}/cancel")
            api.upload_dataset("tiny", generate_table(40))
            tiny = {"dataset": "tiny", "hidden": [], "epochs": 1}
            total_seconds = measure_seconds(
                lambda: list(
                    map(api.wait_for_job, list(clients.map(lambda _: submit_training(api, **tiny), range(200))))
                )
            )
            worker.request_json("GET", "/health")
        print(
            f"transactions a second: {api_only_rate / 2:.0f} for an idle API node, "
            f"{idle_rate - api_only_rate:.0f} for an idle",
            end=" ",
        )
        print(
            f"worker, {busy_rate - idle_rate:.0f} more for a run; "
            f"the smallest jobs pass at {200 / total_seconds:.0f} a second"
        )
    sys.exit(time_ratio > 0.6 or propagation_seconds > 2 or max(outages) > 5)


if __name__ == "__main__":
    main()
