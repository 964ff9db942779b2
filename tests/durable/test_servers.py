"""What is particular to the environments on PostgreSQL and Temporal."""

import anyio
import pytest
from temporalio.worker import Worker

from agent_workflows import WorkflowBuilder, open_environment
from agent_workflows.durable import PostgresExecutionEnvironment, open_durable_environment
from agent_workflows.testing import check_environment
from tests.durable import flows
from tests.durable.flows import outputs_when_idle, step, until_status

pytestmark = pytest.mark.usefixtures("scratch")


async def test_our_options_are_taken_out_of_the_url_and_the_rest_goes_to_libpq(postgres_url):
    import psycopg

    url = f"{postgres_url}{'&' if '?' in postgres_url else '?'}lease=7&application_name=claims%20desk&max_crashes=2"
    async with open_environment(url.replace("postgresql://", "postgres://"), [flows.approval]) as environment:
        assert isinstance(environment, PostgresExecutionEnvironment)
        with psycopg.connect(postgres_url) as connection:
            sql = "SELECT DISTINCT application_name FROM pg_stat_activity WHERE datname = current_database()"
            assert ("claims desk",) in connection.execute(sql).fetchall()


@pytest.mark.either_loop
async def test_the_promises_hold_through_a_pooler(pgbouncer_url):
    await check_environment(lambda workflows: open_environment(pgbouncer_url, workflows))


async def test_a_database_goes_to_temporal_and_back_with_its_sessions(postgres_url, temporal_url):
    urls = [postgres_url, temporal_url, postgres_url]
    async with open_durable_environment(urls[0], [flows.rounds], worker=False) as environment:
        await environment.submit(flows.rounds(), "s", messages=[0])
    for number, url in enumerate(urls):
        async with open_durable_environment(url, [flows.rounds]) as environment:
            await until_status(environment, "s", "paused")
            (found,) = await environment.list_requests()
        assert found.request.data == number
        # The answer is still unhandled when the next kind of worker comes.
        async with open_durable_environment(url, [flows.rounds], worker=False) as environment:
            await environment.submit(flows.rounds(), "s", responses=[found.request.create_response(number < 2)])
    async with open_durable_environment(postgres_url, [flows.rounds]) as environment:
        assert (await outputs_when_idle(environment, "s"))[-1] == "tally-2=9"
    assert len(flows.calls()) == len({call.key for call in flows.calls()}) == 18


async def test_names_of_any_length_fit_temporals_limits(temporal_url):
    def build():
        only = step("only", flows.forward)
        return WorkflowBuilder(only).with_name("n" * 200).with_output_from(only).build()

    url = f"{temporal_url}&task_queue={'é' * 500}"
    await flows.submit_from_afar(url, build, "go")
    async with open_durable_environment(url, [build]) as environment:
        assert await outputs_when_idle(environment, "s") == ["go"]


async def test_a_temporal_worker_that_ends_is_reported_and_started_again(temporal_url, monkeypatch, caplog):
    run, has_failed = Worker.run, []

    async def fail_once(worker):
        if not has_failed:
            has_failed.append(True)
            async with anyio.create_task_group() as group:
                group.start_soon(run, worker)
                await flows.until(lambda: worker.is_running)
                await worker.shutdown()
            raise RuntimeError("Activity worker failed")
        await run(worker)

    monkeypatch.setattr(Worker, "run", fail_once)
    async with open_durable_environment(temporal_url, [flows.approval]) as environment:
        await flows.until(lambda: "starts again: Activity worker failed" in caplog.text)
        await flows.submit_from_afar(temporal_url, flows.approval, "expense")
        await until_status(environment, "s", "paused")
