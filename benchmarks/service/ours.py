"""This library, with its defaults. Its worker is in this process, and by default each call builds its workflow."""

from contextlib import nullcontext

from anyio.lowlevel import checkpoint

from agent_workflows import (
    RequestPort,
    Workflow,
    WorkflowBuilder,
    WorkflowOutputEvent,
    bind_as_executor,
    bind_map,
    open_environment,
)
from benchmarks.case import Case
from benchmarks.databases import environment_url
from benchmarks.engines.ours import read_output
from benchmarks.service.load import STEPS, TOKEN, TOKENS, TURNS, Approvals, model_server, time_map, time_sessions


async def approvals(case: Case) -> None:
    work = Approvals(case)

    async def add(number: int) -> int:
        return work.step(number)

    def build() -> Workflow:
        before, after = ([bind_as_executor(add, f"{side}{index}") for index in range(STEPS)] for side in "ab")
        chain = [*before[1:], RequestPort.create(int, int, "ask"), *after]
        return WorkflowBuilder(before[0]).add_chain(before[0], chain).with_output_from(after[-1]).build()

    def for_a_call() -> Workflow:
        return environment.get_workflow("a0") if "built" in case.options else build()

    async def one(number: int, session_id: str) -> int:
        async with await environment.run(for_a_call(), number, session_id) as run:
            (request,) = run.pending_requests
        answer = request.create_response(work.answer(request.data))
        async with await environment.attach(for_a_call(), session_id) as attached:
            await attached.send_response(answer)
            return await read_output(attached)

    with environment_url(case) as url:
        async with open_environment(url, [build]) as environment:
            await work.measure(one)


async def tokens(case: Case) -> None:
    from agent_workflows.agents import AgentResponseUpdateEvent, AgentWorkflowBuilder, TurnToken
    from agent_workflows.agents.openai import OpenAIChatClient

    def build() -> Workflow:
        return AgentWorkflowBuilder.build_sequential(*(client.as_ai_agent(name=f"a{n}") for n in range(TURNS)))

    async def one(number: int, session_id: str) -> int:
        async with await environment.run_streaming(build(), "go", session_id) as run:
            await run.try_send_message(TurnToken(emit_events=True))
            async for event in run.watch_stream():
                number += isinstance(event, AgentResponseUpdateEvent) and event.update.text == TOKEN
        return number

    with model_server() as base_url, environment_url(case) if case.options else nullcontext("memory:") as url:
        client = OpenAIChatClient("m", base_url=base_url)
        async with open_environment(url, [build]) as environment:
            await time_sessions(case, one, TURNS * TOKENS)


async def map_items(case: Case) -> None:
    async def item(number: int) -> int:
        await checkpoint()
        return case.increment(number)

    def build() -> Workflow:
        each = bind_map(bind_as_executor(item, "item"), "items", max_concurrency=case.size)
        return WorkflowBuilder(each).with_output_from(each).build()

    async def run(numbers: list[int]) -> list[int]:
        async with await environment.run_streaming(workflow, numbers) as run:
            outputs: list[list[int]] = [e.data async for e in run.watch_stream() if isinstance(e, WorkflowOutputEvent)]
        return outputs[0]

    workflow = build()
    with environment_url(case) if case.options else nullcontext("memory:") as url:
        async with open_environment(url, [build]) as environment:
            await time_map(case, run)
