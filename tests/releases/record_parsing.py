#!/usr/bin/env python3
"""Records a release's models, and its predictions for cells whose parsing a later release may change.

NEUROND=RELEASE_BINARY tests/releases/record_parsing.py > tests/releases/parsing-VERSION.json
"""

import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "benches"))

from service import Service

FIXTURES = Path(__file__).parents[1] / "fixtures" / "misread"
# Each `CASES` entry contains the training fixture, the target column, and the fixture or text to score.
CASES = [
    ("duration-us.parquet", "hours", "duration-ms.parquet"),
    ("below-limit.csv", "y", "lead\n<0.5\n3\n42%\n"),
    ("zone-offsets.csv", "load", "at\n2024-01-05T12:00:00\n2024-01-05T12:00:00-07:00\n"),
    ("zone-none.csv", "load", "at\n2024-01-05T12:00:00-07:00\n3/14/55\n"),
    ("sentinel-date.csv", "y", "sentinel-date.parquet"),
    ("epoch-ms.jsonl", "load", "at\n1704070800000\n"),
    ("bool-train.csv", "y", "member\n1\nyes\nTRUE\n"),
    ("money-suffix.csv", "x", "gross\n$604K\n$604k\n"),
]


def record_case(service: Service, name: str, fixture: str, target: str, scored: str) -> dict[str, object]:
    service.upload_dataset(name, (FIXTURES / fixture).read_bytes())
    service.wait_for_job(
        service.submit_job(name, {"hidden": [{"units": 2, "activation": "tanh"}]}, target=target, epochs=5)
    )
    is_text = "\n" in scored
    body = scored.encode() if is_text else (FIXTURES / scored).read_bytes()
    return {
        "weights": service.request_json("GET", f"/networks/{name}/weights"),
        "text" if is_text else "fixture": scored,
        "predictions": service.request_json("POST", f"/networks/{name}/predict", body)["predictions"],
    }


if __name__ == "__main__":
    with Service() as running:
        print(json.dumps([record_case(running, f"n{index}", *case) for index, case in enumerate(CASES)]))
