"""From Python 3.14, an annotation may name what is imported only for a type checker."""

import sys
from typing import TYPE_CHECKING

import pytest

from agent_workflows import Executor, WorkflowContext, bind_as_executor
from tests.engine.parts import line, outputs_of

if TYPE_CHECKING:
    from collections.abc import Mapping  # noqa: TC004

pytestmark = pytest.mark.skipif(sys.version_info < (3, 14), reason="Annotations are lazy from Python 3.14.")


async def test_a_handlers_other_parameters_are_not_evaluated(deploy):
    async def shout(text: str, context: WorkflowContext, *, styles: Mapping[str, str] | None = None) -> str:
        return text.upper()

    assert await outputs_of(deploy, lambda: line(bind_as_executor(shout, "shout")).build(), "hello") == ["HELLO"]


async def test_an_executors_other_methods_are_not_evaluated(deploy):
    class Shout(Executor[str, str]):
        async def handle(self, message: str, context: WorkflowContext) -> str:
            return message.upper()

        def styles(self) -> Mapping[str, str]:
            return {}

    assert await outputs_of(deploy, lambda: line(Shout("shout")).build(), "hello") == ["HELLO"]
