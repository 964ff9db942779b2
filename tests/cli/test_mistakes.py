import pytest

from tests.cli.shell import ORDER, PAUSED

SAVED = '{\r\n  "item": "thé"\r\n}\r\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_is_read_as_it_was_saved(shell, encoding):
    (shell.directory / "order.json").write_bytes(SAVED.encode(encoding))
    assert shell.json("run", "--input-file", "order.json", code=PAUSED)["requests"][0]["data"]["item"] == "thé"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param(SAVED.encode("cp1252"), "byte 0xe9 on line 2. Save it as UTF-8", id="code page"),
        pytest.param(b"", "is empty", id="empty"),
        pytest.param('{\n“item”: "tea"}'.encode(), "line 2, column 1 (found '“')", id="curly quotes"),
        pytest.param(b'{"item": "tea", "item": "jam"}', "'item' comes twice", id="repeated key"),
        pytest.param(b'{"item": "tea", "cuont": 2}', "$.cuont: Unknown field", id="unknown field"),
        pytest.param(b"[" * 100_000, "more than 64 levels", id="deep"),
        pytest.param(b" " * (2**24 + 1), "larger than 16 MiB", id="large"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(shell, content, cause):
    (shell.directory / "order.json").write_bytes(content)
    assert cause in shell.refused("run", "--input-file", "order.json")
    assert not list(shell.directory.glob("*.db"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["graph", "flows.py"], "without arguments: orders, echo"),
        (["graph", "flow.py:orders"], "There is no file"),
        (["graph", "flow:orders"], "There is no module 'flow'"),
        (["graph", "flows:raises"], "KeyError: 'API_KEY'"),
        (["graph", "flows:fails_in_the_standard_library"], "flows.py, line"),
        (["graph", "flows:builder_only"], "returned WorkflowBuilder"),
        (["graph", "flows:refund"], "takes no arguments"),
        (["run"], 'Expected: {"item": string, "count"?: integer}'),
        (["run", "--input-file", "absent.json"], "cannot be read"),
        (["run", "-i", ORDER, "--owner", ""], "non-empty"),
        (["prune", "a", "--older-than", "30"], "as in 30d"),
        (["sessions", "--owner", "a", "--all-owners"], "not both"),
        (["sessions", "-e", "memory:"], "keeps no sessions"),
        (["serve", "--host", "example.invalid"], "--allow-unauthenticated"),
    ],
)
def test_a_mistake_is_named(shell, arguments, cause):
    assert cause in shell.refused(*arguments)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://user:hunter2@db/runs",
        "postgresql://user:a@b/hunter2@db/runs",
        "temporal://server:7233/default?store=postgresql%3A%2F%2Fuser%3Ahunter2%40db",
        "temporal://server/default?api_key=hunter2",
    ],
)
def test_a_url_in_the_wrong_place_does_not_show_its_password(shell, url):
    message = shell.refused("sessions", url)
    assert "***" in message
    assert "hunter2" not in message


def test_constraints_hold_for_an_input_and_an_answer(shell):
    assert "amount" in shell.refused("run", "flows.py:refunds", "-i", '{"amount": -5}')
    shell("run", "flows.py:refunds", "-i", '{"amount": 5}', "--session", "a", code=PAUSED)
    assert "500" in shell.refused("respond", "a", "-w", "flows.py:refunds", "-a", "900000")
    shell("respond", "a", "-w", "flows.py:refunds", "-a", "500")
