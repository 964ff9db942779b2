"""What a run tells its reader. Durable environments store these by their attributes."""

from collections.abc import Iterable
from typing import Any, ClassVar, Literal, TypeVar

import attrs

from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._graph.message_types import TypeSpec, is_of_type
from agent_workflows._graph.requests import ExternalRequest

T = TypeVar("T")


class WorkflowEvent:
    """The base of all events. Subclass it for your own, and set any attributes."""

    data: Any = None
    sequence_number: int | None = None
    """The event's place in a durable session, from 1. None in process."""
    item_path: tuple[int, ...] = ()
    """For an event from inside a map, its item's index in each enclosing map, outermost first."""

    # Whether the event must not be shown for an attempt that may yet be repeated.
    _once: ClassVar[bool] = False
    # Set on the last event of a superstep that asked for a halt.
    _ends_watch = False

    def __init__(self, data: Any = None) -> None:
        self.data = data

    def _split_text(self) -> tuple[object, str] | None:
        """For a piece of streamed text: something that is equal for pieces that differ only in text, and the text."""
        return None

    def _with_text(self, text: str) -> "WorkflowEvent":
        """Another such piece."""
        raise NotImplementedError

    def __repr__(self) -> str:
        shown = (f"{name}={value!r}" for name, value in vars(self).items() if value is not None and name[0] != "_")
        return f"{type(self).__name__}({', '.join(shown)})"


class WorkflowStartedEvent(WorkflowEvent):
    """The run starts working: on its input, or after a pause, a halt or a restore."""

    def __init__(self, message: Any = None) -> None:
        self.data = message


class WorkflowWarningEvent(WorkflowEvent):
    """A warning from a handler. `data` is the text."""

    def __init__(self, message: str) -> None:
        self.data = message


class SubworkflowWarningEvent(WorkflowWarningEvent):
    """A warning from inside a sub-workflow."""

    def __init__(self, message: str, sub_workflow_id: str) -> None:
        self.data = message
        self.sub_workflow_id = sub_workflow_id


class WorkflowErrorEvent(WorkflowEvent):
    """The superstep failed and the run has ended. Several failures come as one exception group."""

    def __init__(self, exception: BaseException | None) -> None:
        self.data = exception

    @property
    def exception(self) -> BaseException | None:
        """The original exception."""
        return self.data if isinstance(self.data, BaseException) else None


class SubworkflowErrorEvent(WorkflowErrorEvent):
    """The failure was inside a sub-workflow."""

    def __init__(self, subworkflow_id: str, exception: BaseException | None) -> None:
        self.data = exception
        self.subworkflow_id = subworkflow_id


class ExecutorEvent(WorkflowEvent):
    """The base of events about one executor."""

    subworkflow_path: tuple[str, ...] = ()
    """The ids of the sub-workflows that the executor is inside, outermost first."""

    def __init__(self, executor_id: str, data: Any = None) -> None:
        self.executor_id = executor_id
        self.data = data


class ExecutorInvokedEvent(ExecutorEvent):
    """A handler is about to run. `data` is the message."""


class ExecutorCompletedEvent(ExecutorEvent):
    """A handler returned. `data` is its result."""


class ExecutorFailedEvent(ExecutorEvent):
    """A handler or hook raised and will not be retried. `data` is the exception."""

    handled: bool = False
    """Whether a failure edge, or a map that returns its failures, takes it, so that the run goes on."""


class DeliveryRetriedEvent(ExecutorEvent):
    """The executor starts again, and the events of its last attempt are void.

    With an exception in `data`, one handler is retried: its events since `ExecutorInvokedEvent` are void.
    With None, the whole delivery is: all that the executor emitted in this superstep is void, outputs excepted.
    """

    def __init__(self, executor_id: str, attempt: int, data: BaseException | None = None) -> None:
        super().__init__(executor_id, data)
        self.attempt = attempt


@attrs.frozen
class OutputTag:
    """A label on the outputs of an executor."""

    INTERMEDIATE: ClassVar["OutputTag"]

    value: str

    def __str__(self) -> str:
        return self.value


OutputTag.INTERMEDIATE = OutputTag("intermediate")


class WorkflowOutputEvent(WorkflowEvent):
    """An output executor yielded `data`."""

    subworkflow_path: tuple[str, ...] = ()
    """For an agent's response or update, the ids of the sub-workflows that the agent is inside, outermost first."""

    _once: ClassVar[bool] = True

    def __init__(self, data: Any, executor_id: str, tags: OutputTag | Iterable[OutputTag] | None = None) -> None:
        self.data = data
        self.executor_id = executor_id
        self.tags = frozenset([tags] if isinstance(tags, OutputTag) else tags or ())

    def has_tag(self, tag: OutputTag) -> bool:
        """Whether the output carries `tag`."""
        return tag in self.tags

    def is_intermediate(self) -> bool:
        """Whether the output carries `OutputTag.INTERMEDIATE`."""
        return OutputTag.INTERMEDIATE in self.tags

    def is_(self, type: TypeSpec) -> bool:
        """Whether `data` is of the type, by the rules of routing."""
        return is_of_type(self.data, type)

    def as_(self, type: type[T]) -> T | None:
        """`data` if it is of the type, else None."""
        return self.data if self.is_(type) else None

    is_type = is_
    as_type = as_


class RequestInfoEvent(WorkflowEvent):
    """The run needs an answer from outside."""

    _once: ClassVar[bool] = True

    def __init__(self, request: ExternalRequest) -> None:
        self.data = request

    @property
    def request(self) -> ExternalRequest:
        """The request to answer."""
        request: ExternalRequest = self.data
        return request


ClosingReason = Literal["timed_out", "withdrawn"]


class RequestClosedEvent(WorkflowEvent):
    """A request can no longer be answered."""

    def __init__(self, request: ExternalRequest, reason: ClosingReason) -> None:
        self.data = request
        self.reason = reason

    @property
    def request(self) -> ExternalRequest:
        """The request that was closed."""
        request: ExternalRequest = self.data
        return request


@attrs.define
class SuperStepStartInfo:
    """Where a superstep's messages came from. A sub-workflow counts as one executor."""

    sending_executors: frozenset[str] = frozenset()
    has_external_messages: bool = False


@attrs.define
class SuperStepCompletionInfo:
    """What a superstep did and what it left. A sub-workflow counts as one executor."""

    activated_executors: frozenset[str] = frozenset()
    instantiated_executors: frozenset[str] = frozenset()
    has_pending_messages: bool = False
    has_pending_requests: bool = False
    state_updated: bool = False
    checkpoint: CheckpointInfo | None = None


class SuperStepEvent(WorkflowEvent):
    """The base of events about one superstep. Steps are numbered from 0."""

    def __init__(self, step_number: int, data: Any = None) -> None:
        self.step_number = step_number
        self.data = data


class SuperStepStartedEvent(SuperStepEvent):
    """A superstep begins."""

    @property
    def start_info(self) -> SuperStepStartInfo:
        """Where its messages came from."""
        info: SuperStepStartInfo = self.data
        return info


class SuperStepCompletedEvent(SuperStepEvent):
    """A superstep has taken effect, and its checkpoint, if any, is stored."""

    @property
    def completion_info(self) -> SuperStepCompletionInfo:
        """What it did and what it left."""
        info: SuperStepCompletionInfo = self.data
        return info
