"""The lists of sessions and of open requests. Each call reads one page, however many sessions there are."""

import re
from typing import Any

import attrs

from agent_workflows import ConfigurationError
from agent_workflows._front_ends.questions import preview_of
from agent_workflows._front_ends.searching import read_attributes
from agent_workflows._inspector import activity
from agent_workflows.durable import DurableExecutionEnvironment, SessionInfo, SessionStatus

PAGE = 50
SEARCHED_AT_ONCE = 1000
# Up to a comma that is not in double quotes.
_PAIR = re.compile(r'(?:"(?:[^"\\]|\\.)*"|[^,])+')


def heading(info: SessionInfo) -> dict[str, Any]:
    return {
        "session": info.session_id,
        "owner": info.owner,
        "workflow": info.workflow_name,
        "workflow_version": info.workflow_version,
        "status": info.status.value,
        "is_stranded": activity.is_stranded(info),
        "updated": info.updated_at.isoformat(),
        "wakes_at": info.wakes_at and info.wakes_at.isoformat(),
        "attributes": dict(info.attributes),
    }


@attrs.frozen
class Listing:
    """`search` is attributes, as `name=value, name=value`, or else text. `after` is a page's `next`."""

    environment: DurableExecutionEnvironment
    all_owners: bool
    search: str
    after: str | None

    async def sessions(self, status: str) -> dict[str, Any]:
        """Newest first. No index finds a part of an id, so text is looked for in a stretch of sessions at a time."""
        if status not in ("", *(each.value for each in SessionStatus)):
            raise ConfigurationError(f"There is no status {status!r}.")
        size = SEARCHED_AT_ONCE if self._text else PAGE
        read = await self.environment.list_sessions(
            SessionStatus(status) if status else None,
            all_owners=self.all_owners,
            attributes=await self._attributes(),
            limit=size + 1,
            start_after=self.after,
            newest_first=True,
        )
        found = [each for each in read[:size] if self._has_text(each.session_id, each.workflow_name, each.owner)]
        shown = found[:PAGE]
        last = shown[-1] if found[PAGE:] else read[size - 1] if read[size:] else None
        if self._text and not self.after and (named := await self.environment.get_session(self._text)):
            others = (each for each in shown if (each.session_id, each.owner) != (named.session_id, named.owner))
            shown = [named, *others] if status in ("", named.status.value) else shown
        return {"rows": [heading(each) for each in shown], "next": last and last.cursor}

    async def requests(self) -> dict[str, Any]:
        """Oldest first. Text is a port's id."""
        read = await self.environment.list_requests(
            all_owners=self.all_owners,
            port_id=self._text or None,
            attributes=await self._attributes(),
            limit=PAGE + 1,
            start_after=self.after,
        )
        rows = [
            {
                "session": each.session_id,
                "owner": each.owner,
                "request_id": each.request.request_id,
                "port_id": each.request.port_info.port_id,
                "asked_at": each.asked_at.isoformat(),
                "expires_at": each.request.expires_at and each.request.expires_at.isoformat(),
                "preview": preview_of(each.request),
            }
            for each in read[:PAGE]
        ]
        return {"rows": rows, "next": read[PAGE - 1].cursor if read[PAGE:] else None}

    async def counts(self) -> dict[str, int]:
        """By status. It takes longer the more sessions there are, so the page polls it only while they are few."""
        counts = await self.environment.count_sessions(all_owners=self.all_owners, attributes=await self._attributes())
        return {each.value: counts.get(each, 0) for each in SessionStatus}

    @property
    def _text(self) -> str:
        return "" if "=" in self.search else self.search.strip()

    def _has_text(self, *names: str | None) -> bool:
        return any(self._text.casefold() in name.casefold() for name in names if name)

    async def _attributes(self) -> dict[str, Any] | None:
        if "=" not in self.search:
            return None
        pairs = ["=".join(map(str.strip, each.split("=", 1))) for each in _PAIR.findall(self.search) if each.strip()]
        return await read_attributes(self.environment, pairs, self.all_owners)
