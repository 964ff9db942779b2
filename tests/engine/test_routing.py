from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NewType, Protocol, TypeVar, Union

import attrs
import pytest
from typing_extensions import TypeAliasType

from agent_workflows import (
    Executor,
    InProcessExecution,
    InputTypeError,
    ProtocolError,
    WorkflowBuilder,
    WorkflowWarning,
)
from tests.engine.parts import line, mapping, outputs, outputs_of


@attrs.frozen
class Animal:
    pass


@attrs.frozen
class Dog(Animal):
    pass


@attrs.frozen
class Puppy(Dog):
    pass


T = TypeVar("T")
Text = TypeVar("Text", str, bytes)
UserId = NewType("UserId", int)
Number = TypeAliasType("Number", int | float)
Batch = TypeAliasType("Batch", list[T], type_params=(T,))


class Router(Executor):
    """Yields the place of the annotation whose handler got the message."""

    def __init__(self, annotations):
        super().__init__("router")
        self._annotations = annotations

    def configure_protocol(self, protocol_builder):
        for place, annotation in enumerate(self._annotations):

            async def handler(message, context, place=place):
                return place

            protocol_builder.route_builder.add_handler(annotation, handler)
        return protocol_builder


@pytest.mark.parametrize(
    ("annotations", "message", "place"),
    [
        ([object, Animal, Dog], Puppy(), 2),
        ([Dog, Animal, object], Animal(), 1),
        ([Dog, Any], "text", 1),
        ([int, bool], True, 1),
        ([int, float, object], True, 2),
        ([object, float], 1, 1),
        ([float, int], 1, 1),
        ([bytes, int | str], "text", 1),
        ([bytes, Union[int, str]], 1, 1),  # noqa: UP007
        ([list[int], list[str]], ["a"], 1),
        ([list[int], list[str], list], [1, "a"], 2),
        ([list[str], list[int]], [], 0),
        ([list[Animal], list[Dog]], [Puppy(), Dog()], 1),
        ([list[Dog], list[Animal]], [Dog(), Animal()], 1),
        ([list[int], object], [True], 1),
        ([Sequence[str], Sequence[int]], (1, 2), 1),
        ([Sequence[str], object], "text", 1),
        ([list[list[str]], list[list[int]]], [[1]], 1),
        ([tuple[int, int], tuple[int, str]], (1, "a"), 1),
        ([Mapping[str, str], dict[str, int]], {"a": 1}, 1),
        ([str, Literal["stop"]], "stop", 1),
        ([Literal["stop"], str], "go", 1),
        ([str, Annotated[int, "unit"]], 1, 1),
        ([str, UserId], 1, 1),
        ([str, Number], 1.5, 1),
        ([Batch[int], Batch[str]], ["a"], 1),
        ([Text, object], 1, 1),
    ],
)
async def test_the_most_specific_handler_gets_the_message(annotations, message, place):
    run = await InProcessExecution.run(line(Router(annotations)).build(), message)
    assert outputs(run.outgoing_events) == [place]


async def test_routing_is_by_the_class_that_a_message_has_at_run_time(deploy):
    def build():
        return line(mapping("first", accepts=Animal), Router([Animal, Dog])).with_types(Puppy).build()

    assert await outputs_of(deploy, build, Puppy()) == [1]


@pytest.mark.parametrize("wrong", [True, "text", ["text"], None])
async def test_input_of_the_wrong_type_is_refused_and_the_accepted_types_are_named(deploy, wrong):
    def build():
        return line(Router([int, list[int]])).build()

    workflow = build()
    async with deploy(build) as environment:
        for start in (environment.run, environment.run_streaming):
            with pytest.raises(InputTypeError, match=r"accepts int, list\[int\]"):
                await start(workflow, wrong)
        async with await environment.run(workflow, 1) as run:
            assert outputs(run.outgoing_events) == [0]


class Unchecked(Protocol):
    def method(self): ...


@pytest.mark.parametrize(
    ("annotations", "complaint"),
    [([int, int | str], "second handler for int"), ([], "has no handler"), ([Unchecked], "cannot be checked")],
)
async def test_ill_formed_handlers_warn_at_build_and_raise_at_run(annotations, complaint):
    router = Router(annotations)
    with pytest.warns(WorkflowWarning, match=complaint):
        workflow = WorkflowBuilder(router).add_edge(router, mapping("next")).build()
    with pytest.raises(ProtocolError, match=complaint):
        await InProcessExecution.run(workflow, 1)


def test_can_handle_asks_whether_every_message_of_a_type_has_a_handler():
    router = Router([Animal, list[float]])
    assert [router.can_handle(each) for each in (Dog, list[int], Dog | str, list)] == [True, True, False, False]
