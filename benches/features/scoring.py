"""Benchmarks of prediction on rows and files, through HTTP and the CLI."""

import io
import json
import subprocess

import numpy as np
import onnxruntime
import pandas as pd
import tritonclient.http as triton
from service import BINARY, Service

from .inputs import (
    ROWS,
    FeatureBenchmark,
    Operation,
    OperationPair,
    generate_numeric_table,
    serialize_table,
    set_up_model,
)

BATCHES = (100, 10_000, 100_000)


def create_onnx_session(service: Service) -> onnxruntime.InferenceSession:
    set_up_model(service, 2000)
    return onnxruntime.InferenceSession(service.fetch_bytes("/networks/t/onnx"))


def prepare_file_peer(service: Service, data: bytes) -> Operation:
    def run_peer() -> None:
        frame = pd.read_csv(io.BytesIO(data))
        probabilities, labels = session.run(None, {"input": frame.drop(columns="y").to_numpy(np.float32)})
        frame.assign(prediction=labels, **{f"p{i}": column for i, column in enumerate(probabilities.T)}).to_csv()

    session = create_onnx_session(service)
    return run_peer


def prepare_file_scoring(service: Service, row_count: int) -> OperationPair:
    data = serialize_table(generate_numeric_table, row_count, "to_csv")
    return lambda: service.fetch_bytes("/networks/t/predict", data, {"Accept": "text/csv"}), prepare_file_peer(
        service, data
    )


def prepare_cli_scoring(service: Service, row_count: int) -> OperationPair:
    (path := service.directory / "t.csv").write_bytes(
        data := serialize_table(generate_numeric_table, row_count, "to_csv")
    )
    arguments = [str(BINARY), "predict", "t", str(path), f"--server=127.0.0.1:{service.port}"]
    return lambda: subprocess.run(
        arguments, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ), prepare_file_peer(service, data)


def prepare_json_scoring(service: Service, row_count: int) -> OperationPair:
    def run_peer() -> None:
        probabilities, labels = session.run(None, {"input": np.array(json.loads(text)["inputs"], np.float32)})
        json.dumps([probabilities.tolist(), labels.tolist()])

    session, text = (
        create_onnx_session(service),
        json.dumps({"inputs": generate_numeric_table(row_count).iloc[:, :-1].to_numpy().tolist()}).encode(),
    )
    return lambda: service.fetch_bytes("/networks/t/predict", text), run_peer


def prepare_tensor_scoring(service: Service, row_count: int) -> OperationPair:
    session, values = create_onnx_session(service), generate_numeric_table(row_count).iloc[:, :-1].to_numpy(np.float32)
    client = triton.InferenceServerClient(f"127.0.0.1:{service.port}")
    inputs = [triton.InferInput("input", values.shape, "FP32").set_data_from_numpy(values)]
    return lambda: client.infer("t", inputs).as_numpy("probabilities"), lambda: session.run(None, {"input": values})


FEATURES = [
    FeatureBenchmark("`/predict`, rows", "ONNX Runtime in process, with `json`", BATCHES, prepare_json_scoring),
    FeatureBenchmark("`/v2` by Triton's client, rows", "ONNX Runtime in process", BATCHES, prepare_tensor_scoring),
    FeatureBenchmark("score a CSV, rows", "pandas and ONNX Runtime", ROWS, prepare_file_scoring),
    FeatureBenchmark("`neurond predict`, rows", "pandas and ONNX Runtime", ROWS, prepare_cli_scoring),
]
