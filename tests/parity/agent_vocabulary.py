"""The agents and orchestrations of the recordings.

A durable worker builds the workflow again whenever it likes, so call logs and scripts' places live in `stage.notes`.
A place is keyed by `stage.builds`, so a script starts afresh with each `build` action, not with each call of a factory.
"""

from agent_workflows.agents import (
    AgentResponse,
    AgentResponseUpdate,
    AgentWorkflowBuilder,
    AIAgent,
    AIAgentHostOptions,
    ChatRole,
    FunctionCallContent,
    RoundRobinGroupChatManager,
    as_ai_agent,
)
from tests.parity.values import ScenarioError, encode, evaluate


class ScriptedAgent(AIAgent):
    def __init__(self, spec, stage):
        super().__init__(id=spec["id"], name=spec["id"], description=f"{spec['id']} agent")
        self._replies, self._stage = spec["replies"], stage

    async def run_core(self, messages, session, options):
        return AgentResponse.from_updates([update async for update in self._reply(messages, options, False)])

    def run_core_streaming(self, messages, session, options):
        return self._reply(messages, options, True)

    async def _reply(self, messages, options, streaming):
        notes, place = self._stage.notes, (self._stage.builds, self.id)
        number = notes[place] = notes.get(place, -1) + 1
        tools = options.chat_options.tools if options and options.chat_options else ()
        call = {"shown": [encode(message) for message in messages], "streaming": streaming}
        if tools:
            call["tools"] = [[tool.name, tool.description] for tool in tools]
        notes.setdefault("calls", {}).setdefault(self.id, []).append(call)
        reply = self._replies[min(number, len(self._replies) - 1)]
        if "raise" in reply:
            raise ScenarioError(reply["raise"])
        pieces = list(reply["chunks"])
        if "call_tool" in reply:
            pieces.append(FunctionCallContent(f"{self.id}-{number}", tools[reply["call_tool"]].name))
        for piece in pieces:
            yield AgentResponseUpdate(ChatRole.ASSISTANT, piece, author_name=self.name)


def take_agent_calls(stage):
    return stage.notes.pop("calls", {})


def make_agent_executor(spec, stage):
    options = AIAgentHostOptions(
        emit_agent_update_events=spec.get("emit_updates"),
        emit_agent_response_events=spec.get("emit_responses", False),
        forward_incoming_messages=spec.get("forward_incoming", True),
        reassign_other_agents_as_users=spec.get("reassign_others_as_users", True),
    )
    return ScriptedAgent(spec, stage).bind_as_executor(options)


def build_orchestration(graph, stage):
    by_id = {spec["id"]: ScriptedAgent(spec, stage) for spec in graph["agents"]}
    agents = list(by_id.values())
    match graph["orchestration"]:
        case "sequential":
            chain_only = graph.get("chain_only_agent_responses", False)
            return AgentWorkflowBuilder.build_sequential(agents, chain_only_agent_responses=chain_only)
        case "concurrent":
            return AgentWorkflowBuilder.build_concurrent(agents)
        case "group_chat":
            builder = AgentWorkflowBuilder.create_group_chat_builder_with(
                lambda team: RoundRobinGroupChatManager(team, maximum_iteration_count=graph["max_iterations"])
            )
            return builder.add_participants(agents).build()
    builder = AgentWorkflowBuilder.create_handoff_builder_with(agents[0])
    for source, target in graph["handoffs"]:
        builder.with_handoff(by_id[source], by_id[target])
    return (builder.enable_return_to_previous() if graph.get("return_to_previous") else builder).build()


async def _as_agent(player, action):
    player.stage.notes["agent"] = as_ai_agent(
        player.workflow,
        execution_environment=player.mode.environment(None, False),
        include_exception_details=action.get("include_exception_details", False),
    )
    await _new_session(player, action)


async def _new_session(player, action):
    notes = player.stage.notes
    notes["session"] = await notes["agent"].create_session()


async def _reload_session(player, action):
    notes = player.stage.notes
    notes["session"] = await notes["agent"].deserialize_session(
        await notes["agent"].serialize_session(notes["session"])
    )


async def _run(player, action):
    notes = player.stage.notes
    player.segment["result"] = encode(await notes["agent"].run(evaluate(action["input"]), notes["session"]))


async def _stream(player, action):
    notes = player.stage.notes
    updates = notes["agent"].run_streaming(evaluate(action["input"]), notes["session"])
    player.segment["result"] = [encode(update) async for update in updates if update.contents]


AGENT_ACTIONS = {
    "as_agent": _as_agent,
    "agent_new_session": _new_session,
    "agent_reload_session": _reload_session,
    "agent_run": _run,
    "agent_stream": _stream,
}
