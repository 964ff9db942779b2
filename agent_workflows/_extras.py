"""A clear error for an optional dependency that is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager

from agent_workflows._errors import ConfigurationError


class MissingExtraError(ConfigurationError, ImportError):
    """A feature needs an extra that is not installed."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an extra's packages."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"The package {error.name!r} is missing. Install agent-workflows-anyio with its {extra!r} extra: "
            f'pip install ".[{extra}]" in a checkout.'
        ) from error
