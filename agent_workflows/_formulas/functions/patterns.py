"""`IsMatch`, with bounds on the size of a regular expression and on the time that it takes."""

import re
import time
from collections.abc import Iterator
from functools import lru_cache

import regex

from agent_workflows._formulas.code import Code, Run
from agent_workflows._formulas.enumerations import enumeration_type
from agent_workflows._formulas.errors import FormulaCompileError, FormulaLimitError, FormulaRunError, quoted
from agent_workflows._formulas.functions.calls import Call, apply, form
from agent_workflows._formulas.types import BOOLEAN, TEXT

_SECONDS_MATCHING = 1
_LARGEST_PATTERN = 20_000
_DEEPEST_PATTERN = 50
_FLAGS = {"i": regex.IGNORECASE, "m": regex.MULTILINE, "s": regex.DOTALL}
_LEADING_FLAGS = re.compile(r"\(\?([imnsx]+)\)")
_LINE_COMMENT = re.compile(r"\s|#[^\n-\r\x85\u2028\u2029]*")
# What only Python's `regex` has (recursion, verbs, fuzzy counts, nested sets) is `refused`. So these pieces are the
# ones that it will see, and the size that they add up to can be trusted.
_PIECE = re.compile(
    r"""(?P<comment>\(\?\#[^)]*\))|\\k<(?P<reference>\w+)>|\\u\{0*(?P<code>[0-9a-fA-F]{1,6})\}
    |(?P<open>\((?:\?(?:[:=!>]|<[=!]|<\w+>)|(?![?*])))|(?P<close>\))
    |(?P<repeat>[?*+]|\{(?P<least>[0-9]{1,9})(?:,[0-9]{0,9})?\})|\[\^?+(?:\\.|[^\\\[\]])++\]
    |(?P<refused>[({\[]|\\[gGKLXN]|\\\Z)|\\[pP]\{\w+\}|\\.|.""",
    re.VERBOSE | re.DOTALL,
)


def _refusal(pattern: str, reason: str) -> FormulaRunError:
    return FormulaRunError(f"{quoted(pattern)} is not a regular expression that IsMatch takes: {reason}.", "BadRegex")


def _pieces(pattern: str, *, free_spacing: bool) -> Iterator[re.Match[str]]:
    position = 0
    while piece := (free_spacing and _LINE_COMMENT.match(pattern, position)) or _PIECE.match(pattern, position):
        position = piece.end()
        if piece.re is _PIECE and not piece["comment"]:
            yield piece


def _translated(pattern: str, *, free_spacing: bool) -> str:
    """In Python's syntax. `regex` writes counted repeats out when it compiles, so this refuses too many first."""
    parts, group_sizes, last_size = [], [0], 0
    for piece in _pieces(pattern, free_spacing=free_spacing):
        if piece["refused"] or (piece["close"] and len(group_sizes) == 1):
            raise _refusal(pattern, f"see {quoted(pattern[piece.start() :])}")
        if piece["open"]:
            group_sizes.append(1)
        elif piece["repeat"]:
            added = last_size * (int(piece["least"] or piece[0] == "+")) + 1
            group_sizes[-1] += added
            last_size += added
        else:
            last_size = group_sizes.pop() if piece["close"] else len(piece[0])
            group_sizes[-1] += last_size
        if sum(group_sizes) > _LARGEST_PATTERN or len(group_sizes) > _DEEPEST_PATTERN:
            raise FormulaLimitError(
                f"A regular expression may nest {_DEEPEST_PATTERN} deep, "
                f"and have {_LARGEST_PATTERN:,} characters when its counted repeats are written out."
            )
        if piece["code"]:
            parts.append(rf"\U{piece['code']:0>8}")
        else:
            parts.append(f"(?P={piece['reference']})" if piece["reference"] else piece[0])
    return "".join(parts)


@lru_cache(maxsize=32)
def _compile(pattern: str, options: str) -> regex.Pattern[str]:
    if len(pattern) > _LARGEST_PATTERN:
        raise FormulaLimitError(f"A regular expression may have {_LARGEST_PATTERN:,} characters.")
    if leading := _LEADING_FLAGS.match(pattern):
        pattern, options = pattern[leading.end() :], options + leading[1]
    start, end = ("^", "$") if "m" in options else (r"\A", r"\Z")
    body = _translated(pattern, free_spacing="x" in options)
    flags = sum(flag for letter, flag in _FLAGS.items() if letter in options)
    try:
        whole = f"{start if '^' in options else ''}(?:{body}){end if '$' in options else ''}"
        return regex.compile(whole, flags, cache_pattern=False)
    except regex.error as error:
        raise _refusal(pattern, str(error).partition(" at position")[0]) from None


def _is_match(run: Run, text: str, pattern: str, options: str = "") -> bool:
    # Compiling counts too, since a pattern may be made anew for each row.
    started = time.thread_time()
    try:
        compiled = _compile(pattern, options)
        if run.seconds_matching >= _SECONDS_MATCHING:
            raise TimeoutError
        return compiled.search(text, timeout=_SECONDS_MATCHING - run.seconds_matching) is not None
    except (TimeoutError, MemoryError):
        raise FormulaLimitError(
            f"A formula's regular expressions may take {_SECONDS_MATCHING} second in all."
        ) from None
    finally:
        run.seconds_matching += time.thread_time() - started


@form("IsMatch", 2, 3, steps=15)
def is_match(call: Call) -> Code:
    codes = call.codes()
    if all(type(code.literal) is str for code in codes[1:]):
        try:
            _compile(codes[1].literal, codes[2].literal if len(codes) == 3 else "")
        except (FormulaRunError, FormulaLimitError) as error:
            raise FormulaCompileError(error.message, call.arguments[1].position) from None
    return apply(_is_match, codes, [TEXT, TEXT, enumeration_type("MatchOptions")], BOOLEAN)
