"""Workflows: graphs of executors that run in supersteps, with checkpoints, on asyncio and trio."""

import importlib
from typing import TYPE_CHECKING

from agent_workflows._checkpoints.manager import CheckpointManager
from agent_workflows._checkpoints.store import CheckpointStore
from agent_workflows._errors import (
    CheckpointConflictError,
    CheckpointCorruptError,
    CheckpointError,
    CheckpointingDisabledError,
    CheckpointLimitError,
    CheckpointMismatchError,
    CheckpointNotFoundError,
    CheckpointSerializationError,
    CheckpointStoreError,
    CheckpointVersionError,
    ConfigurationError,
    ExecutorTimeoutError,
    InputTypeError,
    InvalidResponseError,
    MaxSuperstepsError,
    ProtocolError,
    RemoteError,
    RequestAlreadyAnsweredError,
    RequestClosedError,
    RunEndedError,
    RunStateError,
    StaleCheckpointError,
    StateConflictError,
    StateTypeError,
    UnknownRequestError,
    WorkflowError,
    WorkflowOwnershipError,
    WorkflowValidationError,
    WorkflowWarning,
)
from agent_workflows._execution.environment import ExecutionEnvironment
from agent_workflows._execution.in_process import InProcessExecution, InProcessExecutionEnvironment
from agent_workflows._execution.runs import CheckpointableRunBase, Run, StreamingRun
from agent_workflows._graph.bindings import (
    ExecutorBinding,
    ExecutorConfig,
    ExecutorInstanceBinding,
    ExecutorPlaceholder,
    RequestPortBinding,
    SubworkflowBinding,
    bind_as_executor,
    bind_executor,
)
from agent_workflows._graph.builder import SwitchBuilder, WorkflowBuilder
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._graph.context import WorkflowContext
from agent_workflows._graph.declarations import message_handler, sends_message, yields_output
from agent_workflows._graph.edges import EdgeKind
from agent_workflows._graph.events import (
    DeliveryRetriedEvent,
    ExecutorCompletedEvent,
    ExecutorEvent,
    ExecutorFailedEvent,
    ExecutorInvokedEvent,
    OutputTag,
    RequestClosedEvent,
    RequestInfoEvent,
    SubworkflowErrorEvent,
    SubworkflowWarningEvent,
    SuperStepCompletedEvent,
    SuperStepCompletionInfo,
    SuperStepEvent,
    SuperStepStartedEvent,
    SuperStepStartInfo,
    WorkflowErrorEvent,
    WorkflowEvent,
    WorkflowOutputEvent,
    WorkflowStartedEvent,
    WorkflowWarningEvent,
)
from agent_workflows._graph.executor import Executor
from agent_workflows._graph.function_executor import FunctionExecutor
from agent_workflows._graph.maps import bind_map
from agent_workflows._graph.notices import ExecutorFailure, PendingTimer, RequestTimedOut
from agent_workflows._graph.options import ExecutorOptions, RetryPolicy
from agent_workflows._graph.protocol import PortBinding, ProtocolBuilder, ProtocolDescriptor, RouteBuilder
from agent_workflows._graph.requests import ExternalRequest, ExternalResponse, RequestPort, RequestPortInfo
from agent_workflows._graph.workflow import Workflow
from agent_workflows._kernel.lifecycle import RunStatus
from agent_workflows._open_environment import open_environment
from agent_workflows._secret import SecretString

