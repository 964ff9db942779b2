# Three agents take turns in one conversation.
# Input: a list of changes.
kind: Workflow
trigger:
  kind: OnConversationStart
  id: release_notes
  actions:
    - kind: InvokeAzureAgent
      id: sort
      conversationId: =System.ConversationId
      agent:
        name: Sorter

    - kind: InvokeAzureAgent
      id: draft
      conversationId: =System.ConversationId
      agent:
        name: Writer

    - kind: InvokeAzureAgent
      id: tighten
      conversationId: =System.ConversationId
      agent:
        name: Editor
