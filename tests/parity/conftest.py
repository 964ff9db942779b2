import json
from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption("--traces", metavar="DIR", type=Path, help="replay the recordings in DIR, not the bundled ones")


def pytest_generate_tests(metafunc):
    if "trace_file" in metafunc.fixturenames:
        # Only `pytest tests/parity` is sure to have read this file in time to know the option.
        folder = metafunc.config.getoption("--traces", None) or Path(__file__).with_name("traces")
        files = sorted(folder.glob("*.json"))
        if not files:
            raise pytest.UsageError(f"There are no recordings (*.json) in {folder}.")
        metafunc.parametrize("trace_file", files, ids=[file.stem for file in files])


@pytest.fixture
def trace(trace_file):
    return json.loads(trace_file.read_text("utf-8"))
