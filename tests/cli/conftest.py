import shutil
from pathlib import Path

import pytest

from tests.cli.shell import Shell


@pytest.fixture
def shell(tmp_path):
    """A working directory with `flows.py`, whose `orders` is the workflow unless a command names another."""
    shutil.copy(Path(__file__).with_name("flows.py"), tmp_path)
    with Shell(tmp_path, AGENT_WORKFLOWS_WORKFLOW="flows.py:orders") as shell:
        yield shell
