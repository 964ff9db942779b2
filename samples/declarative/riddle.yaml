# Two agents talk until one is satisfied, for three rounds at most.
# Input: a riddle.
kind: Workflow
trigger:
  kind: OnConversationStart
  id: riddle
  actions:
    - kind: InvokeAzureAgent
      id: guess
      conversationId: =System.ConversationId
      agent:
        name: Guesser

    - kind: InvokeAzureAgent
      id: judge
      conversationId: =System.ConversationId
      agent:
        name: Judge
      output:
        messages: Local.Verdict

    - kind: SetVariable
      id: count_round
      variable: Local.Rounds
      value: =Local.Rounds + 1

    - kind: ConditionGroup
      id: decide
      conditions:
        - id: solved
          condition: =StartsWith(MessageText(Local.Verdict), "Solved")
          actions:
            - kind: SendActivity
              id: cheer
              activity: Solved in round {Local.Rounds}.
        - id: rounds_left
          condition: =Local.Rounds < 3
          actions:
            - kind: GotoAction
              id: next_round
              actionId: guess
      elseActions:
        - kind: SendActivity
          id: give_up
          activity: The riddle wins.
