"""pydantic-graph, which has no checkpoints."""

from typing import Any

from pydantic_graph import GraphBuilder, StepContext, reduce_sum

from benchmarks.case import Case


async def main(case: Case) -> None:
    async def advance(ctx: StepContext[None, None, int]) -> int:
        return case.increment(ctx.inputs)

    async def split(ctx: StepContext[None, None, int]) -> range:
        return range(case.size)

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
        async with graph.iter(inputs=0) as events:
            async for _ in events:
                pass
        return events.output

    await case.measure(build, run)
