"""The types, expressions and encodings of the recordings."""

import operator
from collections.abc import Sequence

import attrs

from agent_workflows import ExternalRequest, ExternalResponse
from agent_workflows.agents import (
    AgentResponse,
    AgentResponseUpdate,
    ChatMessage,
    ChatRole,
    ErrorContent,
    FunctionCallContent,
    FunctionResultContent,
    TextContent,
    TurnToken,
)


@attrs.frozen
class Animal:
    name: str


@attrs.frozen
class Dog(Animal):
    pass


@attrs.frozen
class Cat(Animal):
    pass


class ScenarioError(Exception):
    pass


_TYPES = {"str": str, "int": int, "bool": bool, "object": object, "Animal": Animal, "Dog": Dog, "Cat": Cat}
_TYPES |= {"ChatMessage": ChatMessage, "messages": Sequence[ChatMessage], "TurnToken": TurnToken}


def type_named(name):
    return _TYPES[name]


def name_of(kind):
    return next((name for name, each in _TYPES.items() if each == kind), None) or kind.__name__


def is_a(value, name):
    return isinstance(value, _TYPES[name]) and not (name == "int" and isinstance(value, bool))


def text(value):
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str | int):
        return str(value)
    if isinstance(value, list):
        return "|".join(message.text for message in value)
    if isinstance(value, ChatMessage):
        return value.text
    return value.name if isinstance(value, Animal) else repr(value)


_OPERATORS = {
    "+": operator.add,
    "*": operator.mul,
    "%": lambda a, b: abs(a) % abs(b) * (-1 if a < 0 else 1),  # C# keeps the sign of the dividend
    "<": operator.lt,
    "==": lambda a, b: type(a) is type(b) and a == b,
    "list": lambda *items: list(items),
    "cat": lambda *items: "".join(map(text, items)),
    "Animal": Animal,
    "Dog": Dog,
    "Cat": Cat,
    "user": lambda text: ChatMessage(ChatRole.USER, text),
    "messages": lambda *messages: list(messages),
    "turn": TurnToken,
}


def evaluate(expression, variables=None):
    if isinstance(expression, str) and expression.startswith("$"):
        return variables[expression[1:]]
    if not isinstance(expression, list):
        return expression
    name, *arguments = expression
    if name == "if":
        return evaluate(arguments[1 if evaluate(arguments[0], variables) else 2], variables)
    return _OPERATORS[name](*(evaluate(each, variables) for each in arguments))


def encode(value):
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Animal):
        return {type(value).__name__: value.name}
    if isinstance(value, ExternalRequest | ExternalResponse):
        side = "request" if isinstance(value, ExternalRequest) else "response"
        return {side: encode(value.data), "port": value.port_info.port_id}
    if isinstance(value, list | tuple):
        return [encode(each) for each in value]
    if isinstance(value, TurnToken):
        return {"turn": value.emit_events}
    # .NET passes the concurrent orchestration's replies as bare lists. Ours also say whose they are.
    if isinstance(value, AgentResponse) or type(value).__name__ == "ConcurrentReply":
        return encode(value.messages)
    if isinstance(value, ChatMessage | AgentResponseUpdate):
        other = [_other(content) for content in value.contents if not isinstance(content, TextContent)]
        said = {"role": str(value.role), "author": value.author_name, "text": value.text}
        return said | ({"other": other} if other else {})
    return {"internal": type(value).__name__}


def _other(content):
    match content:
        case FunctionCallContent(name=name):
            return ["call", name]
        case FunctionResultContent(result=result):
            return ["result", result]
        case ErrorContent(message=message):
            withheld = message == "The workflow failed."
            return [
                "error",
                {"kind": "ErrorContent", "reason": "generic error text, details withheld" if withheld else message},
            ]
    return [type(content).__name__]
