"""Tests of uploading files written by pandas, Arrow, NumPy, Pillow and spreadsheet libraries."""

import csv
import datetime
import decimal
import io
import tarfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xlsxwriter
from files import (
    fetch_problem,
    upload_dataset,
    write_parquet,
    write_workbook,
    write_zip,
)
from PIL import Image

ROWS = [{"a": 0.1, "y": "u"}, {"a": 0.2, "y": "v"}, {"a": 0.3, "y": "u"}]
CSV = "a,y\n0.1,u\n0.2,v\n0.3,u\n"
SMALL_NETWORK = {"hidden": [{"units": 2}]}


def read_column(service, body, name="x"):
    return [row[name] for row in upload_dataset(service, body)["data"]]


@pytest.mark.parametrize("orient", ["columns", "index", "records", "split", "table", "values"])
@pytest.mark.parametrize("index", [[0, 1, 2], [7, 3, 5], ["p", "q", "r"]])
def test_upload_parses_every_pandas_json_orient(service, orient, index):
    rows = upload_dataset(service, pd.DataFrame(ROWS, index=index).to_json(orient=orient))["data"]
    assert rows == ([{"col1": row["a"], "col2": row["y"]} for row in ROWS] if orient == "values" else ROWS)


def test_upload_rejects_json_with_ambiguous_orientation(service):
    body = pd.DataFrame({"a": [1, 2], "b": [3, 4]}, index=["p", "q"]).to_json()
    assert fetch_problem(service, "POST", "/datasets", body)["code"] == "not_a_table"


def test_parquet_upload_preserves_column_types(service):
    hours = [datetime.timedelta(hours=5), datetime.timedelta(hours=36)]
    cases = [(pa.array(hours, pa.duration(unit)), [18_000, 129_600]) for unit in ("s", "ms", "us", "ns")]
    cases += [
        (pa.array([decimal.Decimal("1.75"), decimal.Decimal("-0.5")], pa.decimal256(76, 38)), [1.75, -0.5]),
        (pa.array([decimal.Decimal("1.234"), None], pa.decimal128(9, 3)), [1.234, None]),
        (pa.array([datetime.time(4, 53, 31), datetime.time(0, 0)]), [17_611, 0]),
        (pa.array(["3.1", "3.10"]), ["3.1", "3.10"]),
        (pa.array(["1", "2"]).dictionary_encode(), ["1", "2"]),
        (pa.array([10, 20]).dictionary_encode(), ["10", "20"]),
    ]
    for array, expected in cases:
        assert read_column(service, write_parquet({"x": array})) == expected, array.type


def test_upload_drops_unnamed_index(service):
    frame = pd.DataFrame({"x": range(20), "y": 1.5})
    get_column_names = lambda frame: [
        column["name"] for column in upload_dataset(service, frame.to_parquet())["columns"]
    ]
    assert get_column_names(frame.sample(frac=0.4, random_state=0)) == ["x", "y"]
    assert get_column_names(frame.sample(frac=0.4, random_state=0).rename_axis("key")) == ["x", "y", "key"]


def test_parquet_scoring_preserves_input_cells(service):
    service.upload_dataset("echo", "x,y\n1,1.5\n2,2.5\n3,0.5\n")
    service.wait_for_job(service.submit_job("echo", SMALL_NETWORK, target="y", epochs=1))
    columns = {
        "x": [1.0],
        "single": pa.array([0.1], pa.float32()),
        "unsigned": pa.array([2**64 - 1], pa.uint64()),
        "price": pa.array([decimal.Decimal("1.50")]),
        "at": pa.array([pd.Timestamp("2024-07-01 12:00", tz="Europe/Berlin")]),
        "never": pa.array([datetime.date(9999, 12, 31)]),
        "stay": pa.array([datetime.timedelta(hours=36)]),
    }
    scored = service.fetch_bytes("/networks/echo/predict", write_parquet(columns), {"Accept": "text/csv"}).decode()
    expected = ["1", "0.1", str(2**64 - 1), "1.50", "2024-07-01T12:00:00+02:00", "9999-12-31", "36:00:00"]
    assert list(csv.reader(io.StringIO(scored)))[1][:-1] == expected


@pytest.mark.parametrize("number_format", ["h:mm", "[h]:mm:ss"])
def test_spreadsheet_durations_are_parsed_as_seconds(service, number_format):
    body = write_workbook({"s": [["x"], [0.25], [1.0], [1.5], [2.75]]}, number_format)
    assert read_column(service, body) == [21_600, 86_400, 129_600, 237_600]


def test_typed_numbers_ignore_the_decimal_option(service):
    for body in ['[{"x": 1.234}]', write_workbook({"s": [["x"], [1.234]]}), write_parquet({"x": [1.234]})]:
        assert upload_dataset(service, body, "&decimal=comma")["data"] == [{"x": 1.234}]


@pytest.mark.parametrize("placeholder", [0, ""])
def test_uncalculated_formulas_are_excluded_from_training(service, placeholder):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["x", "y"])
        for row in range(1, 61):
            sheet.write_row(row, 0, [row, 2.5 * row])
            if row > 30:
                sheet.write_formula(row, 1, f"=2.5*A{row + 1}", None, 2.5 * row if row == 31 else placeholder)
    name = upload_dataset(service, buffer.getvalue())["name"]
    service.request_json("POST", "/networks", {"name": name})
    problem = fetch_problem(service, "POST", f"/networks/{name}/train", {"dataset": name, "target": "y"})
    assert problem["code"] == "unusable_column" and "save it" in problem["detail"]