__all__ = [
    "AggregatingExecutor",
    "CheckpointChange",
    "CheckpointConflictError",
    "CheckpointCorruptError",
    "CheckpointError",
    "CheckpointInfo",
    "CheckpointLimitError",
    "CheckpointManager",
    "CheckpointMismatchError",
    "CheckpointNotFoundError",
    "CheckpointSerializationError",
    "CheckpointStore",
    "CheckpointStoreError",
    "CheckpointSummary",
    "CheckpointVersionError",
    "CheckpointView",
    "CheckpointableRunBase",
    "CheckpointingDisabledError",
    "ConfigurationError",
    "DeliveryRetriedEvent",
    "DirectEdgeInfo",
    "EdgeConnection",
    "EdgeInfo",
    "EdgeKind",
    "ExecutionEnvironment",
    "Executor",
    "ExecutorBinding",
    "ExecutorCompletedEvent",
    "ExecutorConfig",
    "ExecutorEvent",
    "ExecutorFailedEvent",
    "ExecutorFailure",
    "ExecutorInstanceBinding",
    "ExecutorInvokedEvent",
    "ExecutorOptions",
    "ExecutorPlaceholder",
    "ExecutorTimeoutError",
    "ExternalRequest",
    "ExternalResponse",
    "FailureEdgeInfo",
    "FanInEdgeInfo",
    "FanOutEdgeInfo",
    "FunctionExecutor",
    "InProcessExecution",
    "InProcessExecutionEnvironment",
    "InputTypeError",
    "InvalidResponseError",
    "MaxSuperstepsError",
    "OutputTag",
    "PendingTimer",
    "PortBinding",
    "ProtocolBuilder",
    "ProtocolDescriptor",
    "ProtocolError",
    "RemoteError",
    "RequestAlreadyAnsweredError",
    "RequestClosedError",
    "RequestClosedEvent",
    "RequestInfoEvent",
    "RequestPort",
    "RequestPortBinding",
    "RequestPortInfo",
    "RequestTimedOut",
    "RetryPolicy",
    "RouteBuilder",
    "Run",
    "RunEndedError",
    "RunStateError",
    "RunStatus",
    "SecretString",
    "SessionDraft",
    "StaleCheckpointError",
    "StateConflictError",
    "StateTypeError",
    "StatefulExecutor",
    "StatefulExecutorOptions",
    "StreamingAggregators",
    "StreamingRun",
    "SubworkflowBinding",
    "SubworkflowErrorEvent",
    "SubworkflowWarningEvent",
    "SuperStepCompletedEvent",
    "SuperStepCompletionInfo",
    "SuperStepEvent",
    "SuperStepStartInfo",
    "SuperStepStartedEvent",
    "SwitchBuilder",
    "UnknownRequestError",
    "Workflow",
    "WorkflowBuilder",
    "WorkflowContext",
    "WorkflowError",
    "WorkflowErrorEvent",
    "WorkflowEvent",
    "WorkflowOutputEvent",
    "WorkflowOwnershipError",
    "WorkflowStartedEvent",
    "WorkflowValidationError",
    "WorkflowWarning",
    "WorkflowWarningEvent",
    "bind_as_executor",
    "bind_executor",
    "bind_map",
    "message_handler",
    "open_environment",
    "sends_message",
    "yields_output",
]

if TYPE_CHECKING:
    from agent_workflows._checkpoints.changes import CheckpointChange
    from agent_workflows._checkpoints.session_scan import CheckpointSummary
    from agent_workflows._checkpoints.view import CheckpointView
    from agent_workflows._graph.edge_info import (
        DirectEdgeInfo,
        EdgeConnection,
        EdgeInfo,
        FailureEdgeInfo,
        FanInEdgeInfo,
        FanOutEdgeInfo,
    )
    from agent_workflows._graph.stateful import (
        AggregatingExecutor,
        StatefulExecutor,
        StatefulExecutorOptions,
        StreamingAggregators,
    )
    from agent_workflows._migration.draft import SessionDraft
else:
    # These are slow to import, and many programs never use them.
    _ON_FIRST_USE = {
        "AggregatingExecutor": "_graph.stateful",
        "CheckpointChange": "_checkpoints.changes",
        "CheckpointSummary": "_checkpoints.session_scan",
        "CheckpointView": "_checkpoints.view",
        "DirectEdgeInfo": "_graph.edge_info",
        "EdgeConnection": "_graph.edge_info",
        "EdgeInfo": "_graph.edge_info",
        "FailureEdgeInfo": "_graph.edge_info",
        "FanInEdgeInfo": "_graph.edge_info",
        "FanOutEdgeInfo": "_graph.edge_info",
        "SessionDraft": "_migration.draft",
        "StatefulExecutor": "_graph.stateful",
        "StatefulExecutorOptions": "_graph.stateful",
        "StreamingAggregators": "_graph.stateful",
    }

    def __dir__() -> list[str]:
        return sorted({*globals(), *_ON_FIRST_USE})

    def __getattr__(name: str) -> object:
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_ON_FIRST_USE[name]}"), name)
