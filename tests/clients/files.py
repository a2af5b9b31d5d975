"""Writes test files with common third-party libraries."""

import io
import json
import uuid
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq


def write_parquet(columns, **options):
    buffer = io.BytesIO()
    pq.write_table(pa.table(columns), buffer, **options)
    return buffer.getvalue()


def write_workbook(sheets, number_format=None):
    """Serialize `sheets`, a map from sheet name to rows. `number_format` applies to the first column's data cells."""
    workbook, buffer = openpyxl.Workbook(), io.BytesIO()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cell in sheet["A"][1:] if number_format else []:
            cell.number_format = number_format
    workbook.save(buffer)
    return buffer.getvalue()


def write_zip(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, content in files.items():
            archive.writestr(path, content)
    return buffer.getvalue()


def upload_dataset(service, body, query=""):
    """Upload `body`, and return the dataset's report with its rows in `data`."""
    name = uuid.uuid4().hex
    dataset = service.upload_dataset(name + query, body)
    return dataset | {"data": service.request_json("GET", f"/datasets/{name}/rows?limit=10000")["rows"]}


def fetch_problem(service, method, path, body):
    status, response = service.send_request(method, path, body)
    assert 400 <= status < 500, response
    return json.loads(response)
