"""Tests that a random table parses identically in every file format, and that all routes return equal predictions."""

import csv
import datetime
import io
import json
import random

import numpy as np
import onnxruntime
import pytest
from files import upload_dataset, write_parquet, write_workbook

ROW_COUNT = 60
START = datetime.datetime(2023, 1, 1)  # The datetime is naive, because a spreadsheet has no time zones.
GENERATORS = {
    "integer": lambda rng: rng.randrange(-500, 500),
    "decimal": lambda rng: round(rng.uniform(-50, 50), 3),
    "sentinel": lambda rng: -999 if rng.random() < 0.1 else round(rng.uniform(0, 10), 2),
    "boolean": lambda rng: rng.random() < 0.5,
    "word": lambda rng: rng.choice(["Male", "Female", "dark, blue", "北京"]),
    "code": lambda rng: rng.choice(["007", "042", "120"]),
    "version": lambda rng: rng.choice(["3.1", "3.10", "3.9"]),
    "percent": lambda rng: f"{rng.randrange(10, 900) / 10}%",
    "money": lambda rng: f"${rng.randrange(1, 900) / 10}M",
    "length": lambda rng: f"{rng.randrange(100, 900) / 10} mm",
    "bound": lambda rng: "<0.5" if rng.random() < 0.3 else str(rng.randrange(6, 400) / 10),
    "day": lambda rng: START.date() + datetime.timedelta(days=rng.randrange(700)),
    "moment": lambda rng: START + datetime.timedelta(seconds=rng.randrange(10**7)),
    "clock": lambda rng: datetime.time(rng.randrange(24), rng.randrange(60), rng.randrange(60)),
    "stay": lambda rng: datetime.timedelta(minutes=rng.randrange(1, 5000)),
}


def generate_table(seed):
    rng = random.Random(seed)
    names = list(GENERATORS)[seed % 3 :: 3] + rng.sample(sorted(GENERATORS), 2)
    table = {name: [None if rng.random() < 0.08 else GENERATORS[name](rng) for _ in range(ROW_COUNT)] for name in names}
    return table | {"y": [round(rng.gauss(0, 1), 4) for _ in range(ROW_COUNT)]}


def list_rows(table):
    return [dict(zip(table, cells, strict=True)) for cells in zip(*table.values(), strict=True)]


def write_formats(table):
    rows, text = list_rows(table), io.StringIO()
    csv.writer(text).writerows([table, *(row.values() for row in rows)])
    return {
        "csv": text.getvalue(),
        "xlsx": write_workbook({"s": [list(table), *(list(row.values()) for row in rows)]}),
        "parquet": write_parquet(table),
        "jsonl": "".join(json.dumps(row, default=str) + "\n" for row in rows),
    }


def describe_columns(dataset):
    lower_boolean = lambda value: value.lower() if value in ("True", "False") else value
    rows = [{name: lower_boolean(value) for name, value in row.items()} for row in dataset["data"]]
    return [(column["name"], column["type"], column["missing"]) for column in dataset["columns"]], rows


def convert_cells_for_onnx(kind, cells, parsed):
    """Convert `cells` to an ONNX input: strings for categories, Unix seconds for dates, and float32 for numbers."""
    if kind == "category":
        return np.array([["" if cell is None else str(cell)] for cell in cells], dtype=object)
    if kind == "date":
        times = np.array([value or "NaT" for value in parsed], "datetime64[s]")
        return np.where(np.isnat(times), np.nan, times.astype(np.float64))[:, None]
    values = [cell if isinstance(cell, int | float) else value for cell, value in zip(cells, parsed, strict=True)]
    return np.array(values, np.float32)[:, None]


@pytest.mark.parametrize("seed", range(12))
def test_results_match_across_formats_and_routes(service, seed):
    table = generate_table(seed)
    files = write_formats(table)
    datasets = {name: upload_dataset(service, body) for name, body in files.items()}
    for name, dataset in datasets.items():
        assert describe_columns(dataset) == describe_columns(datasets["csv"]), name

    dataset = datasets[list(files)[seed % 4]]
    model = dataset["name"]
    service.wait_for_job(
        service.submit_job(model, {"hidden": [{"units": 8, "activation": "tanh"}]}, target="y", epochs=3)
    )
    list_values = lambda predictions: [item["value"] for item in predictions]
    rows = json.loads(json.dumps(list_rows(table), default=str))
    expected = list_values(service.predict_rows(model, rows))
    assert len(set(expected)) > ROW_COUNT / 2
    assert list_values(service.predict_rows(model, dataset["data"])) == expected
    for name, body in files.items():
        assert (
            list_values(service.request_json("POST", f"/networks/{model}/predict", body)["predictions"]) == expected
        ), name

    features = {column["name"]: column["type"] for column in dataset["columns"][:-1]}
    get_texts = lambda name: [None if row[name] is None else str(row[name]) for row in rows]
    tensors = [{"name": name, "shape": [ROW_COUNT], "datatype": "BYTES", "data": get_texts(name)} for name in features]
    outputs = service.request_json("POST", f"/v2/models/{model}/infer", {"inputs": tensors})["outputs"]
    np.testing.assert_allclose(outputs[0]["data"], expected, atol=1e-6)

    session = onnxruntime.InferenceSession(service.fetch_bytes(f"/networks/{model}/onnx?dates=seconds"))
    feed = {
        name: convert_cells_for_onnx(kind, table[name], [row[name] for row in dataset["data"]])
        for name, kind in features.items()
    }
    if session.get_inputs()[0].name == "input":
        feed = {"input": np.hstack(list(feed.values()))}
    np.testing.assert_allclose(session.run(None, feed)[0][:, 0], expected, atol=1e-4)


def test_onnx_matches_service_on_alternative_cell_formats(service):
    lines = [
        f"{['Male', 'Female', '?'][row % 3]},{['Y', 'N'][row % 2]},{row + 1}%,{row % 3 * 50.5}" for row in range(60)
    ]
    service.upload_dataset("spellings", "\n".join(["sex,member,rate,y", *lines]))
    service.wait_for_job(service.submit_job("spellings", {"hidden": [{"units": 8}]}, target="y", epochs=20))
    sexes, members = ["?", "male", "FEMALE", "N/A", "NA", "other"], ["yes", "0", "True", "n", "1", ""]
    rates = [42.1, 0.421, 1.5, 0.95, 500, -3]
    # One request may not mix fractions and percentages, so each row is a separate request.
    predictions = [service.predict_rows("spellings", [list(row)])[0] for row in zip(sexes, members, rates, strict=True)]
    feed = {"sex": np.array(sexes, object), "member": np.array(members, object), "rate": np.array(rates, np.float32)}
    session = onnxruntime.InferenceSession(service.fetch_bytes("/networks/spellings/onnx"))
    actual = session.run(None, {name: column[:, None] for name, column in feed.items()})[0][:, 0]
    np.testing.assert_allclose(actual, [item["value"] for item in predictions], atol=1e-3)
