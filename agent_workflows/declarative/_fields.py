"""Reads the fields of one YAML mapping, each as the type that its action wants."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, Generic, TypeVar

import attrs

from agent_workflows._formulas import Value, hole_end
from agent_workflows.declarative._errors import DeclarativeActionError, DeclarativeWorkflowError, Place, suggestion
from agent_workflows.declarative._expressions import (
    ALIASES,
    Constant,
    Expression,
    PlacedFormula,
    Structure,
    Template,
    Variable,
    as_count,
    as_flag,
    as_text,
    literal,
)
from agent_workflows.declarative._yaml import Entries, Items, Node, Scalar

T = TypeVar("T")

MAX_FORMULAS = 10_000

_VARIABLE = re.compile(r"(?:init:)?(\w+)\.([^\W\d]\w{0,254})")
_IGNORED = ("displayName",)


@attrs.frozen
class Field(Generic[T]):
    """A field's expression, and the check that turns its value into what the action needs."""

    name: str
    expression: Expression
    check: Callable[[Value, str], T]


@attrs.define
class Findings:
    """What the reading of a file gathers beside its actions."""

    formulas: list[PlacedFormula] = attrs.field(factory=list)
    assigned: set[Variable] = attrs.field(factory=set)
    # Text without quotes where a formula may stand, whose '=' may have been forgotten.
    unquoted: list[tuple[str, Place]] = attrs.field(factory=list)
    mistakes: list[DeclarativeWorkflowError] = attrs.field(factory=list)
    # What the file needs and the options do not give.
    lacks: list[DeclarativeWorkflowError] = attrs.field(factory=list)


