"""Values that real applications keep come back equal and with their own class."""

import dataclasses
import http
import importlib
import ipaddress
import re
import sys
import types
import urllib.parse

import attrs
import pydantic
import pytest

from agent_workflows import CheckpointManager, InProcessExecution, RemoteError
from tests.checkpoints.flows import errors, keeper, load, put, round_trip, save
from tests.checkpoints.values import Pair


@pytest.mark.parametrize(
    ("field_type", "given"),
    [
        (pydantic.HttpUrl, "https://bücher.example/a b?c=d#e"),
        (pydantic.AnyUrl | None, "s3://bucket/key"),
        (pydantic.PostgresDsn, "postgresql://user@one:1,two:2/db"),
        (pydantic.ByteSize, "2 MiB"),
        (pydantic.IPvAnyAddress, "192.0.2.1"),
        (pydantic.IPvAnyAddress, "fe80::1%eth0"),
        (pydantic.IPvAnyNetwork, "192.0.2.0/24"),
        (pydantic.IPvAnyNetwork, "2001:db8::/32"),
        (pydantic.IPvAnyInterface, "192.0.2.1/24"),
        (ipaddress.IPv6Interface, "2001:db8::1/32"),
        (re.Pattern, "(?i)invoice-[0-9]+"),
        (re.Pattern, re.compile(b"a.b", re.DOTALL)),
        (http.HTTPStatus, 404),
        (urllib.parse.SplitResult, urllib.parse.urlsplit("https://example.com/a")),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
async def test_a_field_of_a_pydantic_model(store, create, field_type, given):
    settings = pydantic.create_model("Settings", value=(field_type, ...))(value=given)
    manager = create(store)
    loaded = await round_trip(manager, settings, types=[type(settings)])
    assert (loaded, type(loaded.value)) == (settings, type(settings.value))
    assert (await manager.view(next(iter(store.values)))).to_json()["state"]["keeper"]["value"]["value"]


async def test_a_namespace_and_a_remote_error(store, create):
    loaded = await round_trip(create(store), types.SimpleNamespace(error=RemoteError("OSError", "no", "line 1")))
    assert (type(loaded), type(loaded.error)) == (types.SimpleNamespace, RemoteError)
    assert (loaded.error.type_name, loaded.error.message, loaded.error.traceback) == ("OSError", "no", "line 1")


async def test_a_refusal_gives_a_remedy_that_works_for_a_class_of_the_standard_library(store):
    [error] = errors(await save(CheckpointManager.create(store), urllib.parse.ResultBase()))
    assert "encode=" in str(error)


@attrs.frozen
class Reply:
    text: str
    raw: object = attrs.field(metadata={"agent_workflows.saved": False})


async def test_a_field_that_is_marked_as_not_saved_comes_back_as_none(store, create):
    assert await round_trip(create(store), Reply("hi", object()), types=[Reply]) == Reply("hi", None)


@dataclasses.dataclass(frozen=True)
class Line:
    number: int


class MarkedLine(Line):
    status = "open"


class MarkedPair(Pair):
    status = "open"


@pytest.mark.parametrize("length", [2, 20])
@pytest.mark.parametrize("kind", [MarkedLine, MarkedPair, lambda number: types.SimpleNamespace(status="open")])
async def test_a_change_in_place_is_saved_though_the_items_base_class_is_frozen(store, kind, length):
    async def mark(context):
        (await context.read_state("value"))[0].status = "paid"

    manager, options = CheckpointManager.create(store), {"types": [MarkedLine, MarkedPair]}
    workflow = keeper(put([kind(number) for number in range(length)]), mark, **options)
    async with await InProcessExecution.run(workflow, "go", manager) as run:
        await run.resume("go")
    assert [line.status for line in await load(manager, run.last_checkpoint, **options)][:2] == ["paid", "open"]


MODELS = "import dataclasses\n@dataclasses.dataclass\nclass Order:\n    number: int\n"
FLOW = """
import shop_models as models
from agent_workflows import WorkflowBuilder, WorkflowContext, bind_as_executor

async def keep(number: int, context: WorkflowContext) -> None:
    await context.queue_state_update("order", models.Order(number))

def build():
    return WorkflowBuilder(bind_as_executor(keep, "keep")).build()
"""


@pytest.mark.parametrize("folder", ["project", "site-packages"])
async def test_what_can_be_saved_does_not_depend_on_where_the_code_is_installed(store, tmp_path, monkeypatch, folder):
    (tmp_path / folder).mkdir()
    (tmp_path / folder / "shop_models.py").write_text(MODELS)
    (tmp_path / folder / "shop_flow.py").write_text(FLOW)
    monkeypatch.syspath_prepend(tmp_path / folder)
    build, manager = importlib.import_module("shop_flow").build, CheckpointManager.create(store)
    try:
        async with await InProcessExecution.run(build(), 7, manager) as run:
            assert errors(run) == []
        async with await InProcessExecution.resume(build(), run.last_checkpoint, manager) as resumed:
            assert resumed.checkpoints == run.checkpoints
    finally:
        del sys.modules["shop_models"], sys.modules["shop_flow"]
