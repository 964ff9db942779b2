# Asks for an address again until it matches the input.
kind: Workflow
trigger:
  kind: OnConversationStart
  id: confirm
  actions:
    - kind: SetVariable
      id: keep_first
      variable: Local.First
      value: =Lower(Trim(System.LastMessageText))

    - kind: Question
      id: ask_again
      variable: Local.Second
      entity: EmailPrebuiltEntity
      prompt: Type your address once more.
      invalidPrompt: That is not an email address.

    - kind: ConditionGroup
      id: compare
      conditions:
        - id: differs
          condition: =Lower(Local.Second) <> Local.First
          actions:
            - kind: SendActivity
              id: point_out
              activity: That is not {Local.First}.
            - kind: GotoAction
              id: retry
              actionId: ask_again

    - kind: SendActivity
      id: thank
      activity: We will write to {Local.First}.
