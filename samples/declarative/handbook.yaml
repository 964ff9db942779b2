# Lists the tools of the MCP server at HANDBOOK_URL, calls its `search`, and has an agent explain the result.
# Input: a question.
kind: Workflow
trigger:
  kind: OnConversationStart
  id: handbook
  actions:
    - kind: InvokeMcpTool
      id: list_tools
      serverUrl: =Env.HANDBOOK_URL
      toolName: tools/list
      output:
        autoSend: false
        result: Local.Catalog

    - kind: SendActivity
      id: show_tools
      activity: The server offers {Concat(First(Local.Catalog).tools, name, ", ")}.

    - kind: InvokeMcpTool
      id: search
      serverUrl: =Env.HANDBOOK_URL
      serverLabel: handbook
      toolName: search
      requireApproval: true
      arguments:
        query: =System.LastMessageText
      conversationId: =System.ConversationId
      output:
        autoSend: false

    - kind: InvokeAzureAgent
      id: explain
      conversationId: =System.ConversationId
      agent:
        name: Explainer
      input:
        messages: Answer my question from that.
