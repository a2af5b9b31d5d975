#!/usr/bin/env python3
"""Measures prediction throughput for JSON objects, binary tensors and files, and startup time and memory usage.

serve_paths.py [54-256-256-256-7]      needs wrk, and peer_serve.py's packages
"""

import json
import os
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import peer_serve
from serve_speed import SERVER_CPU, generate_rows, measure_request_rate, set_up_model
from service import Service

BATCH = 4096


def read_status_megabytes(service: Service, field: str) -> float:
    return int(Path(f"/proc/{service.process.pid}/status").read_text().split(field + ":")[1].split()[0]) / 1000


def measure_call_rate(operation: Callable[[], object]) -> float:
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < 1:
        operation()
        calls += 1
    return calls / elapsed


def check_objects(sizes: list[int]) -> bool:
    names, ratios = [f"col{i + 1}" for i in range(sizes[0])], []
    with Service(prefix=("taskset", "-c", SERVER_CPU)) as service:
        set_up_model(service, sizes)
        for rows in (1, 64):
            arrays = [generate_rows(rows, sizes[0]) for _ in range(200)]
            named = [[dict(zip(names, row)) for row in request] for request in arrays]
            ratios.append(measure_request_rate(service.port, named) / measure_request_rate(service.port, arrays))
    print(f"objects over arrays: {ratios[0]:.2f} of the speed for 1 row, {ratios[1]:.2f} for 64")
    return min(ratios) >= 0.75


def check_tensors(sizes: list[int]) -> bool:
    values = np.random.default_rng(1).standard_normal((BATCH, sizes[0]), dtype=np.float32)
    tensor = {"name": "input", "shape": values.shape, "datatype": "FP32"}
    inputs = [tensor | {"parameters": {"binary_data_size": values.nbytes}}]
    text = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}})
    head = f"POST /v2/models/m/infer HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(text) + values.nbytes}\r\n"
    request = f"{head}inference-header-content-length: {len(text)}\r\n\r\n{text}".encode() + values.tobytes()
    peer = peer_serve.create_session(sizes, thread_count=len(os.sched_getaffinity(0)))
    with Service() as service:
        set_up_model(service, sizes)
        client = socket.create_connection(("127.0.0.1", service.port))
        responses = client.makefile("rb")

        def send_inference() -> None:
            client.sendall(request)
            lines = list(iter(responses.readline, b"\r\n"))
            assert b"200" in lines[0]
            responses.read(next(int(line.split()[1]) for line in lines if line.startswith(b"content-length")))

        def measure_service_and_peer_rates() -> tuple[float, float]:
            time.sleep(0.3)  # ONNX Runtime's threads busy-wait after a call.
            return measure_call_rate(send_inference), measure_call_rate(lambda: peer.run(None, {"a0": values}))

        service_rate, peer_rate = map(median, zip(*(measure_service_and_peer_rates() for _ in range(3))))
    print(f"binary batches of {BATCH} from one client: {service_rate * BATCH:,.0f} rows/s;", end=" ")
    print(f"{service_rate / peer_rate:.2f} of ONNX Runtime's speed in process")
    return service_rate >= 0.9 * peer_rate


def check_file(sizes: list[int]) -> bool:
    block = "".join(",".join(map(str, row)) + "\n" for row in generate_rows(10_000, sizes[0])).encode()
    rows = min(1_000_000, 100_000_000 // sizes[0] // 10_000 * 10_000)
    with Service() as service, tempfile.TemporaryFile() as csv:
        csv.writelines([",".join(f"col{i + 1}" for i in range(sizes[0])).encode() + b"\n"] + [block] * (rows // 10_000))
        set_up_model(service, sizes)
        service.stop_process()
        service.start_process()
        service.predict_rows("m", generate_rows(1, sizes[0]))
        before, start = read_status_megabytes(service, "VmRSS"), time.perf_counter()
        headers = {"Accept": "text/csv", "Content-Length": str(csv.tell())}
        csv.seek(0)
        with service.open_response(
            "POST", "/networks/m/predict", iter(lambda: csv.read(1 << 20), b""), headers
        ) as response:
            assert sum(part.count(b"\n") for part in iter(lambda: response.read(1 << 20), b"")) == rows + 1
        seconds, extra = time.perf_counter() - start, read_status_megabytes(service, "VmHWM") - before
    print(f"a CSV of {rows:,} rows is scored to CSV in {seconds:.1f} s, with {extra:.0f} MB beyond the model")
    return extra < 200


def check_start(sizes: list[int]) -> bool:
    def measure_startup(service: Service) -> tuple[float, float]:
        service.stop_process()
        start_time = time.perf_counter()
        service.start_process()
        return time.perf_counter() - start_time, read_status_megabytes(service, "VmRSS")

    with Service() as service:
        set_up_model(service, sizes)
        seconds, memory = map(max, zip(*(measure_startup(service) for _ in range(5))))
    print(f"ready within {seconds * 1000:.0f} ms of starting, and idle in {memory:.0f} MB")
    return seconds < 0.1 and memory < 30


if __name__ == "__main__":
    shape = [int(size) for size in (sys.argv[1:] or ["54-256-256-256-7"])[0].split("-")]
    failed = [
        check.__name__.removeprefix("check_")
        for check in (check_objects, check_tensors, check_file, check_start)
        if not check(shape)
    ]
    sys.exit(f"missed: {' '.join(failed)}" if failed else 0)
