"""A record as bytes: msgpack or UTF-8 JSON, each with a format version and a checksum."""

import struct
import zlib
from collections.abc import Callable
from typing import Any

import msgpack

from agent_workflows._checkpoints import limits
from agent_workflows._errors import CheckpointCorruptError, CheckpointLimitError, CheckpointVersionError

FORMAT = 2

Record = dict[str, Any]

# Every later format keeps this header: magic, checksum of all that follows it, format, length of the body.
_MAGIC = b"AWCP"
_HEADER = struct.Struct(">4sIHI")
_CHECKED = struct.Struct(">HI")

_FIELDS: dict[str, Any] = {
    "owner": str | None,
    "session": str,
    "parent": str | None,
    "depth": int,
    "branch": str,
    "step": int,
    "time": int,
    "changes": list,
}
_YEAR_9999 = 253_370_764_800_000


def pack(tree: Any) -> bytes:
    # The buffer grows as needed. Allocating the default one takes longer than packing a small record.
    packer = msgpack.Packer(unicode_errors="surrogatepass", buf_size=512)  # type: ignore[call-arg]  # old stubs
    return packer.pack(tree)


def to_msgpack(record: Record) -> bytes:
    body = pack(record)
    checksum = zlib.crc32(body, zlib.crc32(_CHECKED.pack(FORMAT, len(body))))
    return _HEADER.pack(_MAGIC, checksum, FORMAT, len(body)) + body


def to_json(record: Record) -> bytes:
    from agent_workflows._checkpoints import json_wire

    return json_wire.dump(record, FORMAT)


def writer_of(data: bytes) -> Callable[[Record], bytes]:
    """What writes the format that `data` is in."""
    return to_msgpack if data[:4] == _MAGIC else to_json


def read(data: bytes, name: str) -> Record:
    """Reads either format. `name` says which checkpoint this is, in errors."""
    if len(data) > limits.MAX_BYTES:
        raise CheckpointLimitError(f"{name} has {len(data):,} bytes, but {limits.TOO_LARGE}.")
    try:
        record = _from_msgpack(data, name) if _MAGIC.startswith(data[:4]) else _from_json(data, name)
    except (RecursionError, msgpack.StackError):
        raise CheckpointLimitError(f"{name} is too deep: {limits.TOO_DEEP}.") from None
    if not _is_record(record):
        raise damaged(name, "it is not a checkpoint")
    checked: Record = record
    return checked


def _is_record(found: Any) -> bool:
    return (
        isinstance(found, dict)
        and all(name in found and isinstance(found[name], kind) for name, kind in _FIELDS.items())
        and 0 <= found["time"] < _YEAR_9999
        and (found["depth"] == 0 or (found["depth"] > 0 and bool(found["parent"])))
    )


def damaged(name: str, how: str) -> CheckpointCorruptError:
    return CheckpointCorruptError(f"{name} is damaged: {how}.")


def check_format(found: object, name: str) -> None:
    if type(found) is not int or found < 1:
        raise damaged(name, "it has no format version")
    if found > FORMAT:
        raise CheckpointVersionError(
            f"{name} has the newer format version {found}; this release reads up to {FORMAT}. Upgrade agent_workflows."
        )


def _from_msgpack(data: bytes, name: str) -> Any:
    if len(data) < _HEADER.size:
        raise damaged(name, f"it is truncated to {len(data)} bytes")
    _, checksum, version, length = _HEADER.unpack_from(data)
    if zlib.crc32(memoryview(data)[8:]) != checksum:
        missing = _HEADER.size + length - len(data)
        raise damaged(name, f"it is truncated by {missing} bytes" if missing > 0 else "its checksum does not match")
    check_format(version, name)
    try:
        return msgpack.unpackb(memoryview(data)[_HEADER.size :], unicode_errors="surrogatepass")
    except msgpack.StackError:
        raise
    except (ValueError, TypeError) as error:
        raise damaged(name, "it is not valid msgpack") from error


def _from_json(data: bytes, name: str) -> Any:
    from agent_workflows._checkpoints import json_wire

    try:
        version, intact, record = json_wire.load(data)
    except json_wire.UnreadableError as error:
        raise damaged(name, str(error)) from None
    check_format(version, name)
    if not intact:
        raise damaged(name, "its checksum does not match")
    return record
