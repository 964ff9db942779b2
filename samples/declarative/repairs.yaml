# An agent interviews a tenant until it can fill in a record. The record decides what happens, and becomes the
# arguments of a second agent, in a conversation of its own.
# Input: what is broken.
kind: Workflow
trigger:
  kind: OnConversationStart
  id: repairs
  actions:
    - kind: InvokeAzureAgent
      id: interview
      conversationId: =System.ConversationId
      agent:
        name: Receptionist
      input:
        externalLoop:
          when: =IsBlank(Local.Report.room)
      output:
        responseObject: Local.Report

    - kind: ConditionGroup
      id: triage
      conditions:
        - id: can_wait
          condition: =Not(Local.Report.urgent)
          actions:
            - kind: SendActivity
              id: schedule
              activity: We will look at the {Local.Report.room} this week.
            - kind: EndWorkflow
              id: scheduled

    - kind: CreateConversation
      id: open_dispatch
      conversationId: Local.Dispatch

    - kind: InvokeAzureAgent
      id: dispatch
      conversationId: =Local.Dispatch
      agent:
        name: Dispatcher
      input:
        arguments:
          room: =Local.Report.room
          fault: =Local.Report.fault
