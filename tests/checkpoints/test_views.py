"""Reading checkpoints without the workflow."""

import datetime as dt
import decimal

import pytest

from agent_workflows import CheckpointChange, CheckpointManager, ConfigurationError
from tests.checkpoints import orders, values
from tests.checkpoints.flows import count_down, finish, save


async def test_a_view_shows_all_that_a_pause_holds(store, create):
    start = dt.datetime.now(dt.UTC) - dt.timedelta(milliseconds=1)
    manager, run = await orders.pause(create(store))
    view = await manager.view(run.last_checkpoint)
    assert (view.info, view.parent, view.step, view.owner) == (*run.checkpoints[:-3:-1], 5, "owner-a")
    assert start <= view.time <= dt.datetime.now(dt.UTC)
    order = {"$type": "Order", "amount": "12.50", "placed": "2024-05-06T07:08:00+00:00"}
    assert view.shared_state["shop"] == {"order": order}
    assert view.state["intake"]["samples"][:3] == [str(2**70), "-inf", "\\ud800"]
    assert view.fields["clerk"] == {"answers": [3]}
    assert view.barriers == [{"target": "total", "arrived": {"quick": ["quick"]}, "waiting_for": ["mean", "stamp"]}]
    assert [each.pop("request_id") for each in view.requests] == [each.request_id for each in run.pending_requests]
    assert view.requests[1] == {
        "port_id": "rate",
        "executor": "rate",
        "request_type": "str",
        "response_type": "int",
        "data": "again",
    }
    assert (list(view.answers.values()), view.messages) == ([[3]], [])
    nodes = {node["id"]: node for node in view.nodes}
    assert nodes["total"] == {"id": "total", "kind": "executor", "type": "Total", "is_start": False, "is_output": True}
    assert (nodes["review"]["kind"], nodes["review/approve"]["type"]) == ("sub-workflow", "str -> bool")
    assert {"kind": "collecting barrier", "sources": ["mean", "quick", "stamp"], "targets": ["total"]} in view.edges
    assert {"source": "intake", "target": "quick", "message": "check"} in (
        await manager.view(run.checkpoints[0])
    ).messages


@pytest.mark.parametrize(
    ("before", "after", "changes"),
    [
        ([1], [1, 2], [("[1]", "added", None, 2)]),
        ({"a b": 1, "c": 2}, {"c": 2}, [('["a b"]', "removed", 1, None)]),
        ({1: "x"}, {"1": "x"}, [("[1]", "removed", "x", None), ('["1"]', "added", None, "x")]),
        (values.Data({"n": 1}), values.Data({"n": True}), [(".item.n", "changed", 1, True)]),
        (values.Colour.RED, values.Colour.BLUE, [("", "changed", "Colour.RED", "Colour.BLUE")]),
        ([1], (1,), [("", "changed", [1], [1])]),
        ("1", decimal.Decimal(1), [("", "changed", "1", "1")]),
        ({0, 8}, {8, 0}, []),
        (float("nan"), float("nan"), []),
    ],
)
async def test_a_diff_gives_the_path_to_each_change(before, after, changes):
    manager = CheckpointManager.create_in_memory()
    pair = [(await save(manager, value, configure=values.allow)).last_checkpoint for value in (before, after)]
    expected = [CheckpointChange(f"state.keeper.value{path}", *rest) for path, *rest in changes]
    assert await manager.diff(*pair) == expected


async def test_the_tree_and_the_index_agree_on_branches(manager):
    first = await count_down(manager, 3)
    await finish(manager, first[1])
    tree = await manager.retrieve_tree("s")
    assert [each.info for each in tree] == await manager.retrieve_index("s")
    assert [each.step for each in tree] == [0, 1, 2, 3, 2, 3, 4, 5]
    for node in tree:
        children = [each.info for each in tree if each.parent == node.info]
        assert children == await manager.retrieve_index("s", node.info)
        assert len(children) == (2 if node.info == first[1] else node not in (tree[3], tree[7]))
    assert [change.kind for change in await manager.diff(first[3], tree[5].info)] == ["removed", "added"]


async def test_a_view_needs_a_checkpoint_info():
    with pytest.raises(ConfigurationError, match="CheckpointInfo"):
        await CheckpointManager.create_in_memory().view("1")
