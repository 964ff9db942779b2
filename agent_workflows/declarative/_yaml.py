"""Reads YAML into a tree of text that knows its lines. Nothing is constructed, and no scalar gets a type here."""

import json
import os
import re
from collections.abc import Iterator
from typing import IO, Any, TypeAlias

import attrs
import yaml

from agent_workflows.declarative._errors import Place

MAX_FILE_SIZE = 2**20
MAX_DEPTH = 100
MAX_VALUES = 50_000

Source: TypeAlias = str | os.PathLike[str] | IO[str] | IO[bytes]

_FLOW_MAPPING = re.compile(r"""\{\s*(?:[}#\0]|(?:[\w-]+|"[^"\r\n]*"|'[^'\r\n]*')\s*:)""")
_UP_TO_COMMENT = re.compile(r'(?:"[^"\0\r\n\x85\u2028\u2029]*+"|(?![ \t]#)[^\0\r\n\x85\u2028\u2029])*+')


@attrs.frozen
class Scalar:
    line: int
    text: str
    style: str | None

    @property
    def is_null(self) -> bool:
        return self.style is None and self.text in ("", "~", "null", "Null", "NULL")

    def line_at(self, offset: int) -> int:
        """Only a literal block keeps its line breaks. It starts below its key."""
        return self.line + 1 + self.text.count("\n", 0, offset) if self.style == "|" else self.line


@attrs.frozen
class Items:
    line: int
    items: list["Node"]


@attrs.frozen
class Entries:
    line: int
    entries: dict[str, "Node"]
    key_lines: dict[str, int]


Node: TypeAlias = Scalar | Items | Entries


class _Parser(yaml.BaseLoader):
    """Takes `={id: 7}` and `{Local.X}` as text, as .NET does. To YAML the one is a mistake and the other a mapping."""

    def fetch_flow_mapping_start(self) -> None:
        if self.flow_level or _FLOW_MAPPING.match(self.buffer, self.pointer):
            super().fetch_flow_mapping_start()
        else:
            self.fetch_plain()

    def scan_plain(self) -> Any:
        if self.flow_level or self.peek() not in "={":
            return super().scan_plain()
        start = end = self.get_mark()
        pieces: list[str] = []
        gap: list[str] | None = []
        while gap is not None and (line := _UP_TO_COMMENT.match(self.buffer, self.pointer)) and line[0]:
            self.allow_simple_key = False
            pieces += [*gap, line[0].rstrip(" \t")]
            self.forward(len(line[0]))
            end = self.get_mark()
            if self.peek() == "\t":
                self.forward()
            gap = self.scan_plain_spaces(self.indent + 1, start)
            if self.peek() == "#" or self.column <= self.indent:
                break
        return yaml.ScalarToken("".join(pieces), True, start, end)


def read_text(source: Source) -> tuple[Place, str]:
    is_path = isinstance(source, str | os.PathLike)
    if isinstance(source, str) and "\n" in source:
        raise Place("The workflow").mistake("A string is taken as a path. Wrap YAML text in io.StringIO.")
    place = Place(str(source if is_path else getattr(source, "name", "<workflow>")))
    try:
        if isinstance(source, str | os.PathLike):
            with open(source, "rb") as file:
                data: str | bytes = file.read(MAX_FILE_SIZE + 1)
        else:
            data = source.read(MAX_FILE_SIZE + 1)
        if len(data) > MAX_FILE_SIZE:
            raise place.mistake(f"The file is larger than {MAX_FILE_SIZE >> 20} MiB, the limit.")
        return place, data if isinstance(data, str) else data.decode(json.detect_encoding(data))
    except OSError as error:
        raise place.mistake(f"The file cannot be read: {error.strerror or error}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise place.at(line).mistake(f"The file is not {error.encoding.upper()} text. Save it as UTF-8.") from None


def parse(text: str, place: Place) -> Node:
    try:
        events = _events(text, place)
        next(events)
        if isinstance(next(events), yaml.StreamEndEvent):
            raise place.mistake("The file is empty.")
        root = _node(next(events), events, place, 0)
        next(events)
        if not isinstance(following := next(events), yaml.StreamEndEvent):
            raise place.at(following.start_mark.line + 1).mistake("A file holds one workflow, but a second begins.")
        return root
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise place.at(line).mistake(f"The character U+{error.character:04X} is not allowed in YAML.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        began = f" ({error.context}, line {error.context_mark.line + 1})" if error.context_mark else ""
        raise place.at(line).mistake(f"This is not valid YAML: {error.problem}{began}.{_advice(error, text)}") from None
    except (ValueError, OverflowError) as error:  # How PyYAML meets an escape such as \UFFFFFFFF.
        raise place.mistake(f"This is not valid YAML: {error}.") from None


def _events(text: str, place: Place) -> Iterator[Any]:
    for count, event in enumerate(yaml.parse(text, _Parser)):
        if count > MAX_VALUES:
            raise place.mistake(f"The file has more than {MAX_VALUES:,} keys, values and brackets, the limit.")
        yield event


def _advice(error: yaml.MarkedYAMLError, text: str) -> str:
    if found := re.search(r"(?m)(?:^ *|[:-])\xa0", text):
        line = text.count("\n", 0, found.start()) + 1
        return f" Line {line} has a no-break space (U+00A0) where YAML needs a plain one."
    if r"'\t'" in str(error.problem):
        return " Use spaces in place of tabs."
    if "mapping values are not allowed" in str(error.problem):
        return " Check the indentation, and put text that holds ': ' in quotes."
    return ""


def _node(event: Any, events: Iterator[Any], place: Place, depth: int) -> Node:
    line = event.start_mark.line + 1
    if isinstance(event, yaml.AliasEvent):
        raise place.at(line).mistake("YAML aliases are not allowed. Write the value out, or quote text that has a *.")
    # `activity: !Hola` and `value: &x y` would otherwise lose their first word in silence.
    if event.tag is not None or event.anchor is not None:
        raise place.at(line).mistake("YAML tags and anchors are not allowed. Quote text that starts with ! or &.")
    if isinstance(event, yaml.ScalarEvent):
        # Writers of JSON escape an emoji as two surrogates, which PyYAML leaves apart.
        return Scalar(line, event.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace"), event.style)
    if depth >= MAX_DEPTH:
        raise place.at(line).mistake(f"The file is nested more than {MAX_DEPTH} levels deep, the limit.")
    children = []
    while not isinstance(following := next(events), yaml.CollectionEndEvent):
        children.append(_node(following, events, place, depth + 1))
    if isinstance(event, yaml.SequenceStartEvent):
        return Items(line, children)
    mapping = Entries(line, {}, {})
    for key, value in zip(children[::2], children[1::2], strict=True):
        if not isinstance(key, Scalar):
            raise place.at(key.line).mistake("A key must be text.")
        if key.text in mapping.entries:
            first = mapping.key_lines[key.text]
            raise place.at(key.line).mistake(f"The key {key.text!r:.80} is already on line {first}.")
        mapping.entries[key.text], mapping.key_lines[key.text] = value, key.line
    return mapping


def content_of(node: Node) -> object:
    """What the file says, as JSON data, apart from its comments, indentation and line ends."""
    if isinstance(node, Scalar):
        return [node.text, node.style is None]
    if isinstance(node, Items):
        return {"items": [content_of(each) for each in node.items]}
    return {"entries": {key: content_of(each) for key, each in node.entries.items()}}
