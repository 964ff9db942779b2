"""The options of one built workflow, in the form that its actions use."""

import json
import re
from collections.abc import Iterable

from agent_workflows import ConfigurationError, SecretString
from agent_workflows._formulas import FormulaError, Value, to_value
from agent_workflows.declarative._local_provider import LocalAgentProvider
from agent_workflows.declarative._options import DeclarativeWorkflowOptions

_MASK = str(SecretString(""))
_CREDENTIAL_HEADER = re.compile("auth|key|token|secret|password|cookie|credential|signature", re.IGNORECASE)


class Settings:
    def __init__(self, options: DeclarativeWorkflowOptions) -> None:
        self.provider = LocalAgentProvider() if options.agent_provider is None else options.agent_provider
        self.has_agents = options.agent_provider is not None
        self.http_request_handler = options.http_request_handler
        self.mcp_tool_handler = options.mcp_tool_handler
        self.conversation_id = options.conversation_id
        self._configuration = dict(options.configuration or {})
        self.environment: dict[str, Value] = {}
        self._hidden_in_errors: set[str] = set()
        self._hidden_in_replies: set[str] = set()

    def expose(self, names: Iterable[str]) -> None:
        """Puts in `environment` the settings that the file names. One that is not configured is blank, as in .NET."""
        for name in names:
            value = self._configuration.get(name)
            try:
                plain = value.get_secret_value() if isinstance(value, SecretString) else value
                self.environment[name] = None if plain == "" else to_value(plain)
            except FormulaError:
                raise ConfigurationError(f"configuration[{name!r}] must be text or a SecretString.") from None

    def is_secret(self, name: str) -> bool:
        return isinstance(self._configuration.get(name), SecretString)

    def note_header(self, header: str, setting: str) -> None:
        """A plain setting in another header may be an API version, which a reply must be free to hold."""
        if isinstance(value := self.environment.get(setting), str) and (value := value.strip()):
            self._hidden_in_errors.add(value)
            if self.is_secret(setting) or _CREDENTIAL_HEADER.search(header):
                self._hidden_in_replies.add(value)

    def masked_error(self, text: str) -> str:
        return _masked(text, self._hidden_in_errors)

    def masked_reply(self, text: str) -> str:
        """A server may echo what it was sent, and its reply is saved."""
        return _masked(text, self._hidden_in_replies)


def _masked(text: str, secrets: set[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = re.sub("".join(map(_spellings, secret)), _MASK, text)
    return text


def _spellings(character: str) -> str:
    """Writers of JSON and of URLs differ in which characters they escape, so any may be."""
    in_url = "".join(f"%{byte:02x}" for byte in character.encode(errors="replace"))
    in_json = r"\/" if character == "/" else json.dumps(character)[1:-1]
    exact = "|".join(map(re.escape, dict.fromkeys([in_json, character])))
    return rf"(?:(?i:\\u{ord(character):04x}|{in_url})|{exact})"
