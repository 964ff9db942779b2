"""Each registration is made in a function that has returned before its types are read."""

import __future__

import sys
import textwrap
import types

import pytest

from agent_workflows import InProcessExecution, ProtocolError, WorkflowBuilder
from tests.engine.parts import line, mapping, outputs

TEMPLATE = """
import functools
from agent_workflows import *

def logged(function):
    @functools.wraps(function)
    async def wrapper(*arguments):
        return await function(*arguments)
    return wrapper

def make():
    class Ask: pass
    class Reply: pass
{body}
    return made, Ask, Reply
"""

REGISTRATIONS = {
    "handle": """
        class Made(Executor):
            async def handle(self, message: Ask, context: WorkflowContext) -> Reply: ...
        made = Made("made")
    """,
    "type arguments": """
        class Made(Executor[Ask, Reply]):
            async def handle(self, message, context): ...
        made = Made("made")
    """,
    "quoted type arguments": """
        class Made(Executor["Ask", "Reply"]):
            async def handle(self, message, context): ...
        made = Made("made")
    """,
    "quoted annotations": """
        class Made(Executor):
            async def handle(self, message: "Ask", context) -> "Reply | None": ...
        made = Made("made")
    """,
    "message_handler": """
        class Made(Executor):
            @message_handler
            async def on_ask(self, message: Ask, context: OnlyForTypeCheckers) -> Reply | None: ...
        made = Made("made")
    """,
    "decorated handler": """
        class Made(Executor):
            @message_handler
            @logged
            async def on_ask(self, message: Ask, context) -> Reply: ...
        made = Made("made")
    """,
    "inherited handler": """
        class Base(Executor):
            @message_handler
            async def on_ask(self, message: Ask, context) -> Reply: ...
        class Made(Base): pass
        made = Made("made")
    """,
    "nested classes": """
        class Made(Executor):
            class Question: pass
            class Answer: pass
            async def handle(self, message: Question, context) -> Answer: ...
        made, Ask, Reply = Made("made"), Made.Question, Made.Answer
    """,
    "configure_protocol": """
        class Made(Executor):
            def configure_protocol(self, builder):
                return builder.configure_routes(lambda routes: routes.add_handler(self.on_ask))
            async def on_ask(self, message: Ask, context) -> Reply: ...
        made = Made("made")
    """,
    "stateful": """
        class Made(StatefulExecutor[int]):
            async def handle(self, message: Ask, context) -> Reply: ...
        made = Made("made", int)
    """,
    "function": """
        def answer(message: Ask) -> Reply: ...
        made = bind_as_executor(answer, "made").executor_instance
    """,
    "partial": """
        async def answer(prefix: str, message: Ask, context: WorkflowContext) -> Reply: ...
        made = FunctionExecutor("made", functools.partial(answer, ""))
    """,
    "callable object": """
        class Answer:
            async def __call__(self, message: Ask) -> Reply: ...
        made = FunctionExecutor("made", Answer())
    """,
    "aggregator": """
        def fold(kept: Reply | None, message: Ask) -> Reply: ...
        made = bind_as_executor(fold, "made").executor_instance
    """,
}
if sys.version_info >= (3, 12):
    REGISTRATIONS["type parameters"] = """
        class Made[A, R](Executor[A, R]):
            async def handle(self, message: A, context) -> R: ...
        made = Made[Ask, Reply]("made")
    """
    REGISTRATIONS["bounded type parameters"] = """
        class Made[A: Ask, R: Reply](Executor):
            async def handle(self, message: A, context) -> R: ...
        made = Made("made")
    """
    REGISTRATIONS["type aliases"] = """
        type Same[T] = T
        type Maybe[T] = T | None
        async def answer(message: Same[Ask]) -> Maybe[Reply]: ...
        made = FunctionExecutor("made", answer)
    """


@pytest.fixture(params=[True, False], ids=["postponed", "evaluated"])
def make(request, monkeypatch):
    def make(body):
        module = types.ModuleType("registrations")
        monkeypatch.setitem(sys.modules, module.__name__, module)
        source = TEMPLATE.format(body=textwrap.indent(textwrap.dedent(body), "    "))
        if not request.param:
            source = source.replace("OnlyForTypeCheckers", "WorkflowContext")
        flags = __future__.annotations.compiler_flag if request.param else 0
        exec(compile(source, "registrations.py", "exec", flags), vars(module))
        return module.make()

    return make


@pytest.mark.parametrize("body", REGISTRATIONS.values(), ids=REGISTRATIONS)
def test_every_registration_finds_local_classes(make, body):
    executor, ask, reply = make(body)
    protocol = executor.describe_protocol()
    assert (protocol.accepts, protocol.sends, protocol.yields) == ((ask,), (reply,), (reply,))


@pytest.mark.parametrize(
    "connect",
    [
        "builder.add_edge(source, target, passes)",
        "builder.add_fan_out_edge(source, [target], choose)",
        "builder.add_switch(source, lambda switch: switch.add_case(passes, target))",
    ],
)
async def test_a_condition_takes_its_type_from_a_local_class(make, connect):
    workflow, ask, reply = make(f"""
        def passes(message: Ask) -> bool: return True
        def choose(message: Ask, count: int) -> list[int]: return [0]
        source, target = bind_as_executor(lambda m: m, "source"), bind_as_executor(lambda m: m, "target")
        builder = WorkflowBuilder(source).with_output_from(target)
        made = {connect}.build()
    """)
    async with await InProcessExecution.run(workflow, reply()) as run:
        await run.resume(ask())
        assert [type(output) for output in outputs(run.outgoing_events)] == [ask]


def test_a_factory_takes_its_id_from_a_local_class(make):
    binding, _, _ = make("""
        class Local(Executor): pass
        def factory(id: str) -> Local: ...
        made = bind_executor(factory)
    """)
    assert binding.id == "Local"


def test_a_name_that_cannot_be_found_is_reported(make):
    executor, _, _ = make("""
        def answer(message: "Missing"): ...
        made = FunctionExecutor("made", answer)
    """)
    with pytest.raises(ProtocolError, match=r"Missing.*cannot be resolved"):
        executor.describe_protocol()


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs the type statement")
async def test_an_alias_may_name_itself(make):
    (first, second), _, _ = make("""
        type Tree = list[Tree | None] | int
        async def grow(message: Tree) -> Tree: return [message]
        made = FunctionExecutor("first", grow), FunctionExecutor("second", grow)
    """)
    assert first.can_handle(list[list[int]])
    async with await InProcessExecution.run(line(first, second, mapping("last")).build(), [[1], 2]) as run:
        assert outputs(run.outgoing_events) == [[[[[1], 2]]]]
    with pytest.raises(TypeError, match="accepts list"):
        await InProcessExecution.run(WorkflowBuilder(first).build(), [["text"]])