class Fields:
    """A field counts as known once it has been asked for, and `finish` reports all others.

    A mistake is noted and a stand-in returned, so that one reading finds every mistake of a file. An empty field is a
    missing one. A `default` of `...` makes a field required.
    """

    def __init__(self, node: Node | None, place: Place, findings: Findings, what: str) -> None:
        self.place = place if node is None else place.at(node.line)
        self._findings = findings
        self._node = node if isinstance(node, Entries) else Entries(0, {}, {})
        self._known = dict.fromkeys(_IGNORED)
        self._sections: list[Fields] = []
        self._missing: list[str] = []
        self._is_refused = not isinstance(node, Entries | None)
        self._what = what
        if self._is_refused:
            self.report(None, f"{what[0].upper()}{what[1:]} must be a mapping of fields.")

    def identify(self, action_id: str | None, what: str) -> None:
        self.place, self._what = attrs.evolve(self.place, action_id=action_id), what

    def place_of(self, name: str | None) -> Place:
        return self.place.at(self._node.key_lines[name]) if name in self._node.key_lines else self.place

    def report(self, name: str | None, problem: str) -> None:
        self._findings.mistakes.append(self.place_of(name).mistake(problem))

    def lacks(self, option: str) -> None:
        problem = f"{self._what} needs DeclarativeWorkflowOptions({option}=...)."
        self._findings.lacks.append(self.place.mistake(problem))

    def refuse_dialect(self, name: str, remedy: str, sign: str | None = None) -> None:
        if self.has(name):
            self._findings.mistakes.append(self.place_of(name).other_dialect(sign or f"The field {name!r}", remedy))
            self.give_up()

    def give_up(self) -> None:
        """After a mistake that leaves the other fields without meaning."""
        self._is_refused = True

    def finish(self) -> None:
        if self._is_refused:
            return
        for section in self._sections:
            section.finish()
        unknown = [name for name in self.names() if name not in self._known]
        advice = [suggestion(name, self._known) for name in unknown[:10]]
        for name, each in zip(unknown, advice, strict=False):
            self.report(name, f"{name!r:.80} is no field of {self._what}.{each}")
        for name in self._missing:
            if not any(repr(name) in each for each in advice):
                self.report(name, f"The field {name!r} of {self._what} is missing.")

    # Structure

    def names(self) -> list[str]:
        return list(self._node.entries)

    def has(self, name: str) -> bool:
        node = self._node.entries.get(name)
        return node is not None and not (isinstance(node, Scalar) and node.is_null)

    def has_inside(self, name: str, inner: str) -> bool:
        node = self._node.entries.get(name)
        return isinstance(node, Entries) and inner in node.entries

    def take(self, name: str, *, required: bool = False) -> Node | None:
        self._known[name] = None
        if self.has(name):
            return self._node.entries[name]
        if required:
            self._missing.append(name)
        return None

    def section(self, name: str, *, required: bool = False) -> "Fields":
        return self._section(self.take(name, required=required), repr(name), is_checked=self.has(name))

    def sections(self, name: str, *, required: bool = False) -> list["Fields"]:
        node = self.take(name, required=required)
        if not isinstance(node, Items | None):
            self.report(name, f"{name!r} must be a list. Start each item with '- '.")
        return [self._section(each, f"an item of {name!r}") for each in (node.items if isinstance(node, Items) else ())]

    def variant(self, name: str, kinds: Collection[str], *, required: bool = False) -> tuple[str | None, "Fields"]:
        """A section that has a `kind`. `name: X` is short for `name: {kind: X}`."""
        node = self.take(name, required=required)
        if isinstance(node, Scalar):
            node = Entries(node.line, {"kind": node}, {"kind": node.line})
        section = self._section(node, repr(name), is_checked=node is not None)
        return section.kind(kinds), section

    def _section(self, node: Node | None, what: str, *, is_checked: bool = True) -> "Fields":
        section = Fields(node, self.place, self._findings, what)
        self._sections += [section] if is_checked else []
        return section

    # What is fixed in the file

    def word(self, name: str, *, required: bool = False) -> str | None:
        scalar = self._scalar(name, self.take(name, required=required))
        return None if scalar is None else scalar.text

    def fixed_choice(self, name: str, choices: Collection[str]) -> str | None:
        text = self.word(name, required=True)
        chosen = None if text is None else _chosen(text, choices)
        if text is not None and chosen is None:
            self.report(name, f"{text!r:.80} is no {name} of {self._what}.{suggestion(text, choices)}")
        return chosen

    def kind(self, kinds: Collection[str]) -> str | None:
        """Without a kind, nothing can be said of the other fields."""
        if (kind := self.fixed_choice("kind", kinds)) is None:
            self._known |= dict.fromkeys(self.names())
        return kind

    def variable(self, name: str) -> Variable:
        self.take(name, required=True)
        return self.optional_variable(name) or Variable("Local", "")

    def optional_variable(self, name: str) -> Variable | None:
        if (text := self.word(name)) is None:
            return None
        found = _VARIABLE.fullmatch(text.strip())
        if found and (scope := ALIASES.get(found[1], found[1])) in ("Local", "Global"):
            self._findings.assigned.add(variable := Variable(scope, found[2]))
            return variable
        if text.startswith("Workflow."):
            self.refuse_dialect(name, "Assign to Local.Name, and show it with SendActivity.", f"{text:.80}")
        else:
            self.report(name, f"{name!r} must be a variable to write, Local.Name or Global.Name, not {text!r:.80}.")
        return None

    # What may be a formula

    def text(self, name: str, default: Any = "") -> Field[str]:
        return self._typed(name, default, as_text, lambda scalar: Constant(scalar.text))

    def flag(self, name: str, default: Any) -> Field[bool]:
        return self._typed(name, default, as_flag, _unquoted)

    def count(self, name: str, default: int) -> Field[int]:
        return self._typed(name, float(default), as_count, _unquoted)

    def choice(self, name: str, choices: Collection[str], default: Any) -> Field[str]:
        def as_choice(value: Value, field: str) -> str:
            text = as_text(value, field)
            if (chosen := _chosen(text, choices)) is None:
                raise DeclarativeActionError(f"{field!r} cannot be {text!r:.80}.{suggestion(text, choices)}")
            return chosen

        return self._typed(name, default, as_choice, lambda scalar: Constant(scalar.text))

    def value(self, name: str, *, required: bool = False) -> Field[Value]:
        """Here an empty field is blank."""
        node = self.take(name, required=required and name not in self.names())
        return Field(name, Constant(None) if node is None else self._value(name, node), lambda value, _: value)

    def values(self, name: str) -> Mapping[str, Field[Value]]:
        section = self.section(name)
        return {key: section.value(key) for key in section.names()}

    def template(self, name: str, *, required: bool = False) -> Field[str]:
        scalar = self._scalar(name, self.take(name, required=required and name not in self.names()))
        return Field(name, Template(self._parts(name, scalar)), as_text)

    def message(self, name: str, default: Any = "") -> Field[str]:
        """A template, or `{kind: Message, text: [templates]}`."""
        node = self.take(name, required=default is ...)
        lines = [node]
        if isinstance(node, Entries):
            section = self._section(node, repr(name))
            if not section.has("kind"):
                section.refuse_dialect("text", f"Write the text directly after '{name}:'.", f"'{name}.text'")
            section.kind(["Message"])
            text = section.take("text", required=True)
            lines = list(text.items) if isinstance(text, Items) else [text]
        parts = [part for line in lines for part in self._parts(name, self._scalar(name, line))]
        expression = Template(parts) if parts or default is ... else Constant(default)
        return Field(name, expression, lambda value, field: as_text(value, field).strip())

    def _scalar(self, name: str, node: Node | None) -> Scalar | None:
        if isinstance(node, Scalar | None):
            return node
        self.report(name, f"{name!r} must be text, not a list or mapping. If it is meant as text, put it in quotes.")
        return None

    def _typed(
        self, name: str, default: Any, check: Callable[[Value, str], T], read: Callable[[Scalar], Constant]
    ) -> Field[T]:
        scalar = self._scalar(name, self.take(name, required=default is ...))
        if scalar is None:
            return Field(name, Constant(None if default is ... else default), check)
        if scalar.text.startswith("="):
            return Field(name, self._formula(name, scalar, 1, len(scalar.text)), check)
        constant = read(scalar)
        try:
            check(constant.value, name)
        except DeclarativeActionError as error:
            self.report(name, f"{error} A formula starts with '='.")
        else:
            self._note_if_unquoted(scalar)
        return Field(name, constant, check)

    def _value(self, name: str, node: Node) -> Expression:
        if isinstance(node, Entries):
            return Structure({key: self._value(name, each) for key, each in node.entries.items()})
        if isinstance(node, Items):
            return Structure([self._value(name, each) for each in node.items])
        if node.text.startswith("="):
            return self._formula(name, node, 1, len(node.text))
        self._note_if_unquoted(node)
        return literal(node)

    def _note_if_unquoted(self, scalar: Scalar) -> None:
        if scalar.style is None:
            self._findings.unquoted.append((scalar.text, self.place.at(scalar.line)))

    def _parts(self, name: str, scalar: Scalar | None) -> list[Expression]:
        if scalar is None:
            return []
        text, done = scalar.text, 0
        if text.startswith("=") and not text.startswith("=="):  # which begins a rule or a heading
            return [self._formula(name, scalar, 1, len(text))]
        parts: list[Expression] = []
        while (start := text.find("{", done)) >= 0:
            if (end := hole_end(text, start)) is None:
                problem = f'A {{ in {name!r} is never closed. For the brace itself, write {{"{{"}}.'
                self._findings.mistakes.append(self.place.at(scalar.line_at(start)).mistake(problem))
                break
            parts += [Constant(text[done:start]), self._formula(name, scalar, start + 1, end)]
            done = end + 1
        return [*parts, Constant(text[done:])]

    def _formula(self, name: str, scalar: Scalar, start: int, end: int) -> PlacedFormula:
        if len(self._findings.formulas) >= MAX_FORMULAS:
            raise self.place.at(scalar.line).mistake(f"The file has more than {MAX_FORMULAS:,} formulas, the limit.")
        self._findings.formulas.append(PlacedFormula(scalar, start, end, name, self.place.at(scalar.line)))
        return self._findings.formulas[-1]


def _unquoted(scalar: Scalar) -> Constant:
    return literal(attrs.evolve(scalar, style=None))


def _chosen(text: str, choices: Collection[str]) -> str | None:
    return next((each for each in choices if each.lower() == text.lower()), None)
