"""DBOS, with its defaults."""

from dbos import DBOS, SetWorkflowID

from benchmarks.case import Case
from benchmarks.databases import database_url
from benchmarks.service.load import STEPS, Approvals

PATIENCE_SECONDS = 600


async def approvals(case: Case) -> None:
    work = Approvals(case)

    async def add(number: int) -> int:
        return work.step(number)

    async def approve(number: int) -> int:
        for _ in range(STEPS):
            number = await step(number)
        await DBOS.set_event_async("ask", number)
        number = await DBOS.recv_async(timeout_seconds=PATIENCE_SECONDS)
        for _ in range(STEPS):
            number = await step(number)
        return number

    async def one(number: int, session_id: str) -> int:
        with SetWorkflowID(session_id):
            handle = await DBOS.start_workflow_async(workflow, number)
        question = await DBOS.get_event_async(session_id, "ask", PATIENCE_SECONDS)
        await DBOS.send_async(session_id, work.answer(question))
        return int(await handle.get_result())

    with database_url(case) as url:
        DBOS(config={"name": "approvals", "system_database_url": url, "log_level": "ERROR"})
        step, workflow = DBOS.step()(add), DBOS.workflow()(approve)
        DBOS.launch()
        try:
            await work.measure(one)
        finally:
            DBOS.destroy(destroy_registry=True)
