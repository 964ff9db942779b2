"""The JSON form of a record. Its checksum covers the content, so that an editor may change the layout."""

import base64
import codecs
import json
import zlib
from typing import Any


class UnreadableError(Exception):
    pass


def _from_bytes(data: bytes) -> dict[str, str]:
    return {"$bytes": base64.b64encode(data).decode()}


def _to_bytes(found: dict[str, Any]) -> Any:
    # Inside a patch, "$bytes" is never a key: bytes have no fields.
    return base64.b64decode(found["$bytes"], validate=True) if "$bytes" in found else found


def _checksum(record: object) -> str:
    canonical = json.dumps(record, sort_keys=True, separators=(",", ":"), default=_from_bytes)
    return f"{zlib.crc32(canonical.encode()):08x}"


def dump(record: dict[str, Any], version: int) -> bytes:
    """One line for each field and each change."""

    def line(value: object) -> str:
        return json.dumps(value, ensure_ascii=False, default=_from_bytes)

    fields = "".join(f"    {line(name)}: {line(value)},\n" for name, value in record.items() if name != "changes")
    changes = ",\n".join(f"      {line(change)}" for change in record["changes"])
    text = (
        f'{{\n  "format": {version},\n  "checksum": "{_checksum(record)}",\n'
        f'  "checkpoint": {{\n{fields}    "changes": [\n{changes}\n    ]\n  }}\n}}\n'
    )
    return text.encode("utf-8", "backslashreplace")


def load(data: bytes) -> tuple[object, bool, Any]:
    """The format version, whether the checksum matches, and the record."""
    encoding = "utf-16" if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"
    if b"{" not in data[:64] and data[:64].strip():
        raise UnreadableError("it does not start as JSON or as a msgpack checkpoint does")
    try:
        text = data.decode(encoding)
        document = json.loads(text, object_hook=_to_bytes)
    except UnicodeDecodeError as error:
        cut = "truncated, and so " if "end of data" in error.reason else ""
        raise UnreadableError(
            f"it is {cut}not valid {encoding[:6].upper().rstrip('-')} at byte {error.start}"
        ) from None
    except json.JSONDecodeError as error:
        cut = "truncated, and so " if not text.rstrip().endswith("}") or error.pos >= len(text.rstrip()) else ""
        raise UnreadableError(f"it is {cut}not valid JSON at line {error.lineno}, column {error.colno}") from None
    except (ValueError, TypeError):
        raise UnreadableError("it holds a number or bytes that are not valid") from None
    if not isinstance(document, dict):
        raise UnreadableError("it is not a checkpoint")
    record = document.get("checkpoint")
    return document.get("format"), document.get("checksum") == _checksum(record), record
