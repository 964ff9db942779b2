"""One process of the kill test: `python -m tests.agents.mcp_approval_child LOOP DATABASE SERVER LEDGER ask|approve`."""

import sys
from pathlib import Path

import anyio

from agent_workflows import open_environment
from agent_workflows.agents import AgentWorkflowBuilder, ApprovalRequiredAIFunction, ChatRole
from agent_workflows.agents.mcp import HttpClientTransport, McpClient, StdioClientTransport
from agent_workflows.testing import ScriptedChatClient
from tests.agents.teams import finish, outputs, say, until_approval


async def main(database, server, ledger, step):
    def model(prompt):
        if prompt[-1].role is ChatRole.TOOL:
            return prompt[-1].contents[0].result
        return ScriptedChatClient.call("bank_pay", {"amount": 5, "ledger": ledger})

    def build():
        gated = [ApprovalRequiredAIFunction(tool) for tool in tools]
        return AgentWorkflowBuilder.build_sequential(ScriptedChatClient(model).as_ai_agent(name="cashier", tools=gated))

    if server == "stdio":
        transport = StdioClientTransport(command=sys.executable, arguments=[Path(__file__).with_name("mcp_server.py")])
    else:
        transport = HttpClientTransport(endpoint=server)
    async with await McpClient.create(transport) as client:
        tools = await client.list_tools()
        async with open_environment(database, workflows=[build]) as environment:
            if step == "ask":
                async with await environment.open_streaming(build(), "bill") as run:
                    await say(run, "Pay the bill.")
                    print((await until_approval(run)).data.tool_call.name, flush=True)
                    await anyio.sleep_forever()
            async with await environment.attach(build(), "bill") as run:
                request = await until_approval(run)
                await run.send_response(request.create_response(request.data.create_response(True)))
                (output,) = outputs(await finish(run))
    print(output[-1].text)


if __name__ == "__main__":
    anyio.run(main, *sys.argv[2:], backend=sys.argv[1])
