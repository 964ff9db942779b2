"""Reads a PostgreSQL URL or keyword string. No error repeats it, since it may hold a password."""

import re
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from agent_workflows._errors import CheckpointStoreError

# SQLAlchemy puts its driver into the scheme, as in postgresql+asyncpg://.
_SCHEME = re.compile(r"\Apostgres(ql)?(\+\w+)?://", re.IGNORECASE)
# An unescaped @ or / makes libpq take part of a password for the host or database, which errors then quote.
_MISREAD = re.compile(r"postgresql://([^/@]*@[^/?]*@|[^/]*/[^?]*@)")
_MISTAKES = {
    r"\Z": "It is empty",
    r"[\"'`]": "It starts with a quotation mark",
    r"[A-Z][A-Z_]*=": "It starts with the name of a variable",
    r"psql\s": "It is a whole psql command",
    r"(?i)jdbc:": "It is a JDBC URL",
    r"(?i)([^;]*;)*\s*(host|server|data source)\s*=[^;\s]*;": "It is a .NET connection string",
    r"(?!postgresql://)[\w+.-]+://": "Its scheme is not postgresql://",
    r"(?!postgresql://)[^=]*\Z": "It does not start with postgresql://",
}


def connection_settings(url: str) -> dict[str, Any]:
    """Return libpq's keywords. Raises `CheckpointStoreError`, which names the mistake."""
    url = _SCHEME.sub("postgresql://", url.strip() if isinstance(url, str) else "")
    problem = next((text for pattern, text in _MISTAKES.items() if re.match(pattern, url)), None)
    if problem is None and "\0" not in url and not _MISREAD.match(url):
        with suppress(psycopg.Error, UnicodeError):  # These quote the URL, so they must not be chained either.
            settings = conninfo_to_dict(url)
            if re.fullmatch(r"[0-9,\s]*", str(settings.get("port", ""))):
                return settings
            problem = "Its port is not a number"
        problem = problem or _unknown_parameter(url)
    if problem is None and url.startswith("postgresql://"):
        problem = "Its parts cannot be told apart, so percent-encode any @, /, %, & or space inside one"
    raise CheckpointStoreError(
        f"The PostgreSQL URL is not valid. {problem or 'It has an unknown keyword, or a value that needs quotes'}. "
        "Write it as postgresql://user@host:5432/database. It is not shown, since it may hold a password."
    )


def _unknown_parameter(url: str) -> str | None:
    query = url.partition("?")[2]
    if not url.startswith("postgresql://") or "@" in query:  # The "query" may be the rest of a password.
        return None
    known = {option.keyword.decode() for option in psycopg.pq.Conninfo.parse(b"")}
    for parameter in query.partition("password=")[0].split("&"):
        name, has_value, _ = parameter.partition("=")
        if has_value and name not in known and parameter != "ssl=true":
            return f"libpq has no parameter {name!r}, so leave it out"
    return None
