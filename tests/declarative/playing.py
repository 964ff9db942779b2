"""Builds a workflow from a few actions, and plays it through."""

import io
import itertools
import re
import textwrap
from pathlib import Path

from agent_workflows import CheckpointManager, InProcessExecution, RequestInfoEvent, WorkflowErrorEvent
from agent_workflows.agents import AgentResponseEvent
from agent_workflows.declarative import (
    DeclarativeActionError,
    DeclarativeActionInvokedEvent,
    DeclarativeWorkflowBuilder,
    DeclarativeWorkflowOptions,
    MessageActivityEvent,
)

SAMPLES = Path(__file__).parents[2] / "samples" / "declarative"
HEAD = "kind: Workflow\ntrigger:\n  kind: OnConversationStart\n  id: flow\n  actions:\n"


def document(actions):
    """`- SetVariable name` stands for an action's kind and id, and `- say text` for a whole SendActivity."""
    numbers = itertools.count(1)
    text = textwrap.indent(textwrap.dedent(actions).strip("\n"), "    ")
    text = re.sub(r"(?m)^( *)- say (.*)$", r"\1- SendActivity\n\1  activity: \2", text)
    return HEAD + re.sub(
        r"(?m)^( *)- ([A-Z]\w+)(?: (\w+))?$",
        lambda found: f"{found[1]}- kind: {found[2]}\n{found[1]}  id: {found[3] or f'a{next(numbers)}'}",
        f"{text}\n",
    )


def build(actions, provider=None, **options):
    options = DeclarativeWorkflowOptions(provider, **options)
    return DeclarativeWorkflowBuilder.build(str, io.StringIO(document(actions)), options)


class Played:
    def __init__(self, events):
        self.events = events

    def of(self, kind):
        return [each for each in self.events if isinstance(each, kind)]

    @property
    def said(self):
        assert not self.of(WorkflowErrorEvent), self.of(WorkflowErrorEvent)
        return [each.message for each in self.of(MessageActivityEvent)]

    @property
    def asked(self):
        return [each.request.data for each in self.of(RequestInfoEvent)]

    @property
    def prompts(self):
        return [each.prompt for each in self.asked]

    @property
    def responses(self):
        return [each.response.text for each in self.of(AgentResponseEvent)]

    @property
    def invoked(self):
        return [each.action_id for each in self.of(DeclarativeActionInvokedEvent)]

    @property
    def error(self):
        (event,) = self.of(WorkflowErrorEvent)
        assert isinstance(event.exception, DeclarativeActionError)
        return event.exception


async def follow(run, answers=()):
    """An answer may be a function of the request's data. When the answers run out, the run is left paused."""
    events, answers = [], list(answers)
    while True:
        events += [each async for each in run.watch_stream(block_on_pending_request=False)]
        if not (answers and run.pending_requests):
            assert not answers or isinstance(events[-1], WorkflowErrorEvent), f"Never asked for {answers}"
            return Played(events)
        (request,), answer = run.pending_requests, answers.pop(0)
        await run.send_response(request.create_response(answer(request.data) if callable(answer) else answer))


async def play(workflow, *answers, input="hello", environment=None):
    workflow = build(workflow) if isinstance(workflow, str) else workflow
    environment = environment or InProcessExecution.lockstep.with_checkpointing(CheckpointManager.create_in_memory())
    async with await environment.run_streaming(workflow, input) as run:
        return await follow(run, answers)


def contents(request):
    return [content for message in request.agent_response.messages for content in message.contents]
