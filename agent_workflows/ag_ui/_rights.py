"""What an app lets its clients do, beyond sending messages and answers."""

import attrs


@attrs.frozen(kw_only=True)
class ClientRights:
    use_client_tools: bool = False
    use_client_context: bool = False
    allow_rewind: bool = False
    state_scope: str | None = None
