#!/usr/bin/env python3
"""Times every feature on a small, a large and a tenfold input, against a Python peer. Prints a Markdown table.

all_features.py [WORD...]    only the features whose names contain a WORD

Needs Chromium, and: pip install numpy pandas pyarrow openpyxl xlsxwriter pillow scikit-learn torch captum catboost
matplotlib onnx onnxruntime 'tritonclient[http]' playwright
"""

import sys
import time
import warnings
from collections.abc import Callable

from features import evaluation, records, scoring, training, uploads
from features.inputs import FeatureBenchmark
from service import Service

# A peer is skipped on the tenfold input if its duration on the large input is at least this many seconds.
MAX_PEER_SECONDS = 1.0


def measure_minimum_duration(operation: Callable[[], object]) -> float:
    """Return the minimum duration of `operation` over two to five runs, or one run if it lasts 3 seconds or more."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < (0.5 if len(times) > 1 else 3):
        start = time.perf_counter()
        operation()
        times.append(time.perf_counter() - start)
    return min(times)


def benchmark_feature(feature: FeatureBenchmark) -> str:
    cells, peer_seconds = [], 0.0
    for size_index, size in enumerate(feature.sizes):
        with Service("--max-queued-jobs", "20000") as service:
            operation, peer_operation = feature.prepare_operations(service, size)
            service_seconds = measure_minimum_duration(operation)
            cells.append(
                f"{size:,}: {service_seconds * 1000:,.0f} ms"
                if service_seconds >= 0.01
                else f"{size:,}: {service_seconds * 1000:.1f} ms"
            )
            if peer_operation and (size_index < 2 or peer_seconds < MAX_PEER_SECONDS):
                peer_seconds = measure_minimum_duration(peer_operation)
                cells[-1] += (
                    f" ({peer_seconds / service_seconds:.1f}×)"
                    if peer_seconds >= 2 * service_seconds
                    else f" (**{peer_seconds / service_seconds:.1f}×**)"
                )
    return f"| {feature.name} | {feature.peer} | " + " | ".join(cells + [""] * (3 - len(cells))) + " |"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("| feature | peer | small | large | tenfold |\n|---|---|---|---|---|")
    for feature in (
        feature for module in (uploads, training, evaluation, scoring, records) for feature in module.FEATURES
    ):
        if any(word in feature.name for word in sys.argv[1:] or [""]):
            print(benchmark_feature(feature), flush=True)
