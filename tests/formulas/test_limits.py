"""A formula that asks for too much is refused, by a count and not by a clock; only a regular expression has one."""

import pytest

from agent_workflows._formulas import (
    FormulaCompileError,
    FormulaLimitError,
    Limits,
    compile_formula,
    parse_json,
    to_value,
)
from tests.formulas.evaluating import evaluate


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("1" + " " * 10_000, "at most 10,000 characters"),
        ("[" * 51 + "]" * 51, "nested at most 50"),
        ("-" * 2000 + "1", "nested at most 50"),
        ("Abs(" * 21 + "1" + ")" * 21, "calls may be nested at most 20"),
        ('IsMatch("a", "((a{999}){999}){999}")', "counted repeats"),
        ('IsMatch("a", "(?x)(a{999}) # why not\n {999}")', "counted repeats"),
        ('IsMatch("a", "' + "(" * 60 + "a" + ")" * 60 + '")', "nest 50 deep"),
    ],
    ids=lambda text: text[:25],
)
def test_too_large_a_formula_does_not_compile(source, message):
    with pytest.raises(FormulaCompileError, match=message):
        compile_formula(source, {})


def test_a_formula_at_the_limits_runs():
    assert evaluate("Abs(" * 20 + "1" + ")" * 20) == 1
    assert evaluate("1" + "+1" * 1000) == 1001
    assert evaluate('"a"' + '&"a"' * 1000) == "a" * 1001
    assert evaluate("CountRows(Sequence(100000))") == 100_000


def test_a_nesting_limit_that_python_cannot_meet_is_still_our_error():
    with pytest.raises(FormulaCompileError, match="too deeply"):
        compile_formula("-" * 2000 + "1", {}, limits=Limits(nesting=5000))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("Sequence(1e9)", "100,000 rows"),
        ('Split(Local.Text, "")', "100,000 rows"),
        ("With({t: Sequence(60000)}, Table(t, t))", "100,000 rows"),
        ('Substitute(Local.Text, "a", Local.Text)', "16,000,000 characters"),
        ('Concat(Sequence(1000), "", Local.Text)', "16,000,000 characters"),
        (" & ".join(["Local.Text"] * 17), "16,000,000 characters"),
        ('CountIf(Sequence(1000), "b" in Local.Text)', "2,000,000 steps"),
        ("With({t: Sequence(2000)}, ForAll(t, {inner: t}))", "2,000,000 steps"),
        ("ForAll(Sequence(100), Local.Text)", "2,000,000 steps"),
        ('ParseJSON(Substitute(Left(Local.Text, 100000), "a", "["))', "nested at most 50"),
        ('IsMatch(Left(Local.Text, 60) & "b", "^(a|aa)+$")', "1 second"),
    ],
    ids=lambda text: text[:25],
)
def test_too_much_is_refused(source, message):
    with pytest.raises(FormulaLimitError, match=message):
        evaluate(source, {"Local": {"Text": "a" * 1_000_000}})


@pytest.mark.parametrize(
    "body",
    [
        "ForAll(t, ForAll(t, 1))",
        "Filter(t, true)",
        "LookUp(t, false)",
        "Sum(t, Value)",
        "Sort(t, Value)",
        "SortByColumns(t, Value)",
        "Distinct(t, Value)",
        "Summarize(t, Value)",
        "AddColumns(t, more, 1)",
        "ShowColumns(t, Value)",
        "Table(t)",
        "Shuffle(t)",
        "Count(t)",
        "Abs(t)",
        "0 in t",
        "JSON(t)",
        "MessageText(t)",
        'If(false, ["a"], t)',
    ],
)
def test_going_through_a_table_counts_as_work_and_iferror_cannot_hide_it(body):
    source = "With({{t: Sequence({})}}, CountIf(t, IsError({})))"
    assert evaluate(source.format(3, body), work=10_000) == 0
    with pytest.raises(FormulaLimitError, match="10,000 steps"):
        evaluate(source.format(150, body), work=10_000)


@pytest.mark.parametrize("source", ["9 ^ 9 ^ 9 ^ 9", "Power(1e28, 1e28)", "Exp(1e9)", "RoundUp(1, -1e9)"])
def test_a_huge_number_is_an_error_value(source):
    assert evaluate(f"IfError({source}, FirstError.Kind) = ErrorKind.Numeric")


@pytest.mark.parametrize(
    ("source", "start"), [("Local.X & Local.X", "a"), ("{a: Local.X, b: Local.X}", 1), ("[Local.X]", True)]
)
def test_a_value_that_grows_on_each_turn_of_a_loop_is_soon_refused(source, start):
    formula = compile_formula(source, {"Local": ["X"]}, limits=Limits(work=10_000))
    local = {"X": to_value(start)}

    def loop():
        for _ in range(30):
            local["X"] = formula.evaluate({"Local": local})

    with pytest.raises(FormulaLimitError):
        loop()


def test_a_text_of_the_greatest_length_can_be_passed_on_in_a_message():
    photo = "a" * Limits().text
    message = {"Text": photo, "Content": [{"Type": "ImageUrl", "Value": photo}]}
    assert evaluate("System.LastMessage", {"System": {"LastMessage": message}}) == message


def test_data_from_outside_has_the_same_limits():
    endless = []
    endless.append(endless)
    with pytest.raises(FormulaLimitError, match="nested"):
        to_value(endless)
    with pytest.raises(FormulaLimitError, match="nested"):
        parse_json("[" * 100_000)
    with pytest.raises(FormulaLimitError, match="steps"):
        to_value([{str(index): 1} for index in range(5000)])
