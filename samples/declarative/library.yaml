# A chat with an agent that has tools, one of which waits for approval. Say "bye" to end it.
# Input: a question about books.
kind: Workflow
trigger:
  kind: OnConversationStart
  id: library
  actions:
    - kind: InvokeAzureAgent
      id: serve
      conversationId: =System.ConversationId
      agent:
        name: Librarian

    - kind: RequestExternalInput
      id: listen

    - kind: ConditionGroup
      id: stay_or_go
      conditions:
        - id: stays
          condition: =Lower(System.LastMessageText) <> "bye"
          actions:
            - kind: GotoAction
              id: serve_again
              actionId: serve
