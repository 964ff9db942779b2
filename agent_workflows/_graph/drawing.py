"""Draws a workflow as Mermaid or DOT text, laid out as .NET does."""

import hashlib
import re
import unicodedata
from collections.abc import Iterator

from agent_workflows._graph.bindings import ExecutorBinding, RequestPortBinding
from agent_workflows._graph.edge_info import DirectEdgeInfo, FailureEdgeInfo
from agent_workflows._graph.edges import EdgeKind
from agent_workflows._graph.maps import MapBinding
from agent_workflows._graph.workflow import Workflow

Path = tuple[str, ...]


def to_mermaid(workflow: Workflow) -> str:
    return _draw(workflow, _Mermaid())


def to_dot(workflow: Workflow) -> str:
    return _draw(workflow, _Dot())


def _draw(workflow: Workflow, pen: "_Mermaid | _Dot") -> str:
    lines = list(pen.opening)
    # Not recursive, because sub-workflows nest to any depth. None closes a sub-workflow's frame.
    waiting: list[tuple[Path, str, Workflow | None]] = [((), "", workflow)]
    while waiting:
        path, kind, current = waiting.pop()
        indent = "  " * len(path)
        if current is None:
            lines.append(indent + pen.frame_end)
            continue
        if path:
            lines += [indent + line for line in pen.frame(path, kind)]
            waiting.append((path, kind, None))
        lines += [line and f"{indent}  {line}" for line in _graph_lines(current, path, pen)]
        for id, binding in reversed(current.reflect_executors().items()):
            if binding._inner is not None:
                kind = "map" if isinstance(binding, MapBinding) else "sub-workflow"
                waiting.append(((*path, id), kind, binding._inner))
    return "\n".join([*lines, *pen.closing])


def _graph_lines(workflow: Workflow, path: Path, pen: "_Mermaid | _Dot") -> Iterator[str]:
    names = {id: pen.new_name((*path, id)) for id in workflow.reflect_executors()}
    for id, binding in workflow.reflect_executors().items():
        yield pen.node(names[id], _caption(binding), id == workflow.start_executor_id)

    edges = [edge for group in workflow.reflect_edges().values() for edge in group]
    barriers = {}
    for edge in dict.fromkeys(edge for edge in edges if edge.kind is EdgeKind.FAN_IN):
        (target,) = edge.connection.sink_ids
        digest = _digest("|".join([target, *sorted(edge.connection.source_ids)]))
        barriers[edge] = pen.new_name((*path, f"fan_in_{target}_{digest}"))
    if barriers:
        yield ""
    yield from map(pen.barrier, barriers.values())
    for edge, name in barriers.items():
        yield from (pen.edge(names[source], name, None, False) for source in sorted(edge.connection.source_ids))
        yield pen.edge(name, names[edge.connection.sink_ids[0]], edge.label, False)

    for edge in edges:
        if edge.kind is not EdgeKind.FAN_IN:
            dashed = isinstance(edge, DirectEdgeInfo) and edge.has_condition
            label = edge.label or ("conditional" if dashed else None)
            if isinstance(edge, FailureEdgeInfo):
                dashed, label = True, label or f"on {', '.join(kind.__name__ for kind in edge.exceptions)}"
            for target in edge.connection.sink_ids:
                yield pen.edge(names[edge.connection.source_ids[0]], names[target], label, dashed)


def _caption(binding: ExecutorBinding) -> str:
    if isinstance(binding, MapBinding):
        return f"{binding.id} (for each item)"
    if isinstance(binding, RequestPortBinding) and binding.port.timeout is not None:
        return f"{binding.id} (within {str(binding.port.timeout).removesuffix(', 0:00:00')})"
    return binding.id


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:8].upper()


def _visible(text: str) -> str:
    """Spell out what no drawing can hold: control characters but the line feed, and lone surrogates."""
    return "".join(
        ascii(char)[1:-1] if char != "\n" and unicodedata.category(char) in ("Cc", "Cs") else char
        for char in text.replace("\r\n", "\n")
    )


