#!/usr/bin/env python3
"""Load tests on loopback. Each check prints its measurements, and fails if a measurement exceeds its limit.

endurance.py [CHECK...]      all but `soak` by default; needs wrk and prlimit
"""

import http.client
import json
import os
import random
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any

from service import Service

WIDTH, CORES = 54, len(os.sched_getaffinity(0))
LAYERS = {"hidden": [{"units": 256}] * 3}


def generate_rows(row_count: int) -> list[list[float]]:
    return [[round(random.gauss(0, 1), 4) for _ in range(WIDTH)] for _ in range(row_count)]


def generate_table(row_count: int) -> dict[str, Any]:
    return {"inputs": generate_rows(row_count), "targets": [i % 7 for i in range(row_count)]}


def set_up_model(service: Service) -> None:
    service.upload_dataset("m", generate_table(20_000))
    service.wait_for_job(service.submit_job("m", LAYERS, epochs=1))


def submit_training(service: Service, **settings: Any) -> Any:
    return service.request_json("POST", "/networks/m/train", {"dataset": "m"} | settings)


def read_process_status(service: Service, field: str) -> int:
    return int(Path(f"/proc/{service.process.pid}/status").read_text().split(field + ":")[1].split()[0])


def read_cpu_ticks(stat: Path) -> int:
    return sum(map(int, stat.read_text().split()[13:15]))


def measure_seconds(operation: Callable[[], object]) -> float:
    start = time.perf_counter()
    operation()
    return time.perf_counter() - start


