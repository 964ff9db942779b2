"""Functions of text. Positions count from 1."""

import html
import re
from decimal import Decimal
from urllib.parse import quote

import regex

from agent_workflows._formulas.code import Code, Run, table_type
from agent_workflows._formulas.errors import FormulaRunError
from agent_workflows._formulas.functions.calls import Call, apply, form, scalar
from agent_workflows._formulas.numbers import ONE, Number
from agent_workflows._formulas.types import BOOLEAN, NUMBER, TEXT, Table

_WORD = regex.compile(r"\p{L}[\p{L}\p{M}\p{N}'\u2019]*")
_HIDDEN_HTML = re.compile(
    r"<!--.*?(?:-->|\Z)|<\s*+(script|style|header)\b.*?(?:</\s*+\1\s*+>|\Z)", re.DOTALL | re.IGNORECASE
)
_HTML_TAG = re.compile(r"<\s*+(\w*+)[^<>]*+>")
_NUMBERED_IN_HTML = re.compile(r"[\xa0-\xff\U00010000-\U0010ffff]")
_LINE_BREAKS = {"br": "\r\n", "li": "\r\n", "div": "\r\n\r\n", "p": "\r\n\r\n", "tr": "\r\n\r\n"}


def _whole(number: Number, what: str, least: int) -> int:
    if number < least:
        raise FormulaRunError(f"The {what} must be at least {least}.")
    return int(min(number, 2**31)) if isinstance(number, float) else min(int(number), 2**31)


scalar("Len", [TEXT], NUMBER, columns=True)(lambda text: Decimal(len(text)))
scalar("Lower", [TEXT], TEXT)(lambda text: text.lower())
scalar("TrimEnds", [TEXT], TEXT)(lambda text: text.strip())
scalar("StartsWith", [TEXT, TEXT], BOOLEAN)(lambda text, start: text.lower().startswith(start.lower()))
scalar("EndsWith", [TEXT, TEXT], BOOLEAN)(lambda text, end: text.lower().endswith(end.lower()))


@scalar("Upper", [TEXT], TEXT)
def upper(run: Run, text: str) -> str:
    """One character for one, as in .NET, so that positions in the result are positions in the text: `ß` stays."""
    if len(result := text.upper()) == len(text):
        return result
    run.spend(len(text) // 2)
    return "".join([capital if len(capital := letter.upper()) == 1 else letter for letter in text])


@scalar("Proper", [TEXT], TEXT)
def proper(run: Run, text: str) -> str:
    run.spend(len(text))
    return _WORD.sub(lambda word: word[0].capitalize(), text)


@scalar("Trim", [TEXT], TEXT)
def trim(run: Run, text: str) -> str:
    """Drop white space at the ends, and all but one of each run of spaces."""
    run.spend(len(text) // 8)
    return " ".join(filter(None, text.strip().split(" ")))


@scalar("Left", [TEXT, NUMBER], TEXT, columns=True)
def left(text: str, count: Number) -> str:
    return text[: _whole(count, "count", 0)]


@scalar("Right", [TEXT, NUMBER], TEXT, columns=True)
def right(text: str, count: Number) -> str:
    return text[max(len(text) - _whole(count, "count", 0), 0) :]


@scalar("Mid", [TEXT, NUMBER, NUMBER], TEXT, columns=True)
def middle(text: str, start: Number, count: Number | None = None) -> str:
    rest = text[_whole(start, "start", 1) - 1 :]
    return rest if count is None else left(rest, count)


@scalar("Find", [TEXT, TEXT, NUMBER], NUMBER, columns=True)
def find(wanted: str, text: str, start: Number = ONE) -> Decimal | None:
    offset = _whole(start, "start", 1) - 1
    if offset > len(text):
        raise FormulaRunError("The start is past the end of the text.")
    index = text.find(wanted, offset)
    return None if index < 0 else Decimal(index + 1)


@scalar("Replace", [TEXT, NUMBER, NUMBER, TEXT], TEXT)
def replace(text: str, start: Number, count: Number, new: str) -> str:
    offset = _whole(start, "start", 1) - 1
    return text[:offset] + new + text[offset + _whole(count, "count", 0) :]


@scalar("Substitute", [TEXT, TEXT, TEXT, NUMBER], TEXT, columns=True)
def substitute(run: Run, text: str, old: str, new: str, instance: Number | None = None) -> str:
    which = None if instance is None else _whole(instance, "instance", 1)
    count = text.count(old) if old else 0
    if count < (which or 1):
        return text
    run.spend(count // 8)
    if which is None:
        run.allow_text(len(text) + count * (len(new) - len(old)))
        return text.replace(old, new)
    *before, after = text.split(old, which)
    return old.join(before) + new + after


@scalar("Split", [TEXT, TEXT], table_type(TEXT))
def split(run: Run, text: str, separator: str) -> Table:
    run.allow_rows(text.count(separator) + 1 if separator else len(text))
    return [{"Value": part} for part in (text.split(separator) if separator else text)]


@form("Concatenate", 1, None)
def concatenate(call: Call) -> Code:
    return apply(lambda run, *texts: run.join(texts), call.codes(), [TEXT] * len(call), TEXT, columns=True)


@scalar("Char", [NUMBER], TEXT, columns=True)
def character(code: Number) -> str:
    if not 1 <= code < 256:
        raise FormulaRunError("Char takes a number from 1 to 255.")
    return chr(int(code))


@scalar("UniChar", [NUMBER], TEXT, columns=True)
def unicode_character(code: Number) -> str:
    if not 1 <= code < 0x110000:
        raise FormulaRunError("UniChar takes a number from 1 to 1114111.")
    if 0xD800 <= code < 0xE000:
        raise FormulaRunError("Half of a surrogate pair is not a character.", "NotApplicable")
    return chr(int(code))


@scalar("EncodeUrl", [TEXT], TEXT)
def encode_url(run: Run, text: str) -> str:
    run.spend(len(text) // 2)
    return quote(text, safe="", errors="replace")


@scalar("EncodeHTML", [TEXT], TEXT)
def encode_html(run: Run, text: str) -> str:
    run.spend(len(text) // 8 if text.isascii() else len(text))
    return _NUMBERED_IN_HTML.sub(lambda match: f"&#{ord(match[0])};", html.escape(text).replace("&#x27;", "&#39;"))


@scalar("PlainText", [TEXT], TEXT, steps=10)
def plain_text(run: Run, text: str) -> str:
    run.spend(len(text))
    bare = _HTML_TAG.sub(lambda tag: _LINE_BREAKS.get(tag[1].lower(), ""), _HIDDEN_HTML.sub("", text))
    try:
        return html.unescape(bare).strip()
    except ValueError:
        raise FormulaRunError("The text has a character reference with too many digits.") from None
