"""Reads a durable environment's URL. No error repeats the URL, which may hold a password."""

from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import unquote, urlsplit

from agent_workflows._errors import ConfigurationError
from agent_workflows.durable._catalog import Factory
from agent_workflows.durable._environment import DurableExecutionEnvironment
from agent_workflows.durable._sqlite import SqliteExecutionEnvironment

_FORMS = "memory:, sqlite:///runs.db or temporal://host:7233/namespace?store=<PostgreSQL URL>"


def _boolean(text: str) -> bool:
    return {"true": True, "1": True, "false": False, "0": False}[text.lower()]


_Readers = dict[str, Callable[[str], Any]]
_DURABLE: _Readers = {"lease": float, "max_crashes": int}
_SQLITE: _Readers = {**_DURABLE, "lock_timeout": float}
_TEMPORAL: _Readers = {**_DURABLE, "store": str, "task_queue": str, "tls": _boolean, "api_key": str}


def from_url(url: str, workflows: Iterable[Factory], worker: bool) -> DurableExecutionEnvironment:
    if isinstance(url, str) and url.startswith("sqlite:///"):
        path, _, query = url.removeprefix("sqlite:///").partition("?")
        if not path:
            raise ConfigurationError("The SQLite URL names no file. Write sqlite:///runs.db or sqlite:///:memory:.")
        return SqliteExecutionEnvironment(unquote(path), workflows, worker=worker, **_options(query, _SQLITE))
    if isinstance(url, str) and url.startswith("temporal://"):
        from agent_workflows.durable.temporal import TemporalExecutionEnvironment

        base, _, query = url.partition("?")
        address, namespace = _server(base)
        options = _options(query, _TEMPORAL)
        if not options.get("store"):
            raise ConfigurationError("The Temporal URL needs ?store=<PostgreSQL URL>, for checkpoints and events.")
        return TemporalExecutionEnvironment(address, workflows=workflows, namespace=namespace, worker=worker, **options)
    raise ConfigurationError(f"That is not an environment's URL. Write {_FORMS}.")


def _server(base: str) -> tuple[str, str]:
    try:
        parts = urlsplit(base)
        if parts.hostname and "@" not in base:
            return parts.netloc if parts.port else f"{parts.netloc}:7233", unquote(parts.path.strip("/")) or "default"
    except ValueError:
        pass
    raise ConfigurationError("The Temporal URL must start temporal://host:port/namespace. Pass a key as api_key=.")


def _options(query: str, readers: _Readers) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for part in filter(None, query.split("&")):
        name, _, text = part.partition("=")
        if name not in readers and "?" in options.get("store", ""):
            options["store"] += f"&{part}"  # a parameter of the PostgreSQL URL
        elif name not in readers:
            raise ConfigurationError(f"The URL has an unknown parameter. It may have {', '.join(readers)}.")
        else:
            try:
                # A PostgreSQL URL that was pasted in as it is has its own escapes, which must stay.
                options[name] = readers[name](text if name == "store" and "://" in text else unquote(text))
            except (ValueError, KeyError):
                raise ConfigurationError(f"The URL's parameter {name} has a value that is not valid.") from None
    return options
