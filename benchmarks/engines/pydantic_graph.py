"""pydantic-graph, which has no checkpoints."""

from dataclasses import dataclass
from typing import Any

from pydantic_graph import BaseNode, End, GraphBuilder, GraphRunContext, StepContext, reduce_sum

from benchmarks.case import Case


@dataclass
class Ping(BaseNode[None, Case, int]):
    value: int

    async def run(self, ctx: GraphRunContext[None, Case]) -> "Pong | End[int]":
        value = ctx.deps.increment(self.value)
        return Pong(value) if value < ctx.deps.limit else End(value)


@dataclass
class Pong(BaseNode[None, Case, int]):
    value: int

    async def run(self, ctx: GraphRunContext[None, Case]) -> Ping | End[int]:
        value = ctx.deps.increment(self.value)
        return Ping(value) if value < ctx.deps.limit else End(value)


async def main(case: Case) -> None:
    nodes = "nodes" in case.options

    async def advance(ctx: StepContext[None, None, int]) -> int:
        return case.increment(ctx.inputs)

    async def split(ctx: StepContext[None, None, int]) -> range:
        return range(case.size)

    def build_nodes() -> Any:
        graph = GraphBuilder(input_type=Ping, deps_type=Case, output_type=int, auto_instrument=False)
        graph.add(graph.node(Ping), graph.node(Pong), graph.edge_from(graph.start_node).to(Ping))
        return graph.build()

    def build() -> Any:
        graph = GraphBuilder(input_type=int, output_type=int, auto_instrument=False)
        ping = graph.step(advance, node_id="ping")
        if case.workload == "fan":
            first, join = graph.step(split), graph.join(reduce_sum, initial=0)
            graph.add(graph.edge_from(first).map().to(ping), graph.edge_from(ping).to(join))
            graph.add_edge(join, graph.end_node)
        else:
            first, pong = ping, graph.step(advance, node_id="pong")
            for node, other in (ping, pong), (pong, ping):
                again = graph.match(int, matches=lambda value: value < case.limit).to(other)
                choice = graph.decision().branch(again).branch(graph.match(int).to(graph.end_node))
                graph.add_edge(node, choice)
        graph.add_edge(graph.start_node, first)
        return graph.build()

    async def run(graph: Any, resume: bool = False) -> int:
        async with graph.iter(inputs=Ping(0) if nodes else 0, deps=case) as events:
            async for _ in events:
                pass
        return events.output

    await case.measure(build_nodes if nodes else build, run)
