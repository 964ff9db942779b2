"""An orchestration whose agent is renamed while a session waits."""

import pytest

from agent_workflows.agents import AgentWorkflowBuilder, ApprovalRequiredAIFunction, ChatRole
from tests.agents.teams import Team, call, finish, outputs, say, until_approval


def handoff(triage, specialist):
    builder = AgentWorkflowBuilder.create_handoff_builder_with(triage).with_handoff(triage, specialist)
    return builder.enable_return_to_previous().with_name("desk")


@pytest.mark.parametrize("is_gated", [False, True], ids=["after the handoff", "before it"])
async def test_a_handoff_goes_on_when_its_next_speaker_is_renamed(deploy, is_gated):
    team = Team(None)

    def log() -> None: ...

    def route(prompt):
        is_first = not any(message.role is ChatRole.TOOL for message in prompt)
        return [*[call("log")] * (is_gated and is_first), call("handoff_to_1", call_id="over")]

    def desk(name):
        return handoff(team.agent("triage", route, [ApprovalRequiredAIFunction(log)]), team.agent(name, lambda _: name))

    def old():
        return desk("clerk").build()

    def new():
        return desk("teller").with_version(2).with_migration(1, renamed={"clerk": "teller"}).build()

    async with deploy(old) as environment, await environment.open_streaming(old(), "s") as run:
        await say(run, "Hello.")
        await (until_approval(run) if is_gated else finish(run))
    async with deploy(new) as environment, await environment.attach(new(), "s") as run:
        await finish(run)
        await say(run, "Again.")
        assert outputs(await finish(run))[-1][-1].text == "teller"
