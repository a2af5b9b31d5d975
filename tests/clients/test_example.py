"""Runs examples/price.py, which uses `requests`, against the service."""

import subprocess
import sys


def test_example_trains_promotes_and_explains(service):
    command = [sys.executable, "examples/price.py", "examples/penguins.csv", "body_mass_g"]
    output = subprocess.check_output([*command, f"http://127.0.0.1:{service.port}"], text=True)
    assert "The first row has body_mass_g = 3750," in output and "bill_length_mm = 39.1" in output
    assert service.request_json("GET", "/networks/penguins")["aliases"]["production"]["version"] == 1
