"""The executor behind a `RequestPort`."""

from typing import Any

import attrs

from agent_workflows._errors import ProtocolError
from agent_workflows._graph.context import WorkflowContext
from agent_workflows._graph.executor import Executor
from agent_workflows._graph.message_types import TypeSet, is_of_type, type_name, value_type_name
from agent_workflows._graph.notices import RequestTimedOut
from agent_workflows._graph.options import ExecutorOptions
from agent_workflows._graph.protocol import ProtocolBuilder, ProtocolDescriptor
from agent_workflows._graph.requests import (
    ExternalRequest,
    ExternalResponse,
    RequestPort,
    RequestPortInfo,
    check_answer,
)

_OPTIONS = ExecutorOptions(auto_send_message_handler_result_object=False, auto_yield_output_handler_result_object=False)


class PortExecutor(Executor[Any, Any]):
    saved_fields = ("carried",)

    def __init__(self, port: RequestPort[Any, Any], allow_wrapped: bool) -> None:
        super().__init__(port.id, _OPTIONS)
        self.port = port
        self.allow_wrapped = allow_wrapped
        # For each sub-workflow request that this port shows as its own, the port that first asked it.
        self.carried: dict[str, RequestPortInfo] = {}

    def configure_protocol(self, protocol_builder: ProtocolBuilder) -> ProtocolBuilder:
        protocol_builder.route_builder.add_catch_all(self._receive).add_handler(RequestTimedOut, self._time_out)
        return protocol_builder.sends_message(self.port.response)

    async def _time_out(self, notice: RequestTimedOut, context: WorkflowContext) -> None:
        await context._forward_timeout(notice)

    async def _receive(self, message: object, context: WorkflowContext) -> object:
        if isinstance(message, ExternalResponse):
            if message.port_info.port_id != self.id:
                return None
            check_answer(self.port.to_port_info(), message.data)
            if origin := self.carried.pop(message.request_id, None):
                await context.send_message(ExternalResponse(origin, message.request_id, message.data))
            else:
                context._set_item_result(message.data)
                await context._offer(message, message.data)
            return message
        if isinstance(message, ExternalRequest) and self.allow_wrapped:
            request = self._carry(message)
        elif is_of_type(message, self.port.request):
            request = ExternalRequest.create(self.port, message)
        else:
            return None
        if self.port.timeout is not None:
            deadline = context.now() + self.port.timeout
            request = attrs.evolve(request, expires_at=min(deadline, request.expires_at or deadline))
        await context._post_request(request)
        return request

    def ignores(self, message: object) -> bool:
        """A port is handed every message, as in .NET, and does nothing with one that it cannot ask."""
        return not isinstance(message, ExternalRequest | ExternalResponse) and not self._accepts_input(message)

    def _carry(self, inner: ExternalRequest) -> ExternalRequest:
        wanted = inner.port_info.response_type
        if not is_of_type(inner.data, self.port.request) or not TypeSet([self.port.response]).overlaps(
            TypeSet([wanted])
        ):
            raise ProtocolError(
                f"Port {self.id!r} ({type_name(self.port.request)} -> {type_name(self.port.response)}) cannot carry "
                f"the request of {inner.port_info.port_id!r} ({value_type_name(inner.data)} -> {type_name(wanted)}). "
                "Give both ports the same types, or put a condition on the edge."
            )
        self.carried[inner.request_id] = inner.port_info
        return attrs.evolve(inner, port_info=self.port.to_port_info())

    def _describe_input(self) -> ProtocolDescriptor:
        return ProtocolDescriptor(TypeSet([self.port.request]).annotations, (), (), accepts_all=False)

    def _accepts_input(self, message: object) -> bool:
        return is_of_type(message, self.port.request)
