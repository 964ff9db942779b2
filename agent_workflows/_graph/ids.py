"""The rule that every id, name and key follows."""

from agent_workflows._errors import ConfigurationError

MAX_ID_LENGTH = 1024
MAX_ATTRIBUTES = 100


def check_id(value: object, what: str) -> str:
    """Return `value` as a plain string, or raise `ConfigurationError`."""
    if not isinstance(value, str) or not value:
        raise ConfigurationError(f"{what} must be a non-empty string, not {value!r}.")
    if len(value) > MAX_ID_LENGTH:
        raise ConfigurationError(f"{what} may have {MAX_ID_LENGTH} characters at most; this one has {len(value)}.")
    return value if type(value) is str else str.__str__(value)


def check_attribute(name: str, value: object) -> str | float | bool | None:
    """Return `value` as a plain string, number, bool or None, or raise `ConfigurationError`."""
    if isinstance(value, str):
        return check_id(value, f"Attribute {name!r}") if value else ""
    if value is None or type(value) is bool:
        return value
    if isinstance(value, int | float) and -(2**63) < value < 2**63:
        return int(value) if isinstance(value, int) else float(value)
    raise ConfigurationError(
        f"Attribute {name!r} must be text, a bool, None, or a number that fits 64 bits, not {value!r:.100}."
    )


def check_attribute_count(count: int) -> None:
    if count > MAX_ATTRIBUTES:
        raise ConfigurationError(
            f"A session may have {MAX_ATTRIBUTES} attributes, and this would give it {count}. Keep the rest in state."
        )
