import pytest

from agent_workflows import (
    ExecutorFailedEvent,
    OutputTag,
    RequestPort,
    WorkflowBuilder,
    WorkflowOutputEvent,
    WorkflowValidationError,
    WorkflowWarning,
    bind_as_executor,
)
from tests.engine.parts import asking, events_of, failure, fork, line, mapping, node, of_type, outputs, outputs_of


def named(id):
    return mapping(id, lambda _: id)


def is_small(message: int) -> bool:
    return message < 10


def switch(builder):
    return builder.add_switch(
        "start", lambda cases: cases.add_case(is_small, "a").add_case(lambda m: m != "x", "a", "b").with_default("c")
    )


@pytest.mark.parametrize(
    ("connect", "reached"),
    [
        (lambda b: b.add_edge("start", "a", is_small), {1: "a", 20: "", "x": ""}),
        (lambda b: b.add_edge("start", "a", lambda m: m.islower(), message_type=str), {1: "", "x": "a"}),
        (lambda b: b.add_edge("start", "a").add_edge("start", "a", idempotent=True), {1: "a"}),
        (lambda b: b.add_chain("start", ["c", "a"]), {1: "ac"}),
        (lambda b: b.add_fan_out_edge("start", ["a", "c"]), {1: "ac"}),
        (lambda b: b.add_fan_out_edge("start", ["a", "b", "c"], lambda m, n: range(m, n)), {1: "bc", 3: ""}),
        (switch, {1: "a", 20: "ab", "x": "c"}),
        (lambda b: b.forward_message(int, "start", ["a", "b"], is_small), {1: "ab", 20: "", "x": ""}),
        (lambda b: b.forward_except(int, "start", "c"), {1: "", "x": "c"}),
    ],
)
async def test_an_edge_delivers_to_exactly_the_targets_that_it_chooses(deploy, connect, reached):
    def build():
        builder = WorkflowBuilder(mapping("start")).with_output_from(map(named, "abc"))
        return connect(builder).build(validate_orphans=False)

    assert {input: "".join(sorted(await outputs_of(deploy, build, input))) for input in reached} == reached


async def test_a_message_for_one_target_goes_only_there(deploy):
    async def address(message, context):
        await context.send_message(message, target_id=message)

    def build():
        start = node("start", address)
        return WorkflowBuilder(start).add_fan_out_edge(start, map(named, "ab")).with_output_from("a", "b").build()

    assert await outputs_of(deploy, build, "b") == ["b"]


async def test_a_condition_that_raises_fails_the_run_and_takes_no_default(deploy):
    def build():
        builder = WorkflowBuilder(mapping("start")).with_output_from(map(named, "ab"))
        return builder.add_switch("start", lambda cases: cases.add_case(lambda m: 1 / m, "a").with_default("b")).build()

    events = await events_of(deploy, build, 0)
    assert failure(events).startswith("ZeroDivisionError")
    assert outputs(events) == []


async def test_a_selector_that_chooses_no_such_target_fails_its_sender(deploy):
    async def send(message, context):
        await context.send_message(message)

    def build():
        return WorkflowBuilder(node("start", send)).add_fan_out_edge("start", [named("a")], lambda m, n: [-1]).build()

    events = await events_of(deploy, build, 0)
    assert "chose -1, but the targets are 0 to 0" in failure(events)
    assert [event.executor_id for event in of_type(events, ExecutorFailedEvent)] == ["start"]


async def test_only_output_executors_are_shown_and_each_with_its_tags(deploy):
    def build():
        builder = line(*map(named, "abcd")).with_intermediate_output_from("a")
        return builder.with_output_from("c", tag=OutputTag("audit")).build()

    shown = of_type(await events_of(deploy, build, 1), WorkflowOutputEvent)
    assert [(event.executor_id, event.tags) for event in shown] == [
        ("a", {OutputTag.INTERMEDIATE}),
        ("c", {OutputTag("audit")}),
        ("d", set()),
    ]
    assert [event.is_intermediate() for event in shown] == [True, False, False]


async def async_condition(message): ...


def twice_nested():
    child = line(named("inner")).build()
    return line(child.bind_as_executor("first"), child.bind_as_executor("second")).build()


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda b: b.add_edge("a", "b"), "from 'a' to 'b' exists already"),
        (lambda b: b.add_fan_out_edge("a", ["b"]), "from 'a' to 'b' exists already"),
        (lambda b: b.add_edge("b", "ghost").build(), "never bound to an executor: 'ghost'"),
        (lambda b: b.bind_executor(named("alone")).build(), "not reachable from the start, 'a': 'alone'"),
        (lambda b: b.add_edge("b", named("a")), "'a' already belongs to another executor"),
        (lambda b: b.add_chain("b", ["a", "b"]), "'b' occurs twice in the chain"),
        (lambda b: b.add_fan_out_edge("a", []), "has no targets"),
        (lambda b: b.add_fan_in_barrier_edge([], "b"), "has no sources"),
        (lambda b: b.add_fan_in_barrier_edge(["a"], "b").add_fan_in_barrier_edge(["a"], "b"), "exists already"),
        (lambda b: b.add_edge("b", "a", async_condition), "must be a plain function"),
        (lambda b: b.add_edge("b", is_small), "use bind_as_executor"),
        (lambda b: b.add_edge("b", asking()), r"Use workflow\.bind_as_executor"),
        (lambda b: b.with_max_supersteps(0), "above 0"),
        (lambda b: b.with_types(int, encode=str), "both encode and decode"),
        (lambda b: twice_nested(), "'inner' is in two places"),
    ],
)
def test_the_builder_names_the_mistake(mistake, complaint):
    with pytest.raises(WorkflowValidationError, match=complaint):
        mistake(line(named("a"), named("b")))


def test_building_warns_of_an_edge_that_can_never_deliver():
    with pytest.warns(WorkflowWarning, match="from 'small' to 'text' can never deliver: it carries bool"):
        line(bind_as_executor(is_small, "small"), mapping("text", accepts=str)).build()


def test_building_warns_of_a_barrier_whose_target_wants_a_list():
    source = bind_as_executor(is_small, "small")
    with pytest.warns(WorkflowWarning, match="Pass collect=True"):
        WorkflowBuilder(source).add_fan_in_barrier_edge([source], mapping("join", accepts=list[bool])).build()


@pytest.mark.parametrize(
    "picky", [lambda: mapping("picky", accepts=str), lambda: RequestPort.create(str, int, "picky")]
)
async def test_explain_lists_a_message_that_nobody_got(deploy, picky):
    def build():
        return fork(picky()).build()

    async with deploy(build) as environment, await environment.run(build(), 1) as run:
        await run.resume(2)
        assert run.explain() == [
            "Executor 'start' sent a int that nobody got: there is no handler for it in 'picky' (2 times)."
        ]


async def test_a_workflow_describes_itself():
    workflow = line(RequestPort.create(int, int, "ask"), bind_as_executor(is_small, "small")).with_name("n").build()
    protocol = await workflow.describe_protocol()
    assert (workflow.name, protocol.accepts, protocol.yields) == ("n", (int,), (bool,))
    assert list(workflow.reflect_executors()) == ["ask", "small"]
    assert list(workflow.reflect_ports()) == ["ask"]
    assert [edge.connection.sink_ids for edge in workflow.reflect_edges()["ask"]] == [("small",)]
