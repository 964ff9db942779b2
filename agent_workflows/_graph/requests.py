"""Questions to the outside, their answers, and the ports that they pass through."""

import datetime as dt
import os
from typing import TYPE_CHECKING, Any, Generic

import attrs
from typing_extensions import TypeVar

from agent_workflows._errors import InvalidResponseError, ProtocolError
from agent_workflows._graph.ids import check_id
from agent_workflows._graph.message_types import TypeSet, TypeSpec, contrast, is_of_type
from agent_workflows._times import Duration, check_duration

if TYPE_CHECKING:
    from agent_workflows._graph.bindings import ExecutorBinding

T = TypeVar("T")
TRequest = TypeVar("TRequest", default=Any)
TResponse = TypeVar("TResponse", default=Any)


@attrs.frozen
class RequestPortInfo:
    """A port's types and id. The id of a sub-workflow's port starts with the sub-workflow's id and a dot."""

    request_type: TypeSpec
    response_type: TypeSpec
    port_id: str


def _port_timeout(timeout: Duration | None) -> dt.timedelta | None:
    return None if timeout is None else check_duration(timeout, "A port's timeout")


@attrs.frozen
class RequestPort(Generic[TRequest, TResponse]):
    """A node that shows each message it gets to the caller as a request, and sends the answer on."""

    id: str
    request: TypeSpec
    response: TypeSpec
    allow_wrapped: bool = True
    timeout: dt.timedelta | None = attrs.field(default=None, converter=_port_timeout, kw_only=True)

    def __attrs_post_init__(self) -> None:
        check_id(self.id, "A port's id")
        TypeSet([self.request, self.response])

    @staticmethod
    def create(
        request_type: TypeSpec, response_type: TypeSpec, id: str, *, timeout: Duration | None = None
    ) -> "RequestPort[Any, Any]":
        """Make a port. A request that has no answer after `timeout` is closed, and the port sends `RequestTimedOut`.

        Raises `ProtocolError` for a type that cannot be checked at run time, or `ConfigurationError` for the timeout.
        """
        return RequestPort(id, request_type, response_type, timeout=timeout)

    def to_port_info(self) -> RequestPortInfo:
        """The port as requests and responses name it."""
        return RequestPortInfo(self.request, self.response, self.id)

    def bind_as_executor(self, allow_wrapped_requests: bool | None = None) -> "ExecutorBinding":
        """Bind the port. With `allow_wrapped_requests`, the default, it also carries a sub-workflow's requests."""
        from agent_workflows._graph.bindings import RequestPortBinding

        return RequestPortBinding(self, allow_wrapped_requests)


@attrs.frozen
class _Exchange:
    port_info: RequestPortInfo
    request_id: str
    data: Any

    def is_data_of_type(self, type: TypeSpec) -> bool:
        """Whether `data` is of the type, by the rules of routing."""
        return is_of_type(self.data, type)

    def try_get_data_as(self, type: type[T]) -> T | None:
        """`data` if it is of the type, else None."""
        return self.data if is_of_type(self.data, type) else None


@attrs.frozen
class ExternalResponse(_Exchange):
    """The answer to a request. Make one with `ExternalRequest.create_response`."""


@attrs.frozen
class ExternalRequest(_Exchange):
    """A question that waits for an answer from outside the run."""

    expires_at: dt.datetime | None = None
    """From then on an answer is refused."""

    @staticmethod
    def create(port: RequestPort[Any, Any], data: object, request_id: str | None = None) -> "ExternalRequest":
        """Make a request. Raises `ProtocolError` if `data` is not of the port's request type."""
        if not is_of_type(data, port.request):
            wanted, given = contrast(port.request, data)
            raise ProtocolError(f"Port {port.id!r} asks with a {wanted}, but was given a {given}.")
        request_id = os.urandom(16).hex() if request_id is None else check_id(request_id, "A request id")
        return ExternalRequest(port.to_port_info(), request_id, data)

    def create_response(self, data: object) -> ExternalResponse:
        """Make the answer. Raises `InvalidResponseError` if `data` is not of the port's response type."""
        check_answer(self.port_info, data)
        return ExternalResponse(self.port_info, self.request_id, data)


WRAPPERS = (ExternalRequest, ExternalResponse)


def check_answer(port: RequestPortInfo, data: object) -> None:
    if not is_of_type(data, port.response_type):
        wanted, given = contrast(port.response_type, data)
        raise InvalidResponseError(f"Port {port.port_id!r} takes an answer of type {wanted}, not {given}.")
