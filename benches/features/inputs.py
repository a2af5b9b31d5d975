"""The `FeatureBenchmark` type, and the tables and models that several benchmarks share."""

import io
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from service import Service
from sklearn.neural_network import MLPClassifier

Operation = Callable[[], object]
OperationPair = tuple[Operation, Operation | None]
ROWS = (2000, 100_000, 1_000_000)
UNITS = (96, 48)
NETWORK = {"hidden": [{"units": units} for units in UNITS]}


class FeatureBenchmark(NamedTuple):
    name: str
    peer: str
    sizes: tuple[int, ...]
    # Runs the untimed setup, and returns the service's and the peer's operations to time.
    prepare_operations: Callable[[Service, int], OperationPair]


@cache
def generate_numeric_table(row_count: int) -> pd.DataFrame:
    """Generate `row_count` rows with 18 numeric columns and a three-class target `y`."""
    random = np.random.default_rng(row_count)
    frame = pd.DataFrame({f"m{i}": (random.standard_normal(row_count) * 3 ** (i % 4)).round(i % 6) for i in range(18)})
    signal = frame.m4 * frame.m5 / 3 + np.sin(frame.m2) + random.standard_normal(row_count) / 2
    return frame.assign(y=np.array(["low", "middle", "high"])[np.digitize(signal, [-0.5, 0.5])])


@cache
def generate_mixed_table(row_count: int) -> pd.DataFrame:
    random, frame = np.random.default_rng(0), generate_numeric_table(row_count).iloc[:, 10:]
    towns = np.array([f"Saint-{i}, Région {i % 13}" for i in range(150)])
    days = (np.datetime64("2015-01-01") + random.integers(0, 3000, row_count)).astype(str)
    return frame.assign(town=towns[random.integers(0, 150, row_count)], day=days, m10=frame.m10.mask(frame.m11 > 40))


@cache
def serialize_table(
    generate_table: Callable[[int], pd.DataFrame], row_count: int, method: str, **options: Any
) -> bytes:
    buffer = io.BytesIO()
    getattr(generate_table(row_count), method)(buffer, index=False, **options)
    return buffer.getvalue()


def set_up_table(service: Service, row_count: int) -> None:
    service.upload_dataset("t", serialize_table(generate_numeric_table, row_count, "to_parquet"))
    service.request_json("POST", "/networks", {"name": "t"} | NETWORK)


def run_job(service: Service, route: str = "train", **settings: Any) -> Any:
    return service.wait_for_job(
        service.request_json("POST", f"/networks/t/{route}", {"dataset": "t", "target": "y"} | settings)
    )


def set_up_model(service: Service, row_count: int) -> None:
    set_up_table(service, row_count)
    run_job(service, epochs=1)


def generate_arrays(row_count: int) -> tuple[np.ndarray, np.ndarray]:
    values = generate_numeric_table(row_count).drop(columns="y").to_numpy(np.float32)
    return (values - values.mean(0)) / values.std(0), pd.factorize(generate_numeric_table(row_count).y)[0]


def create_peer_network(epoch_count: int) -> MLPClassifier:
    return MLPClassifier(UNITS, batch_size=128, max_iter=epoch_count, n_iter_no_change=epoch_count)
