"""Turns what was typed, or saved in a file, into a workflow's input or a request's answer."""

import contextlib
import json
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from agent_workflows import ExternalRequest, ExternalResponse, Workflow
from agent_workflows._cli import declarative
from agent_workflows._cli.exits import UserError
from agent_workflows._cli.terminal import compact
from agent_workflows._front_ends.answers import Approval, ToolResult, answer_type, response_with
from agent_workflows._front_ends.workflows import input_types, with_turn_token
from agent_workflows._json_values import MAX_DEPTH, JsonTypeError, JsonValueError, from_json, json_schema, parse_json
from agent_workflows.agents import ChatMessage, ChatRole

MAX_FILE_BYTES = 16 * 2**20
_YES_OR_NO = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


class Given(NamedTuple):
    text: str
    file: str | None = None


def given(text: str | None, file: str | None, option: str) -> Given | None:
    if text is not None and file is not None:
        raise UserError(f"Give {option} or {option}-file, not both.")
    if file is not None:
        return _read(file)
    return None if text is None else Given(text)


def _read(file: str) -> Given:
    name = "Standard input" if file == "-" else file
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if file == "-" else open(file, "rb") as stream:
            data = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UserError(f"{name} cannot be read: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise UserError(f"{name} is larger than {MAX_FILE_BYTES >> 20} MiB, the limit.")
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        row = error.object[: error.start].count(b"\n") + 1
        raise UserError(
            f"{name} is not {encoding.upper().removesuffix('-SIG')} text: see byte 0x{error.object[error.start]:02x} "
            f"on line {row}. Save it as UTF-8."
        ) from None
    if not text.strip():
        raise UserError(f"{name} is empty.")
    return Given(text, name)


async def first_messages(workflow: Workflow, input: Given | None) -> list[object]:
    protocol = await workflow.describe_protocol()
    chat = protocol.is_chat_protocol()
    types: Sequence[Any] = [Any] if protocol.accepts_all else input_types(workflow, protocol)
    if chat:
        types = [str, list[ChatMessage]] if input and input.file else [str]
    if input is None:
        raise UserError(f"Give the input with --input or --input-file.{_expected(types)}")
    message = _convert(input, types, "input")
    if chat and isinstance(message, str):
        message = [ChatMessage(ChatRole.USER, message)]
    return with_turn_token(protocol, message)


def response_to(request: ExternalRequest, answer: Given) -> ExternalResponse:
    data = _convert(answer, _answer_types(request), "answer")
    wanted = answer_type(request)
    return response_with(request, wanted(data) if type(data) is _shorthand(wanted) else data)


def json_in(source: Given, what: str) -> Any:
    try:
        return _parse(source.text)
    except ValueError as error:
        advice = "" if source.file else " Text needs double quotes here."
        raise UserError(f"{source.file or f'The {what}'} is not valid JSON: {error}.{advice}") from None


def answer_schema(request: ExternalRequest) -> dict[str, Any] | None:
    return _schema(_answer_types(request))


def sketch(schema: Any) -> str:
    """A schema as people would jot it down: `{"approved": boolean, "note"?: string}`."""
    if not isinstance(schema, dict):
        return "any"
    if "enum" in schema:
        return " | ".join(map(compact, schema["enum"]))
    if "anyOf" in schema:
        return " | ".join(map(sketch, schema["anyOf"]))
    if "properties" in schema:
        marks = {name: "" if name in schema.get("required", ()) else "?" for name in schema["properties"]}
        fields = (f"{compact(name)}{marks[name]}: {sketch(each)}" for name, each in schema["properties"].items())
        return f"{{{', '.join(fields)}}}"
    if "prefixItems" in schema:
        return f"[{', '.join(map(sketch, schema['prefixItems']))}]"
    if "items" in schema:
        return f"[{sketch(schema['items'])}, ...]"
    if "$ref" in schema:
        return str(schema["$ref"].rpartition("/")[2])
    return f"{schema.get('type', 'any')}" + (f" ({schema['format']})" if "format" in schema else "")


def _shorthand(wanted: Any) -> type | None:
    """What may be typed in place of the whole object, as its first field."""
    return bool if wanted is Approval else str if wanted is ToolResult else None


def _answer_types(request: ExternalRequest) -> list[Any]:
    if types := declarative.answer_types(request):
        return list(types)
    wanted = answer_type(request)
    return [short, wanted] if (short := _shorthand(wanted)) else [wanted]


def _schema(types: Sequence[Any]) -> dict[str, Any] | None:
    schemas = []
    for each in types:
        with contextlib.suppress(JsonTypeError):
            schemas.append(json_schema(each))
    return {"anyOf": schemas} if len(schemas) > 1 else next(iter(schemas), None)


def _expected(types: Sequence[Any]) -> str:
    return "" if (schema := _schema(types)) is None else f"\nExpected: {sketch(schema)}"


def _convert(source: Given, types: Sequence[Any], what: str) -> Any:
    """A file is JSON. Typed text is JSON if that fits, and otherwise stands for itself."""
    name, text = source.file or f"The {what}", source.text
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UserError(f"{name} is not text in this terminal's encoding. Pass it in a UTF-8 file.") from None
    readings, problems = [], []
    try:
        readings.append(_parse(text))
    except ValueError as error:
        problems.append(f"{name} is not valid JSON: {error}.")
    # Where an object might be meant, a slip in its JSON must not pass as a string.
    if source.file is None and (list(types) == [str] or not text.lstrip().startswith(("{", "["))):
        readings.append(text)
        if bool in types and text.strip().lower() in _YES_OR_NO:
            readings.append(_YES_OR_NO[text.strip().lower()])
    for data in readings:
        errors: list[Exception] = []
        for each in types:
            try:
                return from_json(each, data)
            except (JsonValueError, JsonTypeError) as error:
                errors.append(error)
        if errors:
            furthest = max(errors, key=lambda error: len(getattr(error, "path", "")))
            problems.append(f"{name} does not fit: {str(furthest).removeprefix('$: ').removesuffix('.')}.")
    raise UserError(f"{problems[0] if problems else 'The workflow takes no input.'}{_expected(types)}")


def _parse(text: str) -> Any:
    """The standard parser goes first, because it gives line numbers and can tell when a key comes twice."""
    try:
        json.loads(text, object_pairs_hook=_refuse_repeats, parse_constant=_refuse_constant)
    except json.JSONDecodeError as error:
        found = repr(text[error.pos]) if error.pos < len(text) else "the end"
        problem = error.msg.removesuffix(" at")
        raise ValueError(f"{problem} at line {error.lineno}, column {error.colno} (found {found})") from None
    except RecursionError:
        raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep") from None
    return parse_json(text)


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> None:
    seen = set()
    for key, _ in pairs:
        if key in seen:
            raise ValueError(f"the key {key!r} comes twice")
        seen.add(key)


def _refuse_constant(name: str) -> None:
    raise ValueError(f"it has no {name}")
