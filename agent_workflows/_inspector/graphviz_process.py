"""A script: reads a graph's sizes as JSON, and writes where Graphviz puts its parts. It imports nothing of ours.

Graphviz counts in points upward from the bottom, and takes a node's size in inches.
"""

import json
import sys
from typing import Any

import pygraphviz  # type: ignore[import-untyped]

_POINTS_PER_INCH = 72
_MARGIN = 16


def lay_out(sizes: dict[str, Any]) -> dict[str, Any]:
    graph = pygraphviz.AGraph(directed=True, strict=False, rankdir=sizes["direction"], nodesep=0.2, ranksep=0.45)
    graph.node_attr.update(shape="box", fixedsize="true", label="")
    graph.edge_attr.update(arrowhead="none")
    for index, box in enumerate(sizes["boxes"]):
        graph.add_node(index, width=box["width"] / _POINTS_PER_INCH, height=box["height"] / _POINTS_PER_INCH)
    pairs = {(each["source"], each["target"]) for each in sizes["arrows"]}
    for index, arrow in enumerate(sizes["arrows"]):
        # Graphviz draws the two arrows of a round trip on one line if only one of them has a label.
        width = arrow["label_width"] or int((arrow["target"], arrow["source"]) in pairs)
        room = f'<<table border="0"><tr><td width="{width}" height="12"></td></tr></table>>'
        graph.add_edge(arrow["source"], arrow["target"], key=index, **({"label": room} if width else {}))
    graph.layout("dot")
    left, bottom, right, top = map(float, graph.graph_attr["bb"].split(","))

    def point(text: str) -> dict[str, float]:
        x, y = map(float, text.split(","))
        return {"x": x - left + _MARGIN, "y": top - y + _MARGIN}

    edges = [graph.get_edge(each["source"], each["target"], index).attr for index, each in enumerate(sizes["arrows"])]
    return {
        "width": right - left + 2 * _MARGIN,
        "height": top - bottom + 2 * _MARGIN,
        "boxes": [point(graph.get_node(index).attr["pos"]) for index in range(len(sizes["boxes"]))],
        "arrows": [
            {"curve": list(map(point, each["pos"].split())), "middle": point(each["lp"]) if each.get("lp") else None}
            for each in edges
        ],
    }


if __name__ == "__main__":
    json.dump(lay_out(json.load(sys.stdin)), sys.stdout)
