"""Maps .NET's exceptions, by kind and reason, to ours."""

import re

import attrs

import agent_workflows

# A reason, our class, and what our message must say. Each group of the reason must be in the message too.
_REASONS = [
    (r"not reachable from the start: (.*)", "WorkflowValidationError", "not reachable"),
    (r"id (.*) already belongs to .*", "WorkflowValidationError", "already belongs"),
    (r"placeholder never bound: (.*)", "WorkflowValidationError", "never bound"),
    (r"no (targets|sources) given", "WorkflowValidationError", ""),
    (r"(.*) occurs twice in the chain", "WorkflowValidationError", "twice in the chain"),
    (r"edge exists already", "WorkflowValidationError", "exists already"),
    (r"second handler for (.*)", "ProtocolError", "second"),
    (r"(.*) did not declare that it sends (.*)", "ProtocolError", "@sends_message"),
    (r"yield of undeclared type (.*)", "ProtocolError", "@yields_output"),
    (r"index out of range", "IndexError", "selector"),
    (r"input is not among (.*)", "InputTypeError", "accepts"),
    (r"(?:run|environment) has no checkpoint manager", "CheckpointingDisabledError", ""),
    (r"checkpoint does not match this workflow", "CheckpointMismatchError", ""),
    (r"no such checkpoint in this session", "CheckpointNotFoundError", ""),
    (r"workflow is owned by another run", "WorkflowOwnershipError", "owned by another run"),
    (r"not safe for concurrent runs: (.*)", "WorkflowOwnershipError", "not safe for concurrent runs"),
    (r"shared executors could not be reset", "WorkflowOwnershipError", "could not be reset"),
    (r"no pending request has that id", "UnknownRequestError", ""),
    (r"workflow does not accept a message list and a turn token", "ProtocolError", "TurnToken"),
    (r"request has another answer", "RequestAlreadyAnsweredError", ""),
    (r"value is not of the response type of the port", "InvalidResponseError", ""),
    (r"state key (.*) is not an? (.*)", "StateTypeError", ""),
    (r"more than one writer for key (.*) in a step", "StateConflictError", ""),
    (r"run has ended|run is disposed", "RunEndedError", ""),
]

# For a reason that is not above.
_KINDS = {
    "OperationCanceledException": "CancelledError",
    "TaskCanceledException": "CancelledError",
    "ObjectDisposedException": "RunEndedError",
    "KeyNotFoundException": "CheckpointNotFoundError",
    "InvalidDataException": "CheckpointError",
    "ArgumentOutOfRangeException": "IndexError",
    "ArgumentException": "WorkflowError",
    "InvalidOperationException": "WorkflowError",
    "DivideByZeroException": "ZeroDivisionError",
    "InvalidCastException": "TypeError",
}


@attrs.define(eq=False)
class Raised:
    """Equal to an exception of the named class whose message matches every pattern."""

    name: str
    patterns: tuple = ()

    def __eq__(self, error):
        if isinstance(error, agent_workflows.RemoteError):
            name, message = error.type_name.rpartition(".")[2], error.message
            kind = getattr(agent_workflows, name, None) or type(name, (), {})
        else:
            kind, message = type(error), str(error)
        names = [each.__name__ for each in kind.__mro__]
        return self.name in names and all(re.search(each, message) for each in self.patterns)


@attrs.define(eq=False)
class RaisedTogether:
    """Equal to a group of exactly these exceptions, in any order."""

    members: list

    def __eq__(self, group):
        left = list(getattr(group, "exceptions", ()))
        for member in self.members:
            if member not in left:
                return False
            left.remove(member)
        return not left


def translate(error):
    kind, reason = error["kind"], error.get("reason", "")
    if "cause" in error:  # .NET wraps what a handler raises
        return translate(error["cause"])
    if kind == "ScenarioError":
        return Raised(kind, (rf"\A{re.escape(reason)}\Z",))
    for pattern, name, phrase in _REASONS:
        if found := re.fullmatch(pattern, reason):
            words = [word for group in found.groups() for word in group.split(", ")]
            return Raised(name, (re.escape(phrase), *(rf"(?<!\w){re.escape(word)}(?!\w)" for word in words)))
    return Raised(_KINDS.get(kind, kind))
