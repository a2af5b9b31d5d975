#!/usr/bin/env python3
"""Compares the one-row request rate of the automatic network with that of a single 3 x 128 network.

default_model.py FILE.csv TARGET      needs wrk
"""

import sys
from pathlib import Path
from statistics import median

from serve_speed import SERVER_CPU, measure_request_rate
from service import Service

MIN_RATIO = 0.5


def main(path: Path, target: str) -> None:
    with (
        Service(prefix=("taskset", "-c", SERVER_CPU)) as automatic,
        Service(prefix=("taskset", "-c", SERVER_CPU)) as single,
    ):
        for service, network in ((automatic, {}), (single, {"hidden": [{"units": 128}] * 3})):
            service.upload_dataset("m", path.read_bytes())
            # The request rate does not depend on how long the model trained.
            service.wait_for_job(service.submit_job("m", network, target=target, epochs=2))
        rows = automatic.request_json("GET", "/datasets/m/rows?limit=200")["rows"]
        requests = [[{name: value for name, value in row.items() if name != target}] for row in rows]
        rates = [[measure_request_rate(service.port, requests) for service in (automatic, single)] for _ in range(3)]
    ratio = median(automatic_rate / single_rate for automatic_rate, single_rate in rates)
    print(f"{median(rate for rate, _ in rates):,.0f} requests/s; {ratio:.2f} of the single network's rate")
    sys.exit(ratio < MIN_RATIO)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2]) if len(sys.argv) == 3 else sys.exit(__doc__)
