"""The rule that every id, name and key follows."""

from agent_workflows._errors import ConfigurationError

MAX_ID_LENGTH = 1024


def check_id(value: object, what: str) -> str:
    """Return `value` as a plain string, or raise `ConfigurationError`."""
    if not isinstance(value, str) or not value:
        raise ConfigurationError(f"{what} must be a non-empty string, not {value!r}.")
    if len(value) > MAX_ID_LENGTH:
        raise ConfigurationError(f"{what} may have {MAX_ID_LENGTH} characters at most; this one has {len(value)}.")
    return value if type(value) is str else str.__str__(value)
