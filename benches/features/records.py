"""Benchmarks of model import and export, job listing, event replay, and web page loading."""

import json
import shutil
from collections.abc import Callable
from functools import cache

import numpy as np
import onnx
from playwright.sync_api import Browser, sync_playwright
from service import Service

from .inputs import FeatureBenchmark, OperationPair, run_job, set_up_table

WEIGHTS = (10_000, 1_000_000, 10_000_000)


def set_up_weights(service: Service, weight_count: int) -> tuple[bytes, list[np.ndarray]]:
    set_up_table(service, 30)
    run_job(service, epochs=1, hidden=[{"units": int(weight_count**0.5)}] * 2)
    text = service.fetch_bytes("/networks/t/weights")
    return text, parse_weights(text)


def parse_weights(text: bytes) -> list[np.ndarray]:
    return [np.array(layer["weights"], np.float32) for layer in json.loads(text)["members"][0]["layers"]]


def prepare_json_export(service: Service, weight_count: int) -> OperationPair:
    _, layers = set_up_weights(service, weight_count)
    return lambda: service.fetch_bytes("/networks/t/weights"), lambda: json.dumps([layer.tolist() for layer in layers])


def prepare_onnx_export(service: Service, weight_count: int) -> OperationPair:
    def run_peer() -> None:
        tensors = [onnx.numpy_helper.from_array(layer, str(i)) for i, layer in enumerate(layers)]
        onnx.helper.make_model(onnx.helper.make_graph([], "t", [], [], tensors)).SerializeToString()

    _, layers = set_up_weights(service, weight_count)
    return lambda: service.fetch_bytes("/networks/t/onnx"), run_peer


def prepare_import(service: Service, weight_count: int) -> OperationPair:
    text, _ = set_up_weights(service, weight_count)
    return lambda: service.request_json("POST", "/networks/t/versions", text), lambda: parse_weights(text)


def prepare_restart(service: Service, weight_count: int) -> OperationPair:
    def restart_service_and_predict() -> None:
        service.stop_process()
        service.start_process()
        service.predict_rows("t", [0] * 18)

    text, _ = set_up_weights(service, weight_count)
    return restart_service_and_predict, lambda: parse_weights(text)


def prepare_job_listing(service: Service, expected_job_count: int) -> OperationPair:
    def fetch_all_pages() -> None:
        cursor, job_count = "", 0
        while cursor is not None:
            page = service.request_json("GET", "/jobs?limit=1000" + (cursor and f"&cursor={cursor}"))
            cursor, job_count = page["next"], job_count + len(page["items"])
        assert job_count == expected_job_count

    set_up_table(service, 30)
    for _ in range(expected_job_count - 1):
        service.request_json(
            "POST", "/networks/t/gradient-check", {"dataset": "t", "target": "y", "hidden": [], "rows": 1}
        )
    run_job(service, epochs=1)
    return fetch_all_pages, None


def prepare_event_replay(service: Service, event_count: int) -> OperationPair:
    set_up_table(service, 30)
    job = run_job(service, epochs=event_count, hidden=[], batch_size="full")
    return lambda: service.fetch_bytes(f"/jobs/{job['id']}/events"), None


@cache
def get_browser() -> Browser:
    return sync_playwright().start().chromium.launch(executable_path=shutil.which("chromium"))


def create_page_benchmark(
    set_up_page: Callable[[Service, int], str], selector: str
) -> Callable[[Service, int], OperationPair]:
    def prepare_page_load(service: Service, size: int) -> OperationPair:
        def load_page() -> None:
            with get_browser().new_page() as tab:
                tab.goto(url)
                tab.wait_for_selector(selector)

        url = f"http://127.0.0.1:{service.port}/ui/{set_up_page(service, size)}"
        get_browser()
        return load_page, None

    return prepare_page_load


def set_up_wide_dataset(service: Service, column_count: int) -> str:
    service.upload_dataset("t", {"inputs": np.random.default_rng(0).integers(0, 99, (100, column_count)).tolist()})
    return "datasets/t"


def set_up_long_job(service: Service, epoch_count: int) -> str:
    set_up_table(service, 30)
    return "jobs/" + str(run_job(service, epochs=epoch_count, hidden=[], batch_size="full")["id"])


FEATURES = [
    FeatureBenchmark("export JSON, weights", "`json`", WEIGHTS, prepare_json_export),
    FeatureBenchmark("export ONNX, weights", "`onnx`, weights only", WEIGHTS, prepare_onnx_export),
    FeatureBenchmark("import, weights", "`json`, parsing only", WEIGHTS, prepare_import),
    FeatureBenchmark("restart and load, weights", "`json`, parsing only", WEIGHTS, prepare_restart),
    FeatureBenchmark("list, jobs", "", (100, 1000, 10_000), prepare_job_listing),
    FeatureBenchmark("replay, events", "", (100, 10_000, 100_000), prepare_event_replay),
    FeatureBenchmark(
        "page of a dataset, columns", "", (10, 800, 8000), create_page_benchmark(set_up_wide_dataset, "main table")
    ),
    FeatureBenchmark(
        "page of a job, epochs",
        "",
        (100, 10_000, 100_000),
        create_page_benchmark(set_up_long_job, "main svg polyline, main svg path[d*='L']"),
    ),
]
