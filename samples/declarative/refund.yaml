# Calls a function without a model, once a person has approved it.
# Input: an order number.
kind: Workflow
trigger:
  kind: OnConversationStart
  id: refund
  actions:
    - kind: InvokeFunctionTool
      id: pay_back
      functionName: refund
      requireApproval: true
      arguments:
        order: =System.LastMessageText
      output:
        autoSend: false
        result: Local.Outcome

    - kind: SendActivity
      id: report
      activity: "{Local.Outcome}"
