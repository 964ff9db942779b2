"""Shows a run's events as they happen."""

import contextlib
import sys
from collections.abc import Collection, Iterator
from typing import Any

from rich.live import Live
from rich.spinner import Spinner

from agent_workflows import (
    DeliveryRetriedEvent,
    ExecutorCompletedEvent,
    ExecutorEvent,
    ExecutorFailedEvent,
    ExecutorInvokedEvent,
    RequestClosedEvent,
    SuperStepStartedEvent,
    WorkflowEvent,
    WorkflowOutputEvent,
    WorkflowWarningEvent,
)
from agent_workflows._cli import terminal
from agent_workflows._json_values import JsonValueError, to_json
from agent_workflows._voided_work import emitter_of
from agent_workflows.agents import AgentResponse, AgentResponseUpdateEvent, ChatMessage


class Progress:
    def __init__(self, ports: Collection[str], *, quiet: bool, as_json: bool) -> None:
        self.outputs: list[dict[str, Any]] = []
        self.has_news = False
        self._ports = ports
        self._quiet = quiet
        self._as_json = as_json
        self._step = ""
        # What each working executor has streamed so far, of which the end is shown.
        self._working: dict[str, str] = {}
        self._spinner = Spinner("line")

    @contextlib.contextmanager
    def live(self) -> Iterator[None]:
        if self._quiet or not terminal.stderr.is_terminal:
            yield
            return
        with Live(self, console=terminal.stderr, transient=True, redirect_stdout=sys.stdout.isatty()):
            yield

    def __rich__(self) -> Spinner:
        """Called from Rich's own thread."""
        working = [f"{name}: {text}" if text else name for name, text in self._working.copy().items()]
        text = terminal.styled(", ".join(working))
        text.truncate(terminal.stderr.width - 3)
        self._spinner.update(text=text)
        return self._spinner

    def show(self, event: WorkflowEvent) -> None:
        if isinstance(event, SuperStepStartedEvent):
            self._step, self.has_news = f"step {event.step_number}", True
        elif isinstance(event, AgentResponseUpdateEvent):
            if (name := emitter_of(event).name("/")) in self._working:
                self._working[name] = (self._working[name] + event.update.text)[-50:]
        elif isinstance(event, WorkflowOutputEvent):
            self._output(event)
        elif isinstance(event, RequestClosedEvent):
            self._line(event.request.port_info.port_id, event.reason.replace("_", " "), "yellow")
        elif isinstance(event, WorkflowWarningEvent):
            terminal.say(f"Warning: {event.data}", "yellow")
        elif isinstance(event, ExecutorEvent) and (event.subworkflow_path or event.executor_id not in self._ports):
            self._executor(event)

    def _executor(self, event: ExecutorEvent) -> None:
        name, self.has_news = emitter_of(event).name("/"), True
        if isinstance(event, ExecutorInvokedEvent):
            self._working[name] = ""
        elif isinstance(event, DeliveryRetriedEvent):
            self._line(name, f"starts again (attempt {event.attempt})", "yellow")
        elif isinstance(event, ExecutorCompletedEvent):
            self._working.pop(name, None)
            self._line(name, "done", "green")
        elif isinstance(event, ExecutorFailedEvent):
            self._working.pop(name, None)
            self._line(name, *(("failed, and that is handled", "yellow") if event.handled else ("failed", "red")))

    def _line(self, name: str, what: str, style: str) -> None:
        if not self._quiet:
            terminal.line((f"  {self._step:<7} ", "dim"), name, " ", (what, style), to=terminal.stderr)

    def _output(self, event: WorkflowOutputEvent) -> None:
        try:
            data = to_json(event.data)
        except JsonValueError:
            data = repr(event.data)
        if self._as_json:
            self.outputs.append({"executor_id": event.executor_id, "tags": sorted(map(str, event.tags)), "data": data})
            return
        said = event.data.messages if isinstance(event.data, AgentResponse) else event.data
        if isinstance(said, list | tuple) and said and all(isinstance(each, ChatMessage) for each in said):
            data = "\n".join(f"{each.author_name or each.role.value}: {each.text}" for each in said if each.text)
        # On a shared screen, only the console that draws the spinner can print around it.
        to = terminal.stderr if sys.stdout.isatty() and sys.stderr.isatty() else terminal.stdout
        if isinstance(data, str):
            terminal.paragraph(data, to=to)
        else:
            terminal.line(terminal.compact(data), to=to)
