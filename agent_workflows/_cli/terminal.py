"""All printing. Data goes to standard output and everything else to standard error, and both stay text."""

import contextlib
import datetime as dt
import io
import json
import logging
import os
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from agent_workflows._front_ends.failures import without_passwords

Part = str | tuple[str, str]

# Controls, invisible formatting such as a change of direction, lone surrogates, and line breaks.
_UNSAFE = {"Cc", "Cf", "Cs", "Zl", "Zp"}
_JOINERS = "\u200c\u200d"  # Persian and emoji need them.
STATUS_STYLES = {
    "running": "cyan",
    "paused": "yellow",
    "sleeping": "blue",
    "halted": "yellow",
    "idle": "green",
    "failed": "red",
}


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # Rich would exit with the code of a failed session.


stdout = _Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
stderr = _Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def prepare() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    logging.lastResort = _LogHandler(logging.WARNING)


class _LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(self.format(record))


def escaped(text: str) -> str:
    """One line that a terminal shows, and does not obey."""
    if text.isprintable():
        return text
    return "".join(
        ascii(each)[1:-1] if unicodedata.category(each) in _UNSAFE and each not in _JOINERS else each for each in text
    )


def styled(*parts: Part) -> Text:
    return Text.assemble(*(escaped(each) if isinstance(each, str) else (escaped(each[0]), each[1]) for each in parts))


def line(*parts: Part, to: Console = stdout) -> None:
    to.print(styled(*parts))


def paragraph(text: str, *, indent: int = 0, style: str = "", to: Console = stdout) -> None:
    """Wraps between words in a terminal. A word stays whole, so that an id or a path can be copied."""
    for source in text.replace("\r\n", "\n").split("\n"):
        source = escaped(source.expandtabs())
        margin = " " * (indent + len(source) - len(source.lstrip(" ")))
        rows = [margin]
        for word in source.lstrip(" ").split(" "):
            if to.is_terminal and rows[-1].strip() and cell_len(rows[-1] + word) > to.width:
                rows.append(margin)
            rows[-1] += f"{word} "
        to.print(Text("\n".join(row.rstrip(" ") for row in rows), style))


def say(text: str, style: str = "") -> None:
    paragraph(without_passwords(text), style=style, to=stderr)


def table(headings: Sequence[str], rows: Sequence[Sequence[Part]], notes: Sequence[str | None]) -> None:
    """Unlike Rich's table, it never cuts or folds an id. A row's note goes below it."""
    cells = [[styled(cell) for cell in row] for row in [[(each, "bold") for each in headings], *rows]]
    widths = [min(40, max(row[column].cell_len for row in cells)) for column in range(len(headings))]
    for row, note in zip(cells, [None, *notes], strict=True):
        for cell, width in zip(row[:-1], widths, strict=False):
            cell.pad_right(max(0, width - cell.cell_len))
        stdout.print(Text("  ").join(row))
        if note:
            line("  ", (shortened(escaped(note), stdout.width - 2), "dim"))


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: max(1, width - 3)]}..."


def compact(data: Any) -> str:
    return json.dumps(data, ensure_ascii=False)


def value(label: str, data: Any, *, indent: int = 2, to: Console = stdout) -> None:
    """JSON data after a label: on one line if it fits, and otherwise a member to a line."""
    margin, text = " " * indent, compact(data)
    if not isinstance(data, dict | list) or not data or indent + cell_len(label + text) + 2 <= to.width:
        line(margin, (f"{label}: ", "bold"), text, to=to)
        return
    line(margin, (f"{label}:", "bold"), to=to)
    for key, member in data.items() if isinstance(data, dict) else ((f"[{n}]", each) for n, each in enumerate(data)):
        value(key, member, indent=indent + 2, to=to)


def print_json(data: Any) -> None:
    """ASCII, so that it is the same in every locale and holds no control character."""
    print(json.dumps(data, indent=2), flush=True)


def moment(time: dt.datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"


def age(time: dt.datetime) -> str:
    return f"{_span(dt.datetime.now(dt.UTC) - time)} ago"


def until(time: dt.datetime) -> str:
    left = time - dt.datetime.now(dt.UTC)
    return f"in {_span(left)}" if left > dt.timedelta() else f"{_span(-left)} overdue"


def due(time: dt.datetime | str) -> str:
    time = dt.datetime.fromisoformat(time) if isinstance(time, str) else time
    return f"{moment(time)} ({until(time)})"


def _span(length: dt.timedelta) -> str:
    seconds = max(0, int(length.total_seconds()))
    # Three days less a second must not read as two.
    units = ((86_400, "d"), (3600, "h"), (60, "m"))
    size, unit = next((each for each in units if each[0] <= seconds), (1, "s"))
    return f"{round(seconds / size)}{unit}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@contextlib.contextmanager
def prints_aside(active: bool = True) -> Iterator[None]:
    """Keeps what the workflow's code prints out of the command's data, also from a program that it starts."""
    if not (active and sys.stdout and sys.stderr):  # A daemon may have closed them.
        yield
        return
    sys.stdout.flush()
    data = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(data, 1)
        os.close(data)
