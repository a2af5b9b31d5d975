"""Tests of third-party clients against the real service. `.ci/run` installs the clients."""

import os
import sys
from pathlib import Path

import pytest

os.environ.setdefault("NEUROND", "target/debug/neurond")
sys.path.insert(0, str(Path(__file__).parents[2] / "benches"))

from service import Service


@pytest.fixture(name="service", scope="module")
def start_service():
    with Service() as running:
        yield running
