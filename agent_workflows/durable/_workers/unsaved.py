"""Notices a handler that changes an attribute which no checkpoint holds, and which another worker would not have."""

import contextlib
import types
import warnings

from agent_workflows._errors import WorkflowWarning
from agent_workflows._graph.executor import AnyExecutor, is_library_class

Marks = dict[str, tuple[object, int | None]]


def mark(executor: AnyExecutor) -> Marks:
    """Each attribute, with its length if it is a container. A change deeper than that goes unnoticed."""
    if is_library_class(type(executor)):
        return {}
    with contextlib.suppress(Exception):  # the delivery reports it
        executor._get_protocol()  # `configure_protocol` may set attributes, such as a port, and does so on every worker
    return {
        name: (value, len(value) if isinstance(value, list | dict | set) else None)
        for name, value in vars(executor).items()
    }


def warn_of_changes(executor: AnyExecutor, before: Marks) -> None:
    changed = [
        name
        for name, (value, size) in mark(executor).items()
        if name not in before or before[name][0] is not value or before[name][1] != size
    ]
    changed = [name for name in changed if name not in executor._all_saved_fields and name not in _LIBRARY_ATTRIBUTES]
    for name in sorted(set(changed) - _named_by_hooks(type(executor))) if changed else ():
        warnings.warn(
            f"Executor {executor.id!r} changed its attribute {name!r}, which it does not save, so the change is lost "
            f"when the session moves to another worker. Add it to {type(executor).__name__}.saved_fields.",
            WorkflowWarning,
            stacklevel=1,
        )


_LIBRARY_ATTRIBUTES = ("_pristine", "_Executor__protocol")


def _named_by_hooks(cls: type) -> set[str]:
    """What a hook saves or sets up cannot be known, so any attribute that it mentions, at any remove, is trusted."""
    names = ["initialize", "on_checkpointing", "on_checkpoint_restored", "on_message_delivery_starting"]
    for name in names:
        members = [vars(base)[name] for base in cls.__mro__ if name in vars(base)]
        functions = [each.fget if isinstance(each, property) else each for each in members]
        codes = [each.__code__ for each in functions if isinstance(each, types.FunctionType)]
        for code in codes:
            codes += [each for each in code.co_consts if isinstance(each, types.CodeType)]
            names += [each for each in code.co_names if each not in names]
    return set(names)
