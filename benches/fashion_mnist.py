#!/usr/bin/env python3
"""Train on Fashion-MNIST through HTTP, and score its 10,000 test images before and after a restart.

    fashion_mnist.py [explicit | automatic]

Needs Debian's dataset-fashion-mnist. The images are by Han Xiao, Kashif Rasul and Roland Vollgraf (Zalando, MIT).
"""

import gzip
import sys
import time
from pathlib import Path
from typing import Any

from service import Service

DATA_DIRECTORY = Path("/usr/share/datasets/fashion-mnist")
RUNS: dict[str, tuple[dict[str, Any], dict[str, Any], float]] = {
    "explicit": (
        {"hidden": [{"units": 256, "dropout": 0.2}, {"units": 128, "dropout": 0.2}]},
        {"epochs": 30, "schedule": "cosine", "scaling": "range", "split": {"train": 1}},
        0.89,
    ),
    "automatic": ({}, {"stop": {"seconds": 60}}, 0.90),
}


def load_split(split: str) -> tuple[list[list[int]], list[int]]:
    pixels = gzip.decompress((DATA_DIRECTORY / f"{split}-images-idx3-ubyte.gz").read_bytes())[16:]
    labels = gzip.decompress((DATA_DIRECTORY / f"{split}-labels-idx1-ubyte.gz").read_bytes())[8:]
    return [list(pixels[i * 784 : (i + 1) * 784]) for i in range(len(labels))], list(labels)


def format_csv(images: list[list[int]], labels: list[int]) -> str:
    header = ",".join(["label", *(f"pixel{i}" for i in range(784))])
    return "\n".join([header, *(",".join(map(str, [label, *image])) for image, label in zip(images, labels))])


def main(kind: str) -> None:
    network, settings, min_accuracy = RUNS[kind]
    images, labels = load_split("t10k")
    with Service() as service:
        service.upload_dataset("fashion", format_csv(*load_split("train")))
        start = time.perf_counter()
        service.wait_for_job(service.submit_job("fashion", network, target="label", **settings))
        seconds = time.perf_counter() - start
        predictions = service.predict_rows("fashion", images)
        service.stop_process()
        service.start_process()
        is_reproducible = service.predict_rows("fashion", images) == predictions
    accuracy = sum(prediction["label"] == str(label) for prediction, label in zip(predictions, labels)) / len(labels)
    print(f"test accuracy {accuracy:.2%} after {seconds:.1f} s; the same answers after a restart: {is_reproducible}")
    sys.exit(accuracy < min_accuracy or not is_reproducible)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "explicit")
