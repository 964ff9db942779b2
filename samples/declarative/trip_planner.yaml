# A manager keeps choosing which expert works next, until it is content or has used its five turns.
# Input: the trip that you want.
kind: Workflow
trigger:
  kind: OnConversationStart
  id: trip_planner
  actions:
    - kind: SetMultipleVariables
      id: prepare
      assignments:
        - variable: Local.Experts
          value:
            - {name: Navigator, knows: routes and timetables}
            - {name: Treasurer, knows: prices}
        - variable: Local.Findings
          value: =[]

    - kind: Foreach
      id: turns
      items: =Sequence(5)
      value: Local.Turn
      actions:
        - kind: SetTextVariable
          id: brief
          variable: Local.Briefing
          value: |-
            Trip: {System.LastMessageText}
            Experts: {Concat(Local.Experts, name & " knows " & knows, "; ")}
            Found so far: {Concat(Local.Findings, Value, " ")}

        - kind: InvokeAzureAgent
          id: manage
          agent:
            name: Manager
          input:
            messages: =UserMessage(Local.Briefing)
          output:
            autoSend: false
            messages: Local.Reply

        - kind: ParseValue
          id: read_decision
          variable: Local.Decision
          value: =MessageText(Local.Reply)
          valueType:
            kind: Record
            properties:
              done: Boolean
              expert: String
              task: String

        - kind: ConditionGroup
          id: follow_decision
          conditions:
            - id: content
              condition: =Local.Decision.done
              actions:
                - kind: BreakLoop
                  id: stop
            - id: no_such_expert
              condition: =IsBlank(LookUp(Local.Experts, name = Local.Decision.expert))
              actions:
                - kind: ContinueLoop
                  id: ask_manager_again

        - kind: InvokeAzureAgent
          id: consult
          agent:
            name: =Local.Decision.expert
          input:
            messages: =UserMessage(Local.Decision.task)
          output:
            messages: Local.Reply

        - kind: EditTable
          id: note_finding
          itemsVariable: Local.Findings
          changeType: Add
          value: =MessageText(Local.Reply)

    - kind: SendActivity
      id: sum_up
      activity: "The plan: {Concat(Local.Findings, Value, \" \")}"