class _Names:
    """Different ids can come to one name once they are made safe. Later ones get a number."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._numbers: dict[str, int] = {}

    def unique(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._numbers[wanted] = self._numbers.get(wanted, 1) + 1
            name = f"{wanted}_{self._numbers[wanted]}"
        self._taken.add(name)
        return name


class _Dot(_Names):
    opening = (
        "digraph Workflow {",
        "  rankdir=TD;",
        "  node [shape=box, style=filled, fillcolor=lightblue];",
        "  edge [color=black, arrowhead=vee];",
        "",
    )
    closing = ("}",)
    frame_end = "}"

    def new_name(self, path: Path) -> str:
        return f'"{self.unique(self._text("/".join(path)))}"'

    def frame(self, path: Path, kind: str) -> list[str]:
        name = self.unique(f"cluster_{_digest('/'.join(path))}")
        return [f"subgraph {name} {{", f'  label="{kind}: {self._text(path[-1])}";', "  style=dashed;"]

    def node(self, name: str, id: str, is_start: bool) -> str:
        if is_start:
            return f'{name} [fillcolor=lightgreen, label="{self._text(id)}\\n(Start)"];'
        return f'{name} [label="{self._text(id)}"];'

    def barrier(self, name: str) -> str:
        return f'{name} [shape=ellipse, fillcolor=lightgoldenrod, label="fan-in"];'

    def edge(self, source: str, target: str, label: str | None, dashed: bool) -> str:
        if not label:
            return f"{source} -> {target};"
        style = "style=dashed, " if dashed else ""
        return f'{source} -> {target} [{style}label="{self._text(label)}"];'

    @staticmethod
    def _text(text: str) -> str:
        # Graphviz reads HTML entities even in a plain label.
        return _visible(text).translate({ord("\\"): "\\\\", ord('"'): '\\"', ord("\n"): "\\n", ord("&"): "&amp;"})


# Mermaid's keywords, and names that its layout finds on every JavaScript object.
_RESERVED = re.compile(
    r"end|graph|subgraph|flowchart|swimlane|style|linkStyle|class|classDef|click|call|href|default|interpolate"
    r"|accTitle|accDescr|root|constructor|hasOwnProperty|isPrototypeOf|propertyIsEnumerable|to(Locale)?String|valueOf"
    r"|\d.*|.*direction|"
)
# Mermaid finds Markdown, HTML, formulas, icons and directives in a label, and a `direction` statement anywhere in a
# line. So only letters, digits, inner spaces and a joiner between two letters or digits are left as they are.
_UNSAFE = re.compile(r"[^\w -]|(?<![^\W_])[_-]|[_-](?![^\W_])|(?<!\S) |(?<=direction) ")


class _Mermaid(_Names):
    opening = ("flowchart TD",)
    closing = ()
    frame_end = "end"

    def new_name(self, path: Path) -> str:
        name = re.sub(r"[^A-Za-z0-9_]+", "_", "/".join(path)).strip("_")
        return self.unique(f"n_{name}_" if _RESERVED.fullmatch(name) else name)

    def frame(self, path: Path, kind: str) -> list[str]:
        return [f'subgraph {self.new_name(("cluster", *path))}["{kind}: {self._text(path[-1])}"]']

    def node(self, name: str, id: str, is_start: bool) -> str:
        return f'{name}["{self._text(id)} (Start)"];' if is_start else f'{name}["{self._text(id)}"];'

    def barrier(self, name: str) -> str:
        return f"{name}((fan-in))"

    def edge(self, source: str, target: str, label: str | None, dashed: bool) -> str:
        if not label:
            return f"{source} --> {target};"
        text = label if re.fullmatch(r"[A-Za-z0-9]+", label) else f'"{self._text(label)}"'
        return f"{source} -. {text} .-> {target};" if dashed else f"{source} -->|{text}| {target};"

    @staticmethod
    def _text(text: str) -> str:
        return _UNSAFE.sub(lambda found: "<br/>" if found[0] == "\n" else f"#{ord(found[0])};", _visible(text))
