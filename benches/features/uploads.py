"""Upload benchmarks, timed from first byte to 201 response. The peer parses, summarises, writes Parquet and fsyncs."""

import io
import os
import tempfile
import zipfile
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from PIL import Image
from service import Service

from .inputs import ROWS, FeatureBenchmark, OperationPair, generate_arrays, generate_mixed_table, serialize_table


def create_upload_feature(
    name: str, sizes: tuple[int, ...], generate_file: Callable[[int], bytes], read_frame: Callable[..., pd.DataFrame]
) -> FeatureBenchmark:
    def prepare_operations(service: Service, size: int) -> OperationPair:
        def run_peer() -> None:
            frame = read_frame(io.BytesIO(data))
            frame.describe(include="all", percentiles=[])
            with tempfile.NamedTemporaryFile() as file:
                frame.to_parquet(file.name)
                os.fsync(file.fileno())

        data = generate_file(size)
        return lambda: service.request_json("PUT", "/datasets/t", data), run_peer

    return FeatureBenchmark(f"upload {name}", "pandas", sizes, prepare_operations)


def generate_npy(row_count: int) -> bytes:
    np.save(buffer := io.BytesIO(), generate_arrays(row_count)[0])
    return buffer.getvalue()


def generate_image_zip(image_count: int) -> bytes:
    random = np.random.default_rng(0)
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for index in range(image_count):
            with archive.open(f"class{index % 3}/{index}.jpg", "w") as file:
                Image.fromarray(random.integers(0, 255, (12, 16, 3), np.uint8)).resize((320, 240)).save(file, "JPEG")
    return buffer.getvalue()


def read_images(file: io.BytesIO) -> pd.DataFrame:
    with zipfile.ZipFile(file) as archive:
        pixels = [np.asarray(Image.open(archive.open(name)).resize((32, 32))) for name in archive.namelist()]
    return pd.DataFrame({"pixels": np.ravel(pixels)})


def create_serializer(method: str, **options: object) -> Callable[[int], bytes]:
    return lambda row_count: serialize_table(generate_mixed_table, row_count, method, **options)


FEATURES = [
    create_upload_feature("CSV with quotes, rows", ROWS, create_serializer("to_csv"), pd.read_csv),
    create_upload_feature(
        "gzipped CSV, rows",
        ROWS,
        create_serializer("to_csv", compression="gzip"),
        partial(pd.read_csv, compression="gzip"),
    ),
    create_upload_feature("JSON, rows", ROWS, create_serializer("to_json", orient="records"), pd.read_json),
    create_upload_feature(
        "JSON Lines, rows",
        ROWS,
        create_serializer("to_json", orient="records", lines=True),
        partial(pd.read_json, lines=True),
    ),
    create_upload_feature("xlsx, rows", (500, 10_000, 100_000), create_serializer("to_excel"), pd.read_excel),
    create_upload_feature("Parquet, rows", ROWS, create_serializer("to_parquet"), pd.read_parquet),
    create_upload_feature(".npy, rows", ROWS, generate_npy, lambda file: pd.DataFrame(np.load(file)).add_prefix("c")),
    create_upload_feature("a zip, pictures", (30, 500, 5000), generate_image_zip, read_images),
]