def test_revision_rejects_added_sheet_as_ambiguous(service):
    make_month_rows = lambda value: [["x", "y"], [value, 1], [value, 2]]
    for name, query in [("chosen", "?sheet=Feb"), ("default", "")]:
        service.request_json(
            "PUT", f"/datasets/{name}{query}", write_workbook({"Jan": make_month_rows(1), "Feb": make_month_rows(2)})
        )
        same_sheets = service.request_json(
            "PUT", f"/datasets/{name}", write_workbook({"Jan": make_month_rows(3), "Feb": make_month_rows(4)})
        )
        assert same_sheets["read_as"]["sheet"] == ("Feb" if query else "Jan")
        body = write_workbook({"Jan": make_month_rows(1), "Feb": make_month_rows(2), "Mar": make_month_rows(3)})
        assert fetch_problem(service, "PUT", f"/datasets/{name}", body)["code"] == "ambiguous_sheet"
        assert (
            service.request_json("PUT", f"/datasets/{name}", write_workbook({"Mar": make_month_rows(3)}))["read_as"][
                "sheet"
            ]
            == "Mar"
        )


def test_upload_reads_single_table_zip_and_rejects_other_archives(service):
    assert upload_dataset(service, write_zip({"data/t.csv": CSV, "README.txt": "notes"}))["data"] == ROWS
    assert upload_dataset(service, write_zip({"t.xlsx": write_workbook({"s": [["x"], [1]]})}))["data"] == [{"x": 1}]
    assert "b.csv" in fetch_problem(service, "POST", "/datasets", write_zip({"a.csv": CSV, "b.csv": CSV}))["detail"]
    buffer, content = io.BytesIO(), (CSV + "0.4,u\n" * 100_000).encode()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        member = tarfile.TarInfo("t.csv")
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    assert "tar archive" in fetch_problem(service, "POST", "/datasets", buffer.getvalue())["detail"]


def test_upload_parses_npz(service):
    inputs, targets = np.array([[1.5, 2], [3, 4]]), np.array([0, 1])
    examples = [{"col1": 1.5, "col2": 2, "target": 0}, {"col1": 3, "col2": 4, "target": 1}]
    for arrays, expected in [
        ({"y": targets, "X": inputs}, examples),
        ({"inputs": inputs, "targets": targets}, examples),
        ({"a": inputs[:, 0], "b": targets}, [{"a": 1.5, "b": 0}, {"a": 3, "b": 1}]),
        ({"only": inputs}, [{"col1": 1.5, "col2": 2}, {"col1": 3, "col2": 4}]),
    ]:
        buffer = io.BytesIO()
        np.savez_compressed(buffer, **arrays)
        assert upload_dataset(service, buffer.getvalue())["data"] == expected


def encode_image(red, image_format="PNG"):
    buffer = io.BytesIO()
    Image.new("RGB", (4, 4), (red, 0, 0)).save(buffer, image_format)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("classes", "encoding"),
    [
        (["猫", "狗"], "gbk"),
        (["苹果", "香蕉"], "gbk"),
        (["りんご", "バナナ"], "cp932"),
        (["vögel", "käfer"], "cp437"),
        (["红", "蓝"], "gbk"),
        (["кошки", "собаки"], "cp866"),
    ],
)
def test_directory_names_in_a_code_page_are_decoded(service, classes, encoding):
    placeholders = [letter * len(name.encode(encoding)) for letter, name in zip("QZ", classes, strict=True)]
    body = write_zip({f"{name}/{index}.png": encode_image(index) for name in placeholders for index in range(4)})
    for placeholder, name in zip(placeholders, classes, strict=True):
        body = body.replace(f"{placeholder}/".encode(), f"{name}/".encode(encoding))
    assert set(read_column(service, body, "target")) == set(classes)


def test_invalid_image_is_skipped(service):
    files = {f"{name}/{index}.png": encode_image(index) for name in "ab" for index in range(3)}
    files |= {"a/webp.jpg": encode_image(9, "WEBP"), "b/broken.jpg": b"not an image"}
    dataset = upload_dataset(service, write_zip(files), "&size=2")
    assert dataset["rows"] == 7 and any("b/broken.jpg" in warning["detail"] for warning in dataset["warnings"])
    service.wait_for_job(service.submit_job(dataset["name"], SMALL_NETWORK, epochs=1))
    predictions = service.request_json("POST", f"/networks/{dataset['name']}/predict", write_zip(files))["predictions"]
    assert [item["label"] is None for item in predictions] == [False] * 7 + [True]


@pytest.mark.parametrize("network", [{}, SMALL_NETWORK])
def test_upload_maps_test_directory_to_test_split(service, network):
    counts = {"train": 25, "test": 10}
    files = {
        f"{split}/{name}/{index}.png": encode_image(index + 100 * (name == "a"))
        for split, count in counts.items()
        for name in "ab"
        for index in range(count)
    }
    name = upload_dataset(service, write_zip(files), "&size=2")["name"]
    metrics = service.wait_for_job(service.submit_job(name, network, epochs=1))["result"]["metrics"]
    assert metrics["test"]["rows"] == 20
    assert metrics["train"]["rows"] + (metrics["validation"]["rows"] if network else 0) == 50


def test_upload_rejects_numeric_key_json_with_ambiguous_orientation(service):
    frame = pd.DataFrame(np.arange(15).reshape(5, 3) + 0.5)
    assert len(upload_dataset(service, frame.to_json())["data"]) == 5
    assert fetch_problem(service, "POST", "/datasets", frame.to_json(orient="index"))["code"] == "not_a_table"


def test_zip_with_table_and_image_is_read_as_table(service):
    figure = io.BytesIO()
    Image.new("L", (8, 8)).save(figure, "PNG")
    assert upload_dataset(service, write_zip({"d/data.csv": CSV, "d/plot.png": figure.getvalue()}))["data"] == ROWS
