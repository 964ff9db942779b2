import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from agent_workflows import WorkflowBuilder, bind_as_executor

AWKWARD = [
    'say "hi"',
    "two\nlines",
    "a]; b[(c)] {d} |e|",
    "end",
    "subgraph",
    "constructor",
    "%% comment",
    "%%{init: {'theme': 'dark'}}%%",
    "`**code**`",
    "_emphasis_",
    "1. item",
    "- item",
    "back\\",
    "\\N \\G \\l",
    "<script>alert(1)</script>",
    "&amp; #quot; &#35;",
    "x --> y .-> z",
    "direction LR",
    "style a fill:#f00;",
    "fa:fa-car $$x^2$$",
    "größe 日本語 🙂",
    "a b",
    "a-b",
    "a_b",
    "!!!",
]


def node(id):
    return bind_as_executor(lambda message: message, id)


def awkward_workflow():
    """Each text is an id, an edge's label, a conditional edge's label and a sub-workflow's id."""
    builder = WorkflowBuilder(node("start"))
    for text in AWKWARD:
        builder.add_edge("start", WorkflowBuilder(node("inner")).build().bind_as_executor(text), label=text)
        builder.add_edge(text, "start", bool, label=text)
    return builder.build()


def example():
    split, left, right, join, last = map(node, ["split", "left", "right", "join", "last"])
    return (
        WorkflowBuilder(split)
        .add_fan_out_edge(split, [left, right])
        .add_fan_in_barrier_edge([right, left], join, "both")
        .add_edge(join, last, bool)
        .add_edge(last, split, label="go again")
        .build()
    )


def test_mermaid_shows_every_kind_of_edge():
    assert re.sub("_[0-9A-F]{8}", "", example().to_mermaid_string()).splitlines() == [
        "flowchart TD",
        '  split["split (Start)"];',
        '  left["left"];',
        '  right["right"];',
        '  join["join"];',
        '  last["last"];',
        "",
        "  fan_in_join((fan-in))",
        "  left --> fan_in_join;",
        "  right --> fan_in_join;",
        "  fan_in_join -->|both| join;",
        "  split --> left;",
        "  split --> right;",
        "  join -. conditional .-> last;",
        '  last -->|"go again"| split;',
    ]


def test_dot_shows_every_kind_of_edge():
    assert re.sub("_[0-9A-F]{8}", "", example().to_dot_string()).splitlines() == [
        "digraph Workflow {",
        "  rankdir=TD;",
        "  node [shape=box, style=filled, fillcolor=lightblue];",
        "  edge [color=black, arrowhead=vee];",
        "",
        '  "split" [fillcolor=lightgreen, label="split\\n(Start)"];',
        '  "left" [label="left"];',
        '  "right" [label="right"];',
        '  "join" [label="join"];',
        '  "last" [label="last"];',
        "",
        '  "fan_in_join" [shape=ellipse, fillcolor=lightgoldenrod, label="fan-in"];',
        '  "left" -> "fan_in_join";',
        '  "right" -> "fan_in_join";',
        '  "fan_in_join" -> "join" [label="both"];',
        '  "split" -> "left";',
        '  "split" -> "right";',
        '  "join" -> "last" [style=dashed, label="conditional"];',
        '  "last" -> "split" [label="go again"];',
        "}",
    ]


def nested(depth):
    workflow = WorkflowBuilder(node("leaf")).build()
    for _ in range(depth):
        workflow = WorkflowBuilder(workflow.bind_as_executor("sub")).build()
    return workflow


def test_sub_workflows_are_frames_whose_nodes_have_names_of_their_own():
    assert nested(2).to_mermaid_string().splitlines()[1:] == [
        '  sub["sub (Start)"];',
        '  subgraph cluster_sub["sub-workflow: sub"]',
        '    sub_sub["sub (Start)"];',
        '    subgraph cluster_sub_sub["sub-workflow: sub"]',
        '      sub_sub_leaf["leaf (Start)"];',
        "    end",
        "  end",
    ]
    dot = nested(2).to_dot_string()
    assert re.findall(r'^ *"(.*?)" \[', dot, re.MULTILINE) == ["sub", "sub/sub", "sub/sub/leaf"]
    assert len(set(re.findall(r"subgraph (cluster_\w+) \{", dot))) == 2


def test_nesting_deeper_than_the_call_stack_is_drawn():
    depth = sys.getrecursionlimit() + 1
    assert nested(depth).to_mermaid_string().count("subgraph ") == depth


def test_an_id_that_looks_like_a_path_is_not_merged_with_the_nested_node():
    workflow = WorkflowBuilder(node("sub/leaf")).add_edge("sub/leaf", nested(0).bind_as_executor("sub")).build()
    assert len(set(re.findall(r'^ *"(.*?)" \[', workflow.to_dot_string(), re.MULTILINE))) == 3
    assert len(set(re.findall(r'^ *(\w+)\["', workflow.to_mermaid_string(), re.MULTILINE))) == 3


def test_mermaid_keeps_any_text_as_text():
    drawing = awkward_workflow().to_mermaid_string()
    nodes = re.findall(r'^  (\w+)\["((?:[\w -]|#\d+;|<br/>)*)"\];$', drawing, re.MULTILINE | re.UNICODE)
    shown = [re.sub(r"#(\d+);", lambda code: chr(int(code[1])), text).replace("<br/>", "\n") for _, text in nodes]
    assert shown == AWKWARD
    names = {name for name, _ in nodes}
    assert len(names) == len(AWKWARD)
    assert not names & {"end", "subgraph", "constructor"}
    assert not re.search(r"%%|`|<script|direction\s", drawing)


def test_characters_that_cannot_be_drawn_are_spelt_out():
    workflow = WorkflowBuilder(node("a\0\ud800")).build()
    assert rb"a\\x00\\ud800" in workflow.to_dot_string().encode()
    assert b"a#92;x00#92;ud800" in workflow.to_mermaid_string().encode()


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_shows_any_text_as_it_was_given():
    source = awkward_workflow().to_dot_string().encode()
    svg = ElementTree.fromstring(subprocess.run(["dot", "-Tsvg"], input=source, capture_output=True, check=True).stdout)
    shown = {"node": [], "edge": [], "cluster": [], "graph": []}
    for group in svg.iterfind(".//{*}g"):
        shown[group.get("class")].append("\n".join(line.text for line in group.iterfind("{*}text")))
    assert sorted(shown["node"]) == sorted([*AWKWARD, "start\n(Start)", *["inner\n(Start)"] * len(AWKWARD)])
    assert sorted(shown["edge"]) == sorted(AWKWARD * 2)
    assert sorted(shown["cluster"]) == sorted(f"sub-workflow: {text}" for text in AWKWARD)
