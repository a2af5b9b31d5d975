#!/usr/bin/env python3
"""Compares CSV upload time, from the first byte to the 201 response, with parsing and saving in pandas and Polars.

upload_speed.py [MEGABYTES...]      100 by default; needs: pip install numpy pandas pyarrow polars
"""

import io
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from service import Service


def generate_csv(kind: str, row_count: int) -> bytes:
    rng = np.random.default_rng(0)
    columns = {
        f"x{i}": pl.Series(rng.standard_normal(row_count).round(5)) for i in range(20 if kind == "numeric" else 4)
    }
    if kind == "mixed":
        columns |= {f"n{i}": pl.Series(rng.integers(0, 10 ** (i + 1), row_count)) for i in range(3)}
        for i, count in enumerate([2, 5, 12, 40, 300]):
            columns[f"c{i}"] = pl.Series([f"kind {k} of {i}" for k in range(count)]).gather(
                rng.integers(0, count, row_count)
            )
        columns["day"] = pl.Series(rng.integers(17_000, 20_000, row_count), dtype=pl.Int32).cast(pl.Date)
        columns["id"] = "u" + pl.Series(rng.permutation(row_count)).cast(pl.String)
    buffer = io.BytesIO()
    pl.DataFrame(columns).write_csv(buffer)
    return buffer.getvalue()


def measure_minimum_seconds(operation: Callable[[int], object]) -> float:
    def time_upload_attempt(attempt: int) -> float:
        os.sync()
        start = time.perf_counter()
        operation(attempt)
        return time.perf_counter() - start

    return min(map(time_upload_attempt, range(3)))


def write_and_sync_file(write_file: Callable[[str], object]) -> None:
    with tempfile.NamedTemporaryFile() as file:
        write_file(file.name)
        os.fsync(file.fileno())


def measure_upload(kind: str, megabytes: int) -> float:
    data = generate_csv(kind, int(megabytes * 1e6 * 10_000 / len(generate_csv(kind, 10_000))))
    with Service() as service:
        service_seconds = measure_minimum_seconds(lambda attempt: service.upload_dataset(f"d{attempt}", data))
        peak = int(Path(f"/proc/{service.process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
        table = service.request_json("GET", "/datasets/d0")
    cell_bytes = sum(4 if column["type"] in ("category", "text") else 8 for column in table["columns"]) * table["rows"]
    pandas_seconds = measure_minimum_seconds(lambda _: write_and_sync_file(pd.read_csv(io.BytesIO(data)).to_parquet))
    polars_seconds = measure_minimum_seconds(lambda _: write_and_sync_file(pl.read_csv(data).write_ipc))
    print(
        f"{megabytes} MB {kind}: {service_seconds * 1e9 / len(data):.2f} s a GB, "
        f"which is {service_seconds / pandas_seconds:.2f} of pandas' time "
        f"and {service_seconds / polars_seconds:.2f} of Polars';",
        end=" ",
    )
    print(f"peak memory {peak / 1e6:.0f} MB for {cell_bytes / 1e6:.0f} MB of cells", flush=True)
    return service_seconds / pandas_seconds


if __name__ == "__main__":
    ratios = [measure_upload(kind, int(size)) for kind in ("numeric", "mixed") for size in sys.argv[1:] or ["100"]]
    sys.exit(max(ratios) > 0.5)
