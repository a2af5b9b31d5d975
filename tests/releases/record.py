#!/usr/bin/env python3
"""Records this release's data directory, and the responses that later releases must reproduce. Run once per release."""

import json
import shutil
import sqlite3
import sys
from pathlib import Path
from typing import Any

sys.path.insert(0, "benches")
from service import Service

ROW = {"species": "Gentoo", "island": "Dream", "bill_length_mm": 49.2, "bill_depth_mm": None}
ROW |= {"flipper_length_mm": 195, "body_mass_g": 3700, "sex": "male", "year": 2008}
BASE_SETTINGS: dict[str, Any] = {"dataset": "penguins", "precision": "f32", "hidden": [{"units": 6}], "epochs": 20}

with Service() as service:
    release = Path("tests/releases") / service.request_json("GET", "/health")["version"]
    service.upload_dataset("penguins", Path("examples/penguins.csv").read_bytes())
    job = service.wait_for_job(service.submit_job("explicit", {}, **BASE_SETTINGS, target="sex"))
    service.wait_for_job(
        service.submit_job("automatic", {}, **BASE_SETTINGS, target="body_mass_g", automatic=True, members=2)
    )
    service.request_json("PUT", "/networks/explicit/aliases/production", {"version": 1, "threshold": 0.3})
    calls: list[tuple[str, str, Any]] = [
        ("GET", path, None) for path in ("/datasets/penguins", "/datasets/penguins/rows?limit=5")
    ]
    calls += [("GET", path, None) for path in (f"/jobs/{job['id']}", "/networks/explicit", "/networks/automatic@1")]
    for name in ("explicit", "automatic"):
        calls += [("POST", "/predict", {"network": name, "inputs": ROW}), ("POST", f"/networks/{name}/evaluate", {})]
    recorded_calls = [{"method": m, "path": p, "body": b, "answer": service.request_json(m, p, b)} for m, p, b in calls]
    # The service is stopped when the sweep contains both completed runs and one checkpointed run.
    sweep = BASE_SETTINGS | {"epochs": 300, "batch_size": 1, "hidden": [{"units": 6}] * 30, "grid": {"l2": [0, 1, 2]}}
    unfinished = service.submit_job("unfinished", {}, "sweep", **sweep, target="species")
    next(event for event in service.stream_events(unfinished) if event["data"]["run"] == 2)
    service.stop_process()
    data = service.directory / "data"
    assert list(data.glob("files/jobs/*.checkpoint")) and list(data.glob("files/jobs/*.run"))
    with sqlite3.connect(data / "neurond.db") as database:
        database.executescript("PRAGMA journal_mode = DELETE; VACUUM")
    shutil.copytree(data, release / "data", ignore=shutil.ignore_patterns("lock", "*-shm", "*-wal"))
    (release / "answers.json").write_text(json.dumps({"calls": recorded_calls, "unfinished": unfinished}) + "\n")