def measure_p99_latency(service: Service, seconds: float) -> float:
    """Return the p99 latency in milliseconds at 500 predictions per second, measured from each scheduled send time."""
    connection, body = (
        http.client.HTTPConnection("127.0.0.1", service.port),
        {"network": "m@1", "inputs": generate_rows(1)},
    )
    text, start, latencies = json.dumps(body), time.perf_counter(), []
    for scheduled_time in (start + index / 500 for index in range(int(500 * seconds))):
        time.sleep(max(0, scheduled_time - time.perf_counter()))
        connection.request("POST", "/predict", text.encode())
        response = connection.getresponse()
        assert response.read() and response.status == 200
        latencies.append(time.perf_counter() - scheduled_time)
    return sorted(latencies)[len(latencies) * 99 // 100] * 1000


def check_latency() -> bool:
    with Service() as service:
        set_up_model(service)
        idle = measure_p99_latency(service, 3)
        for _ in range(CORES):
            next(service.stream_events(submit_training(service, epochs=100_000)))
        busy = measure_p99_latency(service, 20)
    print(f"p99 of 500 predictions a second: {idle:.1f} ms alone, {busy:.1f} ms while every core trains")
    return busy < 10


def check_streams() -> bool:
    def time_job(service: Service, reader_count: int) -> float:
        start, job = time.perf_counter(), submit_training(service, epochs=400)
        with ExitStack() as sockets:
            # The events fit in the socket buffers, so the clients use no CPU time during the job.
            for _ in range(reader_count):
                reader = sockets.enter_context(socket.create_connection(("127.0.0.1", service.port)))
                reader.sendall(f"GET /jobs/{job['id']}/events HTTP/1.1\r\nhost: localhost\r\n\r\n".encode())
            service.wait_for_job(job)
            return time.perf_counter() - start

    with Service() as service:
        set_up_model(service)
        ratio = median(time_job(service, 500) / time_job(service, 0) for _ in range(5))
    print(f"a job with 500 event streams takes {ratio:.3f} of its time with none")
    return ratio < 1.05


def check_checkpoints() -> bool:
    def read_non_training_ticks(process: Path) -> int:
        training = [task for task in process.glob("task/*") if (task / "comm").read_text().startswith("neurond-t")]
        return read_cpu_ticks(process / "stat") - sum(read_cpu_ticks(task / "stat") for task in training)

    overhead_fractions = []
    for units in (256, 1024):
        with Service("--log-level", "debug") as service:
            set_up_model(service)
            next(service.stream_events(submit_training(service, epochs=100_000, hidden=[{"units": units}] * 3)))
            before = read_non_training_ticks(process := Path(f"/proc/{service.process.pid}"))
            time.sleep(17)
            overhead_seconds = (read_non_training_ticks(process) - before) / os.sysconf("SC_CLK_TCK") / CORES
            pauses = [
                float(ms) / 1000 for ms in re.findall(r"paused_ms=([\d.]+)", (service.directory / "log").read_text())
            ]
        assert len(pauses) >= 4, pauses
        overhead_fractions.append((sum(pauses) + overhead_seconds) / 17)
    print("pausing for checkpoints, and storing them and the events, take", end=" ")
    print("{:.1%} of a job with 0.15 million weights and {:.1%} with 2.2 million".format(*overhead_fractions))
    return max(overhead_fractions) < 0.02


def check_overload() -> bool:
    with Service() as service, ExitStack() as idle, tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        set_up_model(service)
        body = json.dumps({"network": "m", "inputs": generate_rows(2000)})
        script.write(f"wrk.method = 'POST'\nwrk.body = [==[{body}]==]\n")
        script.flush()
        before, peaks, url = measure_p99_latency(service, 2), [], f"http://127.0.0.1:{service.port}/predict"
        for _ in range(500):
            idle.enter_context(socket.create_connection(("127.0.0.1", service.port)))
        command = ["wrk", "-t1", "-c600", "-d60s", "--timeout", "30s", "-s", script.name, url]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as wrk:
            while wrk.poll() is None:
                peaks.append(read_process_status(service, "VmRSS") // 1000)
                time.sleep(0.2)
            report = wrk.communicate()[0]
        time.sleep(4)
        after = measure_p99_latency(service, 1)
    sent, rejected = (int(re.findall(pattern, report)[0]) for pattern in (r"(\d+) requests in", r"responses: (\d+)"))
    first_half_peak, second_half_peak = max(peaks[: len(peaks) // 2]), max(peaks[len(peaks) // 2 :])
    print(
        f"{sent / (sent - rejected):.1f} times the load that it carried, for 60 s, beside 500 idle connections:",
        end=" ",
    )
    print(
        f"peak {first_half_peak} MB in the first half and {second_half_peak} MB in the second; "
        f"p99 {before:.1f} ms, {after:.1f} ms after"
    )
    return sent > 2 * (sent - rejected) and second_half_peak < first_half_peak * 1.15 and after < 10


def check_stopping() -> bool:
    def cancel_job_and_wait(service: Service, job: Any) -> None:
        service.request_json("POST", f"/jobs/{job['id']}/cancel")
        before = -10
        while (now := read_cpu_ticks(Path(f"/proc/{service.process.pid}/stat"))) - before > 1:
            before = now
            time.sleep(0.05)

    with Service() as service:
        set_up_model(service)
        cancel_times, wide = [], {"hidden": [{"units": 2048}] * 3, "epochs": 1000}
        for pause in (0, 0.02, 0.1, 0.5, 2, 4.05):
            job = submit_training(service, **wide)
            time.sleep(pause)
            cancel_times.append(measure_seconds(lambda job=job: cancel_job_and_wait(service, job)))  # type: ignore[misc]
        for _ in range(CORES):
            next(service.stream_events(submit_training(service, **wide)))
        shutdown, checkpoint_count = (
            measure_seconds(service.stop_process),
            len(list(service.directory.glob("data/files/jobs/*.checkpoint"))),
        )
    print(f"with 8.5 million weights: the cores are idle {max(cancel_times):.2f} s after a cancel at most;", end=" ")
    print(f"SIGTERM leaves {checkpoint_count} checkpoints and exits {service.process.returncode} in {shutdown:.2f} s")
    return max(cancel_times) < 1 and shutdown < 8 and checkpoint_count == CORES and service.process.returncode == 0


def check_limits() -> bool:
    def send_content_length(service: Service, path: str, length: int) -> tuple[int, bytes]:
        return service.send_request("POST", path, None, {"Content-Length": str(length)})

    def build_job_request(route: str = "train", **settings: Any) -> tuple[str, Any]:
        return f"/networks/m/{route}", json.dumps({"dataset": "m"} | settings)

    cases: list[tuple[str, Any]] = []
    for factor in (1, 100):
        cases += [("/datasets", (2 << 30) * factor + 1), ("/predict", (64 << 20) * factor + 1)]
        cases += [
            ("/datasets", "x," * (20_000 * factor) + "y\n1,2\n"),
            ("/datasets", "a,b\n1," + "x" * (2**20 * factor + 1)),
        ]
        cases += [("/datasets", "a\n" + "1\n" * (1_000_000 * factor + 1))]
        cases += [
            build_job_request(hidden=[{"units": 7100 * factor}] * 2),
            build_job_request(hidden=[{"units": 1}] * (100 * factor + 1)),
        ]
        cases += [
            build_job_request(hidden=[{"units": 4000 * factor}] * 2),
            build_job_request(epochs=10**6 * factor + 1),
        ]
        cases += [
            build_job_request("sweep", trials=1000 * factor + 1),
            build_job_request("learning-curve", repeats=1000 * factor + 1),
        ]
        cases += [("/predict", json.dumps({"network": "m", "inputs": [[0] * WIDTH] * (100_000 * min(factor, 3) + 1)}))]
    with Service("--max-rows", "1000000", prefix=("prlimit", f"--data={1 << 30}")) as service:
        set_up_model(service)
        slowest = 0.0
        for path, body in cases:
            start = time.perf_counter()
            code, text = (
                send_content_length(service, path, body)
                if isinstance(body, int)
                else service.send_request("POST", path, body)
            )
            slowest = max(slowest, time.perf_counter() - start)
            assert code == 413, (path, code, text)
        service.predict_rows("m", generate_rows(1))
    print(f"{len(cases)} requests just and far past a limit, in 1 GiB of memory: all 413, within {slowest:.2f} s")
    return slowest < 1


def check_soak(minutes: float = 20) -> bool:
    def run_soak_iteration(service: Service, name: str) -> None:
        service.upload_dataset(name, random.choice(tables))
        job = service.submit_job(
            name, random.choice([{}, LAYERS]), random.choice(["train", "cross-validate"]), epochs=2
        )
        assert list(service.stream_events(job))[-1]["data"]["state"] == "succeeded"
        for count in (1, 64, 2000):
            service.predict_rows("m", batch[:count])
        service.request_json("POST", "/networks/m/evaluate", {"dataset": name})
        assert service.send_request("POST", "/networks/m/predict", text, {"Accept": "text/csv"})[0] == 200
        assert service.send_request("POST", "/predict", "{")[0] == 400
        abandoned = service.request_json("POST", f"/networks/{name}/train", {"dataset": name, "epochs": 100_000})
        next(service.stream_events(abandoned))
        for path in (f"/networks/{name}?force=true", f"/datasets/{name}", f"/jobs/{job['id']}"):
            service.request_json("DELETE", path)

    def sample_resources(service: Service) -> tuple[int, int, int]:
        return (
            read_process_status(service, "VmRSS"),
            len(os.listdir(f"/proc/{service.process.pid}/fd")),
            read_process_status(service, "Threads"),
        )

    def count_idle_threads(service: Service) -> int:
        # Waits for the 10-second idle thread timeout, because a thread pool does not shrink under load.
        time.sleep(12)
        return read_process_status(service, "Threads")

    tables, batch = [json.dumps(generate_table(count)) for count in (200, 1000, 4000)], generate_rows(2000)
    text = "\n".join([",".join(f"col{i + 1}" for i in range(WIDTH)), *(",".join(map(str, row)) for row in batch)])
    with Service() as service, ThreadPoolExecutor(2) as clients:
        set_up_model(service)
        samples, idle_thread_counts = [], []
        for fraction in (0.25, 0.75):
            end = time.monotonic() + 60 * minutes * fraction
            while time.monotonic() < end:
                list(clients.map(lambda name: run_soak_iteration(service, name), ["a", "b"]))
                samples.append(sample_resources(service))
            idle_thread_counts.append(count_idle_threads(service))
    quarter = len(samples) // 4
    warm, last = (
        [median(column) for column in zip(*part)] for part in (samples[quarter:][:quarter], samples[-quarter:])
    )
    print(
        f"{2 * len(samples)} rounds of mixed work in {minutes} minutes; from the second quarter to the last:", end=" "
    )
    print(*(f"{name} {a:.0f} to {b:.0f};" for name, a, b in zip(("kB", "descriptors", "threads"), warm, last)), end=" ")
    print("threads at rest {} to {}".format(*idle_thread_counts))
    threads_are_stable = last[2] <= warm[2] + 2 and idle_thread_counts[1] <= idle_thread_counts[0] + 2
    return last[0] < warm[0] * 1.1 and last[1] <= warm[1] + 2 and threads_are_stable


if __name__ == "__main__":
    random.seed(0)
    checks: list[Callable[[], bool]] = [
        check_latency,
        check_streams,
        check_checkpoints,
        check_overload,
        check_stopping,
        check_limits,
        check_soak,
    ]
    selected = [check for check in checks if check.__name__.removeprefix("check_") in sys.argv[1:]] or checks[:-1]
    failed = [check.__name__.removeprefix("check_") for check in selected if not check()]
    sys.exit(f"missed: {' '.join(failed)}" if failed else 0)
