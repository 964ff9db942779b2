"""Agents with retries, deadlines, services, maps and failure edges."""

import anyio
import pytest

from agent_workflows import (
    ConfigurationError,
    ExecutorFailure,
    ExecutorOptions,
    RequestClosedError,
    RetryPolicy,
    WorkflowBuilder,
    bind_as_executor,
    bind_map,
    open_environment,
)
from agent_workflows.agents import (
    AIAgentHostOptions,
    ChatClientError,
    ChatRole,
    ToolContext,
)
from agent_workflows.testing import ManualClock, ScriptedChatClient
from tests.agents.teams import KINDS, Team, answer, call, finish, outputs, say, texts, until_approval, watch

RETRY = ExecutorOptions(retry=RetryPolicy(3, initial_delay=0))


@pytest.fixture(params=["memory", "sqlite", "temporal"])
def url(request, tmp_path):
    if request.param == "temporal":
        return request.getfixturevalue("temporal_url")
    return "memory:" if request.param == "memory" else f"sqlite:///{tmp_path}/runs.db"


class Unsteady(Team):
    """Each model call fails the first time that it is made."""

    def agent(self, name, reply, tools=()):
        def fail_first(prompt):
            if self.prompts.count((name, prompt)) == 1:
                raise ChatClientError("Overloaded.", 529)
            return reply(prompt)

        return super().agent(name, fail_first, tools)


@pytest.mark.parametrize("kind", KINDS)
async def test_an_orchestration_retries_failed_model_calls_and_pays_once(deploy, kind):
    steady, team = Team(kind), Unsteady(kind)

    said = []
    for build in (steady.build, lambda: team.builder().with_executor_options(RETRY).build()):
        async with deploy(build) as environment, await environment.open_streaming(build()) as run:
            await say(run, "pay")
            said.append([texts(output) for output in outputs(await finish(run))])

    assert said[0] == said[1]
    assert len(team.payments) == 1


async def test_a_model_that_hangs_is_timed_out_and_asked_again(deploy):
    async def reply(prompt):
        return await anyio.sleep_forever() if len(model.prompts) == 1 else "Here."

    model = ScriptedChatClient(reply)

    def build():
        options = ExecutorOptions(timeout=0.2, retry=RETRY.retry)
        return WorkflowBuilder(model.as_ai_agent(name="a").bind_as_executor(options)).build()

    async with deploy(build) as environment, await environment.open_streaming(build()) as run:
        await say(run, "Hello?")
        await watch(run)

    assert [texts(prompt) for prompt in model.prompts] == [["Hello?"], ["Hello?"]]


@pytest.mark.parametrize("kind", KINDS)
async def test_a_call_that_nobody_approves_in_time_is_denied(url, kind):
    team, clock = Team(kind), ManualClock()

    def build():
        return team.builder().with_approval_timeout(3600).build()

    async with (
        open_environment(url, [build], clock=clock) as environment,
        await environment.open_streaming(build()) as run,
    ):
        await say(run, "pay")
        request = await until_approval(run)
        await clock.advance(3599)
        assert run.pending_requests == [request]
        await clock.advance(1)
        assert len(outputs(await watch(run))) == 1
        with pytest.raises(RequestClosedError):
            await run.send_response(answer(request))

    assert team.payments == []
    *_, last = (prompt for name, prompt in team.prompts if name == "cashier")
    assert last[-1].contents[0].result == "The call was not approved, and did not run. Nobody answered in time."


def test_intercepted_approvals_cannot_have_a_deadline():
    with pytest.raises(ConfigurationError, match="Intercepted"):
        AIAgentHostOptions(approval_timeout=1, intercept_user_input_requests=True)


class Bank:
    pass


async def test_a_tool_knows_its_services_owner_and_session(url):
    bank, seen = Bank(), []

    def look(context: ToolContext):
        seen.append((context.get_service(Bank), context.owner, context.session_id))

    def agent():
        model = ScriptedChatClient(lambda prompt: "Seen." if prompt[-1].role is ChatRole.TOOL else call("look"))
        return model.as_ai_agent(name="a", tools=[look])

    def build():
        return WorkflowBuilder(agent()).build()

    async with (
        open_environment(url, [build], services={Bank: bank}) as environment,
        await environment.for_owner("alice").run(build(), "Look.", "s"),
    ):
        pass
    outside = await agent().run("Look.")

    assert seen == [(bank, "alice", "s")]
    assert outside.messages[1].contents[0].is_error


async def test_a_map_over_an_agent_gives_each_items_reply_after_its_own_approval(deploy):
    team = Team("sequential")

    def build():
        each = bind_map(team.cashier(), "each")
        return WorkflowBuilder(each).with_output_from(each).build()

    async with deploy(build) as environment, await environment.run_streaming(build(), ["one", "two"]) as run:
        await watch(run)
        first, second = run.pending_requests
        await run.send_responses([answer(second, False), answer(first)])
        [replies] = outputs(await watch(run))

    assert [reply.text for reply in replies] == ["settled", "refused"]
    assert len(team.payments) == 1


async def test_an_agent_goes_on_after_a_failure_edge_took_its_failed_model_call(deploy):
    team, failures = Team("sequential"), []

    async def fail_once_after_paying(messages, session, options, inner):
        if not messages and not failures:
            raise ChatClientError("Down.")
        return await inner.run(messages, session, options)

    async def note(failure: ExecutorFailure) -> None:
        failures.append(failure.error.message)

    def build():
        agent = team.cashier().as_builder().use(run_func=fail_once_after_paying).build()
        return WorkflowBuilder(agent).add_failure_edge(agent, bind_as_executor(note, "note")).build()

    async with deploy(build) as environment, await environment.open_streaming(build()) as run:
        await say(run, "pay")
        await finish(run)
        assert (failures, len(team.payments)) == (["Down."], 1)
        await say(run, "again")
        await watch(run)
        assert (len(run.pending_requests), len(team.payments)) == (1, 1)

    assert texts(team.prompts[-1][1]) == ["pay", "settled", "again"]


async def test_equal_items_of_a_map_pay_under_keys_of_their_own(deploy):
    team = Team("sequential")

    def build():
        each = bind_map(team.build(), "each")
        return WorkflowBuilder(each).with_output_from(each).build()

    async with deploy(build) as environment, await environment.run_streaming(build(), ["pay", "pay"]) as run:
        await watch(run)
        await run.send_responses([answer(request) for request in run.pending_requests])
        [conversations] = outputs(await watch(run))

    assert [each[-1].text for each in conversations] == ["checked", "checked"]
    assert len(set(team.payments)) == len(team.payments) == 2


async def test_a_failed_model_call_fails_only_its_own_item(deploy):
    def reply(prompt):
        if prompt[-1].text == "bad":
            raise ChatClientError("Down.")
        return prompt[-1].text.upper()

    def build():
        each = bind_map(ScriptedChatClient(reply).as_ai_agent(name="a"), "each", return_failures=True)
        return WorkflowBuilder(each).with_output_from(each).build()

    async with deploy(build) as environment, await environment.run_streaming(build(), ["one", "bad", "two"]) as run:
        [(first, failure, last)] = outputs(await watch(run))

    assert (first.text, failure.error.message, last.text) == ("ONE", "Down.", "TWO")
