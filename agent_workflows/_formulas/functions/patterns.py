"""`IsMatch`, with bounds on the size of a regular expression and on the time that it takes."""

import re
import time
from functools import lru_cache

import regex

from agent_workflows._formulas.code import Code, Run
from agent_workflows._formulas.enumerations import enumeration_type
from agent_workflows._formulas.errors import FormulaCompileError, FormulaLimitError, FormulaRunError, quoted
from agent_workflows._formulas.functions.calls import Call, apply, form
from agent_workflows._formulas.types import BOOLEAN, TEXT

_SECONDS_MATCHING = 1
_LARGEST_PATTERN = 20_000
_FLAGS = {"i": regex.IGNORECASE, "m": regex.MULTILINE, "s": regex.DOTALL, "x": regex.VERBOSE}
_LEADING_FLAGS = re.compile(r"\(\?([imnsx]+)\)")
# What Python's `regex` has beyond .NET (recursion, verbs, fuzzy counts, nested sets) matches nothing here, or is
# `refused`. So the pieces are the ones that `regex` sees, and the size that they add up to can be trusted.
_PIECE = re.compile(
    r"""(?P<comment>\(\?\#[^)\\]*\))|\\k<(?P<reference>\w+)>|(?P<open>\((?:\?(?:[:=!>]|<[=!]|<\w+>)|(?![?*])))
    |(?P<close>\))|\{(?P<least>[0-9]{1,9})(?:,[0-9]{0,9})?\}|(?P<refused>[({]|\\[gGKLXN])|(?P<end>\$)
    |\[\^?(?:\\.|[^\\\[\]])+\]|(?P<unclosed>\[)|\\[pP]\{\w+\}|\\.|.""",
    re.VERBOSE | re.DOTALL,
)


@lru_cache(maxsize=64)
def _compile(pattern: str, options: str) -> tuple[regex.Pattern[str], int]:
    """The pattern, and its size with counted repeats written out, as `regex` does when it compiles."""
    refusal = f"{quoted(pattern)} is not a regular expression that IsMatch takes"
    if leading := _LEADING_FLAGS.match(pattern):
        pattern, options = pattern[leading.end() :], options + leading[1]
    pieces, sizes, last, position = [], [0], 0, 0
    while match := _PIECE.match(pattern, position):
        position, piece = match.end(), match[0]
        if "x" in options and piece == "#":
            position = pattern.find("\n", position) + 1 or len(pattern)
            continue
        if match["comment"] or ("x" in options and piece.isspace()):
            continue
        if match["refused"] or match["unclosed"] or (match["close"] and len(sizes) == 1):
            raise FormulaRunError(f"{refusal}: see {quoted(pattern[match.start() :])}.", "BadRegex")
        if match["open"]:
            sizes.append(1)
        else:
            last = (
                sizes.pop()
                if match["close"]
                else last * (int(match["least"]) + 1)
                if match["least"]
                else last + 1
                if piece in "?*+"
                else len(piece)
            )
            sizes[-1] += last
        if sum(sizes) > _LARGEST_PATTERN or len(sizes) > 50:
            raise FormulaLimitError(
                f"A regular expression may nest 50 deep, and have {_LARGEST_PATTERN:,} parts with repeats written out."
            )
        pieces.append(f"(?P={match['reference']})" if match["reference"] else piece)
    start, end = r"\A" if "^" in options else "", r"\Z" if "$" in options else ""
    flags = sum(flag for letter, flag in _FLAGS.items() if letter in options and letter != "x")
    try:
        return regex.compile(f"{start}(?:{''.join(pieces)}){end}", flags, cache_pattern=False), sum(sizes)
    except regex.error as error:
        raise FormulaRunError(f"{refusal}: {error.msg}.", "BadRegex") from None


def _is_match(run: Run, text: str, pattern: str, options: str = "") -> bool:
    # Compiling counts too, since a pattern may be made anew for each row.
    started = time.process_time()
    try:
        compiled, _ = _compile(pattern, options)
        if run.seconds_matching >= _SECONDS_MATCHING:
            raise TimeoutError
        return compiled.search(text, timeout=_SECONDS_MATCHING - run.seconds_matching) is not None
    except (TimeoutError, MemoryError):
        raise FormulaLimitError(
            f"A formula's regular expressions may take {_SECONDS_MATCHING} second in all."
        ) from None
    finally:
        run.seconds_matching += time.process_time() - started


@form("IsMatch", 2, 3, steps=15)
def is_match(call: Call) -> Code:
    codes = call.codes()
    if all(type(code.literal) is str for code in codes[1:]):
        try:
            _compile(codes[1].literal, codes[2].literal if len(codes) == 3 else "")
        except (FormulaRunError, FormulaLimitError) as error:
            raise FormulaCompileError(error.message, call.arguments[1].position) from None
    return apply(_is_match, codes, [TEXT, TEXT, enumeration_type("MatchOptions")], BOOLEAN)
