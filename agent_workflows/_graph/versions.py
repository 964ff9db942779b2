"""How a workflow says which version it is, and how older sessions reach it."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from agent_workflows._errors import WorkflowValidationError
from agent_workflows._graph.annotations import is_async
from agent_workflows._graph.ids import check_id

_MAX_VERSION = 2**31 - 1


class Migration(NamedTuple):
    """From one version to the next. An id inside a sub-workflow is written `child/id`."""

    renamed: dict[str, str]
    removed: tuple[str, ...]
    edit: Callable[[Any], object] | None


def check_version(version: object) -> int:
    if type(version) is not int or not 1 <= version <= _MAX_VERSION:
        raise WorkflowValidationError(f"A version must be a whole number from 1 to {_MAX_VERSION:,}, not {version!r}.")
    return version


def checked_migration(
    renamed: Mapping[str, str] | None, removed: Iterable[str], edit: Callable[[Any], object] | None
) -> Migration:
    if not isinstance(renamed, Mapping | None):
        raise WorkflowValidationError(f"renamed maps old ids to new ones, and {renamed!r} is not a mapping.")
    names = {check_id(old, "A renamed id"): check_id(new, "A new id") for old, new in (renamed or {}).items()}
    gone = tuple(check_id(id, "A removed id") for id in ([removed] if isinstance(removed, str) else removed))
    if len(set(names.values())) < len(names):
        raise WorkflowValidationError(f"renamed gives two executors one id, which would mix their state: {names}.")
    if both := names.keys() & set(gone):
        raise WorkflowValidationError(f"Executor {min(both)!r} cannot be both renamed and removed.")
    if edit is not None and (not callable(edit) or is_async(edit)):
        raise WorkflowValidationError(f"edit must be a plain function of a SessionDraft, not {edit!r}.")
    return Migration(names, gone, edit)
