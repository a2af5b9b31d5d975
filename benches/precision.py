#!/usr/bin/env python3
"""Measures the test loss with bf16 and f32 matrix products, over five seeds on one split, and a job's peak memory.

precision.py DIRECTORY      DIRECTORY contains adult.csv, letter.csv and california_housing.csv
"""

import sys
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from fashion_mnist import format_csv, load_split
from service import Service

TARGETS = {"fashion": "label", "adult": "income", "letter": "lettr", "california_housing": "median_house_value"}
NETWORK = {"hidden": [{"units": 256}, {"units": 128}]}


def compare_precisions(service: Service, name: str) -> bool:
    def measure_test_loss(precision: str, seed: int) -> float:
        settings: dict[str, Any] = {
            "dataset": name,
            "target": TARGETS[name],
            "epochs": 20,
            "schedule": "cosine",
            "split": {"seed": 0},
        }
        job = service.wait_for_job(
            service.submit_job(f"{name}-{precision}-{seed}", NETWORK, precision=precision, seed=seed, **settings)
        )
        return float(job["result"]["metrics"]["test"]["loss"])

    f32_losses, bf16_losses = (
        [measure_test_loss(precision, seed) for seed in range(5)] for precision in ("f32", "bf16")
    )
    print(
        f"{name}: f32 {fmean(f32_losses):.4f} ± {stdev(f32_losses):.4f}, "
        f"bf16 {fmean(bf16_losses):.4f} ± {stdev(bf16_losses):.4f}"
    )
    return abs(fmean(f32_losses) - fmean(bf16_losses)) <= max(stdev(f32_losses), stdev(bf16_losses))


def check_memory(service: Service) -> bool:
    def read_status_bytes(field: str) -> int:
        return int(Path(f"/proc/{service.process.pid}/status").read_text().split(field)[1].split()[0]) * 1024

    service.stop_process()
    service.start_process()
    service.wait_for_job(service.submit_job("memory", NETWORK, dataset="fashion", target="label", epochs=2))
    allowed = 1.5 * 60_000 * 784 * 4 + 32 * service.request_json("GET", "/networks/memory@1")["parameters"] + 100e6
    print(
        f"peak memory of a Fashion-MNIST job: {read_status_bytes('VmHWM:') / 1e6:.0f} MB, "
        f"of {allowed / 1e6:.0f} MB allowed"
    )
    return bool(read_status_bytes("VmHWM:") < allowed)


def main(directory: Path) -> None:
    with Service() as service:
        for name in TARGETS:
            service.upload_dataset(
                name,
                format_csv(*load_split("train")) if name == "fashion" else (directory / f"{name}.csv").read_bytes(),
            )
        results = [*(compare_precisions(service, name) for name in TARGETS), check_memory(service)]
    sys.exit(not all(results))


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
