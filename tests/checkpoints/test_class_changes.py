"""Classes change between the process that saves and the one that loads."""

import pytest

from tests.checkpoints.flows import python

APP = """
import dataclasses, enum, sys, typing
import anyio, attrs
from agent_workflows import *
from agent_workflows.stores import SqliteCheckpointStore

{classes}

class Desk(Executor):
    @message_handler
    async def handle(self, job: str, context: WorkflowContext) -> None:
        if job == "save":
            await context.queue_state_update("order", {make})
        elif job == "other":
            await context.queue_state_update("other", {make})
        else:
            order = await context.read_state("order")
            print(type(order).__module__, type(order).__name__, {show})

async def main(job):
    workflow = WorkflowBuilder(Desk("desk")).with_types({types}).build()
    async with SqliteCheckpointStore("runs.db") as store:
        manager = CheckpointManager.create(store)
        try:
            if job == "save":
                run = await InProcessExecution.run(workflow, job, manager, "s")
            else:
                run = await InProcessExecution.resume(workflow, await manager.get_latest_checkpoint("s"), manager)
                await run.resume(job)
            assert not any(isinstance(event, WorkflowErrorEvent) for event in run.outgoing_events)
        except CheckpointMismatchError as error:
            print("refused:", error)

def start():
    for job in sys.argv[1:]:
        anyio.run(main, job, backend="trio" if job == "other" else "asyncio")

if __name__ == "__main__":
    start()
"""
HEADS = {
    "dataclass": "@dataclasses.dataclass\nclass {}:",
    "attrs": "@attrs.frozen\nclass {}:",
    "NamedTuple": "class {}(typing.NamedTuple):",
    "pydantic": "class {}(pydantic.BaseModel):",
}


def define(kind, *fields, name="Order"):
    if kind == "plain":
        body = "".join(f"\n        self.{each} = {each}" for each in (field.split(":")[0] for field in fields))
        return f"class {name}:\n    def __init__(self, {', '.join(fields)}):{body}\n        pass"
    return HEADS[kind].format(name) + "".join(f"\n    {field}" for field in fields)


@pytest.fixture
def app(tmp_path):
    def run(jobs, classes, *, module=None, make="Order(amount=5)", show="order.amount", types="Order"):
        (tmp_path / f"{module or 'script'}.py").write_text(
            APP.format(
                classes="import pydantic\n" * ("pydantic" in classes) + classes, make=make, show=show, types=types
            )
        )
        how = ["-c", f"import {module}; {module}.start()"] if module else ["script.py"]
        return python(*how, *jobs.split(), cwd=tmp_path).strip()

    return run


@pytest.mark.parametrize("kind", [*HEADS, "plain"])
def test_a_class_may_move_and_gain_a_default(app, kind):
    app("save", define(kind, "amount: int"))
    grown = define(kind, "amount: int | None", "note: str = 'none'")
    # The old instance must still load after a step that saved only a new one.
    assert app("other show", grown, show="order.amount, order.note") == "__main__ Order 5 none"
    assert app("show", grown, module="shop", show="order.amount, order.note") == "shop Order 5 none"


def test_a_plain_class_without_parameters_may_not_gain_a_required_one(app):
    app("save", define("plain"), make="Order()")
    assert "new field 'amount' without a default" in app("show", define("plain", "amount: int"))


def test_a_renamed_class_needs_its_old_name_until_the_next_checkpoint(app):
    app("save", define("dataclass", "amount: int"))
    renamed = define("dataclass", "amount: int", name="Purchase")
    assert "old_names=['Order']" in app("show", renamed, types="Purchase")
    app("other", renamed, types="Purchase, old_names=['Order']", make="1")
    assert app("show", renamed, types="Purchase") == "__main__ Purchase 5"


def test_an_enum_may_gain_members_but_not_lose_one(app):
    app("save", "Order = enum.Enum('Order', 'OPEN PAID')", make="Order.PAID")
    assert "Order no longer has the member 'PAID'" in app("show", "Order = enum.Enum('Order', 'OPEN')")
    assert app("show", "Order = enum.Enum('Order', 'NEW OPEN PAID')", show="order") == "__main__ Order Order.PAID"


def test_loading_imports_nothing(app, tmp_path):
    (tmp_path / "models.py").write_text(f"import dataclasses\nprint('imported')\n{define('dataclass', 'amount: int')}")
    assert app("save", "from models import Order") == "imported"
    assert app("show", "", types="").startswith("refused:")
