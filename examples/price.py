#!/usr/bin/env python3
"""Trains on a spreadsheet of prices, sets the `production` alias, and explains the prediction for the first row.

price.py FILE COLUMN [SERVER]      needs: pip install requests
"""

import json
import os
import re
import sys
from pathlib import Path
from typing import Any

import requests

if len(sys.argv) < 3:
    sys.exit(__doc__)
file, target, server = [*sys.argv[1:], "http://127.0.0.1:8080"][:3]
name = re.sub(r"\W+", "-", Path(file).stem).strip("-_")
session = requests.Session()
if token := os.environ.get("NEUROND_TOKEN"):
    session.headers["Authorization"] = f"Bearer {token}"


def request_json(method: str, path: str, **options: Any) -> Any:
    response = session.request(method, server + path, **options).json()
    if "detail" in response and response["code"] != "name_taken":
        sys.exit(response["detail"])
    for warning in response.get("warnings", []):
        print("warning:", warning["detail"])
    return response


with Path(file).open("rb") as data:
    request_json("PUT", f"/datasets/{name}", data=data)
request_json("POST", "/networks", json={"name": name})
job = request_json("POST", f"/networks/{name}/train", json={"dataset": name, "target": target, "task": "regression"})

with session.get(f"{server}/jobs/{job['id']}/events", stream=True) as events:
    for line in events.iter_lines():
        if line.startswith(b"data: "):
            job = json.loads(line.removeprefix(b"data: "))
            if job["epoch"] % 100 == 0 and "run" in job:
                print(f"member {job['run']}, epoch {job['epoch']}: validation loss {job['validation_loss']:.4f}")
if job["state"] != "succeeded":
    sys.exit(f"The job ended as {job['state']}: {job['error']}")

scores = job["result"]["metrics"]["validation"]
print(f"Off by {scores['mae']:,.0f} on average; always guessing the mean is off by {scores['baseline']['mae']:,.0f}.")
if scores["mae"] >= scores["baseline"]["mae"]:
    sys.exit("That is no better, so the model stays out of production.")
request_json("PUT", f"/networks/{name}/aliases/production", json={"version": job["result"]["version"]})

[row] = request_json("GET", f"/datasets/{name}/rows", params={"limit": 1})["rows"]
[prediction] = request_json("POST", "/predict", json={"network": name, "inputs": [row], "explain": True})["predictions"]
print(f"The first row has {target} = {row[target]}, and the model says {prediction['value']:,.0f}:")
contributions = prediction["explanation"]["contributions"]
for column in sorted(contributions, key=lambda name: -abs(contributions[name]))[:5]:
    print(f"{contributions[column]:+12,.0f}  {column} = {row[column]}")
