"""The types, expressions and encodings of the recordings."""

import operator

import attrs

from agent_workflows import ExternalRequest, ExternalResponse
from tests.parity.hooks import hook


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


def type_named(name):
    return _TYPES.get(name) or hook("TYPES")[name]


def name_of(kind):
    known = _TYPES | (hook("TYPES") or {})
    return next((name for name, each in known.items() if each == kind), None) or kind.__name__


def is_a(value, name):
    return isinstance(value, _TYPES[name]) and not (name == "int" and isinstance(value, bool))


def text(value):
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str | int):
        return str(value)
    return value.name if isinstance(value, Animal) else _by_agents("text", value, repr(value))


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
}


def evaluate(expression, variables=None):
    if isinstance(expression, str) and expression.startswith("$"):
        return variables[expression[1:]]
    if not isinstance(expression, list):
        return expression
    name, *arguments = expression
    if name == "if":
        return evaluate(arguments[1 if evaluate(arguments[0], variables) else 2], variables)
    return (_OPERATORS.get(name) or hook("OPERATORS")[name])(*(evaluate(each, variables) for each in arguments))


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
    return _by_agents("encode", value, {"internal": type(value).__name__})


def _by_agents(name, value, default):
    result = hook(name)(value) if hook(name) else NotImplemented
    return default if result is NotImplemented else result
