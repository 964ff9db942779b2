"""Agreement with the real engine."""

from datetime import date, time
from decimal import Decimal
from pathlib import Path

from agent_workflows._formulas import FormulaCompileError, FormulaRunError
from tests.formulas.evaluating import CORPUS, evaluate

DIFFERENCES = {"Local.Nothing.Field": {"value": None}, 'Concat(Local.Nothing, "x", ",")': {"value": None}}


def as_recorded(value):
    match value:
        case dict():
            return {name: as_recorded(field) for name, field in value.items()}
        case list():
            return [as_recorded(row) for row in value]
        case bool():
            return ("Boolean", value)  # Python would take it for 0 or 1.
        case float():
            return Decimal(repr(value))
        case date() | time():
            return value.isoformat()
    return value


def outcome(case):
    try:
        return {"value": as_recorded(evaluate(case["expression"], case.get("variables")))}
    except FormulaCompileError:
        return {"error": "compile"}
    except FormulaRunError:
        return {"error": "run"}


def test_the_corpus_agrees_but_for_the_known_differences():
    recorded = [{key: as_recorded(case[key]) for key in ("value", "error") if key in case} for case in CORPUS]
    found = map(outcome, CORPUS)
    different = {
        case["expression"]: ours for case, ours, theirs in zip(CORPUS, found, recorded, strict=True) if ours != theirs
    }
    assert len(CORPUS) == 684
    assert different == DIFFERENCES


def test_the_manual_lists_each_difference():
    manual = (Path(__file__).parents[2] / "docs" / "formulas.md").read_text(encoding="utf-8")
    assert [expression for expression in DIFFERENCES if f"`{expression}`" not in manual] == []
