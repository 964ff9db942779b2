"""Values as the text of a span's attribute. Never raises: tracing must not fail a run."""

import dataclasses
import datetime
import enum
import json
from collections import deque
from collections.abc import Mapping, Set
from decimal import Decimal
from pathlib import PurePath
from typing import Any
from uuid import UUID

import attrs

from agent_workflows._secret import SecretString

MAX_CHARACTERS = 32_768


def full_name(kind: type) -> str:
    return kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"


def clipped(text: str) -> str:
    """Exporters need valid UTF-8, and collectors refuse large spans."""
    cut = text if len(text) <= MAX_CHARACTERS else text[:MAX_CHARACTERS] + "[cut]"
    return cut.encode("utf-8", "replace").decode()


def as_text(value: object) -> str:
    encoder = json.JSONEncoder(ensure_ascii=False, default=lambda each: _plain(each, outermost=each is value))
    pieces, size = [], 0
    try:
        for piece in encoder.iterencode(value):
            pieces.append(piece)
            if (size := size + len(piece)) > MAX_CHARACTERS:
                break
    except Exception:
        return f"[Unserializable: {full_name(type(value))}]"
    return clipped("".join(pieces))


def _plain(value: Any, outermost: bool) -> object:
    kind = type(value)
    if isinstance(value, SecretString | Decimal | UUID | PurePath | datetime.date | datetime.time | datetime.timedelta):
        return str(value)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set | deque):
        return list(value)
    if isinstance(value, type):
        return full_name(value)
    if attrs.has(kind):
        names = [field.name for field in attrs.fields(kind) if field.repr]
    elif dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind) if field.repr]
    elif hasattr(kind, "__pydantic_fields__"):
        names = [name for name, field in kind.__pydantic_fields__.items() if field.repr]
    elif outermost and hasattr(value, "__dict__"):
        names = list(vars(value))
    else:
        # An object inside a message may be a client or a connection, which holds its own credentials.
        return f"<{full_name(kind)}>"
    return {name: getattr(value, name) for name in names if not name.startswith("_")}
