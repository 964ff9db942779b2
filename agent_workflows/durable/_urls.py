"""Reads a durable environment's URL. No error repeats the URL, which may hold a password."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any
from urllib.parse import unquote, urlsplit

from agent_workflows._errors import ConfigurationError
from agent_workflows._graph.workflow import Workflow
from agent_workflows._times import Clock
from agent_workflows.durable._environment import DurableExecutionEnvironment
from agent_workflows.durable._leases import PostgresExecutionEnvironment, SqliteExecutionEnvironment

_FORMS = (
    "memory:, sqlite:///runs.db, postgresql://host/database or temporal://host:7233/namespace?store=<PostgreSQL URL>"
)


def _boolean(text: str) -> bool:
    return {"true": True, "1": True, "false": False, "0": False}[text.lower()]


_Readers = dict[str, Callable[[str], Any]]
_DURABLE: _Readers = {"lease": float, "max_crashes": int, "max_concurrent_sessions": int}
_SQLITE: _Readers = {**_DURABLE, "lock_timeout": float}
_TEMPORAL: _Readers = {**_DURABLE, "store": str, "task_queue": str, "tls": _boolean, "api_key": str}


def open_durable_environment(
    url: str,
    workflows: Iterable[Callable[[], Workflow]] = (),
    *,
    worker: bool = True,
    services: Mapping[Any, object] | None = None,
    clock: Clock | None = None,
) -> DurableExecutionEnvironment:
    """`open_environment` for a URL that must be a durable one's. Raises `ConfigurationError` for any other.

    `sqlite:///runs.db` is a relative path and `sqlite:////var/runs.db` an absolute one. `postgresql://host/database`
    needs the `postgres` extra, and `temporal://host:7233/namespace?store=<PostgreSQL URL>` the `temporal` extra.
    The other options of each class are query parameters.
    """
    given: dict[str, Any] = {"workflows": workflows, "worker": worker, "services": services, "clock": clock}
    if url in ("memory:", "memory://"):
        raise ConfigurationError("memory: is not durable. For one that needs no file, use sqlite:///:memory:.")
    if isinstance(url, str) and url.startswith(("postgresql://", "postgres://")):
        # libpq ends a password at the first @, whatever it holds.
        user, at, rest = url.partition("@") if "@" in url.split("/", 3)[2] else ("", "", url)
        base, _, query = rest.partition("?")
        ours = [part for part in query.split("&") if part.partition("=")[0] in _DURABLE]
        others = "&".join(part for part in query.split("&") if part not in ours)
        options = _options("&".join(ours), _DURABLE)
        return PostgresExecutionEnvironment(f"{user}{at}{base}{'?' * bool(others)}{others}", **given, **options)
    if isinstance(url, str) and url.startswith("sqlite:///"):
        path, _, query = url.removeprefix("sqlite:///").partition("?")
        if not path:
            raise ConfigurationError("The SQLite URL names no file. Write sqlite:///runs.db or sqlite:///:memory:.")
        return SqliteExecutionEnvironment(unquote(path), **given, **_options(query, _SQLITE))
    if isinstance(url, str) and url.startswith("temporal://"):
        from agent_workflows.durable.temporal import TemporalExecutionEnvironment

        base, _, query = url.partition("?")
        address, namespace = _server(base)
        options = _options(query, _TEMPORAL)
        if not options.get("store"):
            raise ConfigurationError("The Temporal URL needs ?store=<PostgreSQL URL>, for checkpoints and events.")
        return TemporalExecutionEnvironment(address, namespace=namespace, **given, **options)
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
