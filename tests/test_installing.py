"""The library as users install it: outside the checkout, with no extra."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def call(*command, cwd=None):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def wheel(directory):
    call(sys.executable, "-m", "build", "--wheel", "--outdir", directory, ROOT)
    return next(directory.glob("*.whl"))


def git_url(directory):
    if not (ROOT / ".git").exists() or not shutil.which("git"):
        pytest.skip("needs git and a clone")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_runs_a_sample_and_names_the_extra_that_a_feature_needs(source, tmp_path):
    call(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    call(sys.executable, "-I", "-m", "pip", "--python", python, "install", "-q", source(tmp_path))
    sample = shutil.copy(ROOT / "samples/checkpoint/checkpoint_and_resume.py", tmp_path)

    assert call(python, "-I", sample, cwd=tmp_path).count("7 tries") == 2
    package = Path(call(python, "-I", "-c", "import agent_workflows as a; print(a.__path__[0])").strip())
    assert package.is_relative_to(tmp_path)
    assert (package / "py.typed").exists()
    call(python, "-I", "-c", "import agent_workflows.durable, agent_workflows.stores, agent_workflows.testing")
    for module, extra in [
        ("durable.temporal", "temporal"),
        ("agents.openai", "(agents|openai)"),
        ("agents.mcp", "(agents|mcp)"),
        ("evaluation", "agents"),
        ("declarative", "declarative"),
        ("ag_ui", "ag-ui"),
    ]:
        failed = subprocess.run(
            [python, "-I", "-c", f"import agent_workflows.{module}"], capture_output=True, text=True
        )
        assert re.search(f"'{extra}' extra", failed.stderr.splitlines()[-1])
