"""Starts spans, and carries their identity as W3C headers."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from agent_workflows._errors import ConfigurationError
from agent_workflows._extras import needs_extra
from agent_workflows._tracing.payloads import as_text, clipped, full_name

with needs_extra("otel"):
    from opentelemetry import context as contexts
    from opentelemetry import trace
    from opentelemetry.context import Context
    from opentelemetry.trace import Link, Span, SpanKind, StatusCode, Tracer
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

__all__ = ["Context", "Span", "SpanKind", "Spans", "ambient", "headers_of", "links_to", "under", "using", "within"]

# Not the application's propagator: headers are stored, and baggage may hold anything.
_W3C = TraceContextTextMapPropagator()

ambient = contexts.get_current
current_span = trace.get_current_span
within = trace.set_span_in_context


def headers_of(context: Context | None = None) -> dict[str, str] | None:
    headers: dict[str, str] = {}
    _W3C.inject(headers, context)
    return headers or None


def under(headers: Mapping[str, str] | None, base: Context) -> Context:
    return _W3C.extract(headers or {}, base)


def links_to(headers: Mapping[str, str] | None) -> list[Link]:
    if not headers:
        return []
    senders = [*({"traceparent": each} for each in headers.get("others", "").split()), headers]
    found = [trace.get_current_span(under(each, Context())).get_span_context() for each in senders]
    return [Link(each) for each in found if each.is_valid]


@contextlib.contextmanager
def using(context: Context) -> Iterator[None]:
    """Never hold this across a generator's `yield`, where it would change the reader's current span."""
    token, collected = contexts.attach(context), False
    try:
        yield
    except GeneratorExit:  # the garbage collector is closing a task, from some other task's context
        collected = True
        raise
    finally:
        if not collected:
            contexts.detach(token)


class Spans:
    def __init__(self, tracer: Tracer | None, sensitive: bool) -> None:
        if not isinstance(tracer, Tracer | None):
            raise ConfigurationError(f'{tracer!r} is not a Tracer. Make one with provider.get_tracer("name").')
        if not isinstance(sensitive, bool):
            raise ConfigurationError(f"enable_sensitive_data must be True or False, not {sensitive!r}.")
        self._tracer = tracer or trace.get_tracer("agent_workflows")
        self.sensitive = sensitive

    def start(
        self,
        name: str,
        attributes: Mapping[str, Any],
        parent: Context | None = None,
        kind: SpanKind = SpanKind.INTERNAL,
        links: Sequence[Link] = (),
    ) -> Span:
        given = {key: value for key, value in attributes.items() if value is not None}
        return self._tracer.start_span(name, parent, kind, given, links)

    @contextlib.contextmanager
    def current(
        self, name: str, attributes: Mapping[str, Any], kind: SpanKind = SpanKind.INTERNAL, links: Sequence[Link] = ()
    ) -> Iterator[Span]:
        span = self.start(name, attributes, None, kind, links)
        try:
            with using(within(span)):
                yield span
        except Exception as error:
            self.fail(span, error)
            raise
        finally:
            span.end()

    def wants_payloads(self, span: Span) -> bool:
        return self.sensitive and span.is_recording()

    def payload(self, span: Span, key: str, value: object) -> None:
        if value is not None and self.wants_payloads(span):
            span.set_attribute(key, as_text(value))

    def fail(self, span: Span, error: BaseException, event: str | None = None) -> None:
        """An error's text often quotes the data, so it counts as a payload."""
        attributes = {"error.type": full_name(type(error))}
        span.set_attributes(attributes)
        if self.wants_payloads(span):
            with contextlib.suppress(Exception):  # its __str__ may raise
                attributes["error.message"] = clipped(str(error))
                span.record_exception(error)
        span.set_status(StatusCode.ERROR, attributes.get("error.message"))
        if event is not None:
            span.add_event(event, attributes)
