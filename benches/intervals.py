#!/usr/bin/env python3
"""Measures the test coverage of the automatic network's 90% prediction intervals, on regressions of over 2,000 rows.

    intervals.py DIRECTORY
"""

import csv
import io
import json
import sys
from pathlib import Path
from statistics import fmean
from typing import Any

import scoring
from service import Service


def measure_coverage(service: Service, directory: Path, table: dict[str, Any]) -> tuple[float, float]:
    """Return the coverage of all test rows, and the lowest coverage in a quarter of the predicted values."""
    name, target = table["name"], table["target"]
    train, test = scoring.split_csv(directory / table["file"], 0)
    service.upload_dataset(name, train)
    service.wait_for_job(service.submit_job(name, {}, target=target, task="regression"))
    predictions = service.request_json("POST", f"/networks/{name}/predict?interval=0.9", test)["predictions"]
    targets = [float(row[target]) for row in csv.DictReader(io.StringIO(test))]
    pairs = sorted(zip(predictions, targets, strict=True), key=lambda pair: pair[0]["value"])
    is_covered = [prediction["lower"] <= actual <= prediction["upper"] for prediction, actual in pairs]
    quarters = [is_covered[len(pairs) * index // 4 : len(pairs) * (index + 1) // 4] for index in range(4)]
    return fmean(is_covered), min(map(fmean, quarters))


def main(directory: Path) -> None:
    has_failed = False
    with Service() as service:
        for table in json.loads((directory / "index.json").read_text()):
            if table["task"] == "regression" and table["rows"] > 2000:
                coverage, quarter_coverage = measure_coverage(service, directory, table)
                print(f"{table['name']:22} {coverage:.3f}, in the worst quarter {quarter_coverage:.3f}", flush=True)
                has_failed |= not 0.87 <= coverage <= 0.93 or quarter_coverage < 0.82
    sys.exit(has_failed)


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
