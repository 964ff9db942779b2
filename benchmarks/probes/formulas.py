"""What a compiled formula costs, against the same expression in plain Python over the same values."""

import statistics
import time
import timeit
from collections.abc import Callable
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

from agent_workflows._formulas import compile_formula, to_value
from benchmarks.case import Case, check

CENT = Decimal("0.01")
TYPICAL: dict[str, Callable[[Any], object]] = {
    "Local.Count + 1": lambda v: v["Local"]["Count"] + 1,
    "Local.Count < 5 && !Local.Ticket.Resolved": lambda v: (
        v["Local"]["Count"] < 5 and not v["Local"]["Ticket"]["Resolved"]
    ),
    'Upper(Local.Answer) = "EXIT"': lambda v: v["Local"]["Answer"].upper() == "EXIT",
    "IsBlank(Local.Ticket.Note)": lambda v: v["Local"]["Ticket"]["Note"] in (None, ""),
    '!IsBlank(Find("YES", Upper(Local.Answer)))': lambda v: v["Local"]["Answer"].upper().find("YES") >= 0,
    "Mod(Local.Count, 2) = 1": lambda v: v["Local"]["Count"] % 2 == 1,
    'If(Local.Price > 100, "manager", "auto")': lambda v: "manager" if v["Local"]["Price"] > 100 else "auto",
    '$"{Local.Count} for {Local.Answer}"': lambda v: f"{v['Local']['Count']} for {v['Local']['Answer']}",
    "Round(Local.Price * Local.Count, 2)": lambda v: (v["Local"]["Price"] * v["Local"]["Count"]).quantize(
        CENT, ROUND_HALF_UP
    ),
    'Text(Local.Price, "#,##0.00")': lambda v: f"{v['Local']['Price']:,.2f}",
    "{id: Local.Count, note: Local.Answer}": lambda v: {"id": v["Local"]["Count"], "note": v["Local"]["Answer"]},
    "LookUp(Local.Orders, Id = 12).Total": lambda v: next(o for o in v["Local"]["Orders"] if o["Id"] == 12)["Total"],
    "Filter(Local.Orders, Paid && Total < 100)": lambda v: [
        o for o in v["Local"]["Orders"] if o["Paid"] and o["Total"] < 100
    ],
    "Sum(Local.Orders, Total)": lambda v: sum(o["Total"] for o in v["Local"]["Orders"]),
}


def variables_with(unread_rows: int) -> dict[str, Any]:
    local = {
        "Count": 3,
        "Price": Decimal("1219.99"),
        "Answer": "Yes, please",
        "Ticket": {"Resolved": False, "Note": None},
        "Orders": [{"Id": index, "Total": Decimal("12.50") * index, "Paid": index % 2 == 0} for index in range(20)],
        "Unread": [{"Text": f"Message {index}"} for index in range(unread_rows)],
    }
    return {"Local": to_value(local) | {f"Unread{index}": None for index in range(unread_rows)}}


def costs(source: str, variables: dict[str, Any], calls: int) -> tuple[float, float]:
    """CPU seconds for one evaluation of the formula and for one of its twin: the least of seven rounds, in turns."""
    twins = compile_formula(source, variables).evaluate, TYPICAL[source]
    check(source, twins[0](variables), twins[1](variables))
    timers = [timeit.Timer("f(v)", timer=time.process_time, globals={"f": f, "v": variables}) for f in twins]
    ours, plain = zip(*[[timer.timeit(calls) / calls for timer in timers] for _ in range(7)], strict=True)
    return min(ours), max(min(plain), 1e-9)


async def formula(case: Case) -> None:
    """Typical formulas, beside `size` variables and a table of `size` rows that they do not read."""
    variables = variables_with(case.size)
    with case.timed():
        ratios = [
            ours / plain for ours, plain in (costs(source, variables, min(case.size, 2000)) for source in TYPICAL)
        ]
    case.figures.update(median_over_python=statistics.median(ratios), most_over_python=max(ratios))
