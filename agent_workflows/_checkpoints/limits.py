"""How large and how deep a checkpoint may be."""

MAX_BYTES = 128 * 2**20
MAX_DEPTH = 100
# What each value counts towards MAX_BYTES before it is packed, so that a huge structure is refused early.
BYTES_PER_VALUE = 16

TOO_LARGE = f"a checkpoint may hold {MAX_BYTES // 2**20} MiB and {MAX_BYTES // BYTES_PER_VALUE:,} values at most"
TOO_DEEP = f"values may be nested {MAX_DEPTH} levels deep at most"
