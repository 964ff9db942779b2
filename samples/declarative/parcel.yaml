# Fetches JSON from the service at PARCEL_URL, with the key PARCEL_KEY, and has an agent explain it.
# Input: a tracking number.
kind: Workflow
trigger:
  kind: OnConversationStart
  id: parcel
  actions:
    - kind: HttpRequestAction
      id: track
      url: =Env.PARCEL_URL
      queryParameters:
        number: =System.LastMessageText
      headers:
        Authorization: ="Bearer " & Env.PARCEL_KEY
      conversationId: =System.ConversationId
      response: Local.Parcel

    - kind: SendActivity
      id: show_status
      activity: "Status: {Local.Parcel.status}"

    - kind: InvokeAzureAgent
      id: explain
      conversationId: =System.ConversationId
      agent:
        name: Explainer
      input:
        messages: What does this mean for me?
