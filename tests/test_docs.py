"""Every Python block of the README and the docs is a script that runs. `test_tutorial.py` has the tutorial's."""

import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^(?P<indent> *)```python\b[^\n]*\n(?P<code>.*?)^(?P=indent)```", re.MULTILINE | re.DOTALL)


def blocks():
    for page in [ROOT / "README.md", *sorted(set(ROOT.glob("docs/*.md")) - {ROOT / "docs/tutorial.md"})]:
        text = page.read_text(encoding="utf-8")
        for match in BLOCK.finditer(text):
            line = text.count("\n", 0, match.start()) + 1
            yield pytest.param(textwrap.dedent(match["code"]), id=f"{page.name}:{line}")


@pytest.mark.parametrize("code", list(blocks()))
def test_an_example_runs_without_a_warning(code, tmp_path):
    script, directory = tmp_path / "example.py", tmp_path / "empty"
    script.write_text(code, encoding="utf-8")
    directory.mkdir()
    result = subprocess.run(
        [sys.executable, "-X", "utf8", "-W", "error", script],
        cwd=directory,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=120,
    )
    assert result.returncode == 0, result.stderr
    # A warning from a finaliser, such as that of an unclosed file, is printed and does not change the exit status.
    assert not re.search(r"Exception ignored|Warning: ", result.stderr), result.stderr


def test_the_docs_have_examples():
    assert list(blocks())
