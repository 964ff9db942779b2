"""How an executor's handlers are run."""

from typing import Any, ClassVar

import attrs

from agent_workflows._errors import ConfigurationError


def _require(holds: bool, name: str, value: object, rule: str) -> None:
    if not holds:
        raise ConfigurationError(f"{name} must be {rule}, not {value!r}.")


def _as_tuple(kinds: Any) -> tuple[type[BaseException], ...]:
    return (kinds,) if isinstance(kinds, type) else tuple(kinds)


@attrs.frozen
class RetryPolicy:
    """Runs a handler again after it raises one of `retry_on`, up to `max_attempts` times in all.

    The first wait is `initial_delay` seconds; each next one is `backoff` times longer, up to `max_delay`.
    `jitter`, from 0 to 1, shortens each wait by a random share of up to that, so that sessions do not retry in step.
    Raises `ConfigurationError` for a value out of range.
    """

    max_attempts: int = 3
    initial_delay: float = attrs.field(default=0.1, kw_only=True)
    backoff: float = attrs.field(default=2.0, kw_only=True)
    max_delay: float = attrs.field(default=60.0, kw_only=True)
    jitter: float = attrs.field(default=0.0, kw_only=True)
    retry_on: tuple[type[BaseException], ...] = attrs.field(default=(Exception,), converter=_as_tuple, kw_only=True)

    def __attrs_post_init__(self) -> None:
        for name, least in (("max_attempts", 1), ("initial_delay", 0), ("backoff", 1), ("max_delay", 0)):
            value = getattr(self, name)
            _require(isinstance(value, int | float) and value >= least, name, value, f"at least {least}")
        _require(isinstance(self.jitter, int | float) and 0 <= self.jitter <= 1, "jitter", self.jitter, "from 0 to 1")
        kinds = all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in self.retry_on)
        _require(kinds, "retry_on", self.retry_on, "exception classes")


@attrs.frozen(kw_only=True)
class ExecutorOptions:
    """What becomes of a handler's result, and how a slow or failing handler is treated.

    `timeout` is in seconds, for each attempt at one message. Raises `ConfigurationError` for a value out of range.
    """

    default: ClassVar["ExecutorOptions"]

    auto_send_message_handler_result_object: bool = True
    auto_yield_output_handler_result_object: bool = True
    retry: RetryPolicy | None = None
    timeout: float | None = None

    def __attrs_post_init__(self) -> None:
        timeout = self.timeout
        positive = timeout is None or (isinstance(timeout, int | float) and timeout > 0)
        _require(positive, "timeout", timeout, "a number of seconds above 0")
        _require(isinstance(self.retry, RetryPolicy | None), "retry", self.retry, "a RetryPolicy")


ExecutorOptions.default = ExecutorOptions()
