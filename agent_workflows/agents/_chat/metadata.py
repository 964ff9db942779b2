"""What a chat client says about itself."""

import attrs


@attrs.frozen
class ChatClientMetadata:
    """Names a client's service and model in spans. A client gives it from `get_service(ChatClientMetadata)`."""

    provider_name: str | None = None
    provider_uri: str | None = None
    default_model_id: str | None = None
