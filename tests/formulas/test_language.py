"""The parts of the language that the corpus leaves out."""

import decimal
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pytest

from agent_workflows._formulas import FormulaCompileError, FormulaRunError, FormulaTypeError, compile_formula
from agent_workflows._formulas.functions import FUNCTIONS
from tests.formulas.evaluating import column, evaluate

VARIABLES = {
    "Local": {
        "Unset": None,
        "Count": 3,
        "Due": date(2024, 5, 17),
        "Posts": [{"Topic": "tea", "Likes": 5}, {"Topic": "rye", "Likes": 1}],
    }
}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        # Numbers
        ("-2 ^ 2", -4.0),
        ("2 / 3", Decimal("0.6666666666666666666666666667")),
        ("80 / 9", Decimal("8.888888888888888888888888889")),
        ("70 / 9", Decimal("7.7777777777777777777777777778")),
        ("100 / 0.1", Decimal("1000")),
        ("Round(1.5, 4)", Decimal("1.5")),
        ("Round(Float(2.675), 2)", 2.68),
        ('Value("(1,200.50)")', Decimal("-1200.50")),
        ("Text(0 * -1)", "0"),
        ('Text(Float("1e21"))', "1E+21"),
        ('Dec2Hex(-1) & Dec2Hex(255, 4) & Hex2Dec("ff")', "FFFFFFFFFF00FF255"),
        ("Degrees(Atan2(0, 1))", 90.0),
        ("RandBetween(4, 4) + Int(Rand())", Decimal(4)),
        # Formats
        ('Text(-5, "0.0;(0.0);\\n\\i\\l")', "(5.0)"),
        ('Text(0, "0.0;(0.0);""nil""")', "nil"),
        ('Text(99950, "0.0E+00")', "1.0E+05"),
        ('Text(2500000, "0.0,,\\M")', "2.5M"),
        ('Text(5551234, "000-0000")', "555-1234"),
        ('Text(-0.001, "0.00")', "0.00"),
        ("Text(DateTime(2024, 5, 7, 8, 9, 10, 11), DateTimeFormat.UTC)", "2024-05-07T08:09:10.011Z"),
        ('"Kind: " & ErrorKind.Network', "Kind: Network"),
        # Dates
        ('DateTimeValue("2024-05-17T01:30:00+02:00")', datetime(2024, 5, 16, 23, 30)),
        ('DateTimeValue("Friday, 17 May 2024 12:05 am")', datetime(2024, 5, 17, 0, 5)),
        ("Local.Due + 0.5", datetime(2024, 5, 17, 12)),
        ("DateValue(Date(2024, 5, 17) + 0.5)", date(2024, 5, 17)),
        ("Max(Local.Due, Date(2020, 1, 1))", date(2024, 5, 17)),
        ("Time(22, 0, 0) + Time(1, 0, 0)", time(23)),
        ("Time(22, 0, 0) + Time(3, 0, 0)", timedelta(hours=25)),
        ("WeekNum(Date(2023, 1, 2), StartOfWeek.Monday)", Decimal(2)),
        # Text
        ('Upper("straße")', "STRAßE"),
        ('Concat(Sort(["f", "É", "E", "e"], Value), Value)', "eEÉf"),
        ('$"{{{ {a: "}"}.a }}}"', "{}}"),
        ('$" // {1} /* */ "', " // 1 /* */ "),
        ('IsMatch("Order 12", "\\d+")', True),
        ('IsMatch("Order 12", Match.MultipleDigits, MatchOptions.Complete)', False),
        ('IsMatch("YES", "y|yes", MatchOptions.Complete & MatchOptions.IgnoreCase)', True),
        ('IsMatch("yes" & Char(10), "yes", MatchOptions.Complete)', False),
        ('IsMatch("abab", "^(?<pair>ab)\\k<pair>$")', True),
        ('IsMatch("ann@example.com", Match.Email, MatchOptions.Complete)', True),
        # Names: a column comes before an outer name, and a variable that is not a table gives no row.
        ('LookUp(Local.Posts, Topic = "tea" && Topic.Count = 3).Likes', Decimal(5)),
        ("With({Likes: 100, bonus: 1}, Sum(Local.Posts, Likes + bonus))", Decimal(8)),
        ("ForAll(Local.Posts, Max(Local.Count, ThisRecord.Likes))", column(Decimal(5), Decimal(3))),
        ("ForAll(Local.Posts, Max(Local.Count, Likes))", column(Decimal(5), Decimal(3))),
        ("Sum(Local.Unset, Likes)", None),
        ("Max(Local.Unset, 2)", Decimal(2)),
        # Tables
        ("Last([First(Local.Posts), {New: true}])", {"Topic": None, "Likes": None, "New": True}),
        ('SortByColumns(["b", "c", "a"], Value, ["c", "a"])', column("c", "a", "b")),
        ("Sort([1, Blank(), 2], Value, SortOrder.Descending)", column(Decimal(2), Decimal(1), None)),
        ('Sort(Shuffle(["b", "a"]), Value)', column("a", "b")),
        ("{good: 1, bad: 1 / 0}.good", Decimal(1)),
        # JSON
        ('JSON({b: [1.50], a: Date(2024, 5, 7), c: "é"""})', '{"a":"2024-05-07","b":[{"Value":1.50}],"c":"é\\""}'),
        ("JSON([1], JSONFormat.FlattenValueTables & JSONFormat.IndentFour)", "[\n    1\n]"),
        ('Index(ParseJSON("{""n"": [4, ""5""]}").n, 2) = 5', True),
        ('ParseJSON("{}").missing.deeper', None),
        ('Sum(ParseJSON("[{""n"": 0.1}, {""n"": 0.2}]"), n)', Decimal("0.3")),
        ('IfError(Value(ParseJSON("[]")), -1)', Decimal(-1)),
        # Messages
        ('MessageText([UserMessage("a"), AgentMessage("b")])', "a\nb"),
    ],
)
def test_a_formula_gives(source, expected):
    found = evaluate(source, VARIABLES)
    assert found == expected
    assert type(found) is type(expected)
    if isinstance(expected, Decimal):
        assert str(found) == str(expected)


@pytest.mark.parametrize(
    ("source", "message", "position"),
    [
        ("1 + Local.Cuont", "no Local variable 'Cuont'. Did you mean 'Count'", 10),
        ("Filter(Local.Posts, Likes > Local.Cuont)", "Did you mean 'Count'", 34),
        ("Count + 1", "Did you mean 'Local.Count'", 0),
        ("upper(1)", "no function 'upper'. Did you mean 'Upper'", 0),
        ("TimeUnit.Day", "Did you mean 'Days'", 9),
        ("Left(1)", "Left takes 2 arguments, not 1", 0),
        ("Index([1])", "Index takes 2 arguments, not 1", 0),
        ("Upper(1", "ends too soon", 7),
        ("1 + * 2", r"cannot go on with '\* 2'", 4),
        ("Upper(\u201ca\u201d)", "straight quotes", 6),
        ("5 \u2013 2", "a plain '-'", 2),
        ("1 == 1", "Compare with '=' and '<>'", 3),
        ("1 != 1", "Compare with '=' and '<>'", 2),
        ("true and false", "with a capital", 5),
        ("If(true; 1)", "with commas", 7),
        ('If(false, 1 = "1")', "Number cannot be compared with Text", 12),
        ('Text(1, "0 yyyy")', "not a format", 8),
        ('IsMatch("a", "(?R)")', "not a regular expression", 13),
        ("__import__(1)", "no function", 0),
        ('"a".__class__', "Expected Record, but found Text", 4),
    ],
)
def test_a_mistake_in_the_text_is_reported_when_compiling(source, message, position):
    with pytest.raises(FormulaCompileError, match=message) as caught:
        compile_formula(source, VARIABLES)
    assert caught.value.position == position


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('Local.Count = "3"', "Number cannot be compared with Text"),
        ("First(Local.Posts).likes", "Did you mean 'Likes'"),
        ("Filter(Local.Posts, Like > 1)", "Did you mean 'Likes'"),
        ("Local.Due.year", "Expected Record, but found Date"),
        ("First(Local.Posts).keys", "no field 'keys'"),
    ],
)
def test_a_variable_of_the_wrong_shape_is_reported_when_reached_and_is_no_error_value(source, message):
    assert evaluate(f"If(false, IsError({source}), true)", VARIABLES) is True
    with pytest.raises(FormulaTypeError, match=message):
        evaluate(f"IsError({source})", VARIABLES)


@pytest.mark.parametrize(
    ("source", "kind", "position"),
    [
        ("1 + Abs(2 / 0)", "Div0", 10),
        ("{rows: [1, Sqrt(-1)]}", "Numeric", 11),
        ('Error("No stock.")', "Custom", 0),
        ("Error({Kind: 4711})", "4711", 0),
        ('Value("1,5", "de-DE")', "BadLanguageCode", 0),
        ('ParseJSON("{")', "InvalidJSON", 0),
        ("Date(9999, 12, 31) + 1", "InvalidArgument", 19),
    ],
)
def test_an_error_value_anywhere_in_the_result_is_raised(source, kind, position):
    with pytest.raises(FormulaRunError) as caught:
        evaluate(source)
    assert (caught.value.kind, caught.value.position) == (kind, position)


def test_only_the_variables_that_are_reached_are_read():
    asked = []

    class Scope:
        def get(self, name):
            asked.append(name)
            return name == "A"

    scopes = {"Local": ["A", "B", "C", "D"], "Env": ["E"]}
    formula = compile_formula("If(Topic.A, Local.B, Local.C)", scopes, aliases={"Topic": "Local"})
    assert formula.reads == {("Local", "A"), ("Local", "B"), ("Local", "C")}
    assert formula.evaluate({"Local": Scope()}) is False
    assert asked == ["A", "B"]
    assert compile_formula("Env", scopes).reads == {("Env", "E")}


def test_env_is_not_the_environment(monkeypatch):
    monkeypatch.setenv("SECRET", "hidden")
    assert compile_formula("Env.SECRET", {"Env": ["SECRET"]}).evaluate({"Env": {}}) is None


def test_the_clock_and_new_ids_are_read_at_each_evaluation():
    formula = compile_formula("{id: GUID(), at: Now()}", {})
    before = datetime.now(UTC)
    first, second = formula.evaluate({}), formula.evaluate({})
    assert UUID(first["id"]) != UUID(second["id"])
    assert before <= first["at"].replace(tzinfo=UTC) <= datetime.now(UTC)


def test_the_applications_decimal_context_changes_nothing():
    source = 'Text(-Abs(Round(1234.567 * 3 / 7, 2)) + Mod(1001, 7) + Sum([1000.5, 1], Value), "#,##0.00") & 1234.50'
    with decimal.localcontext(prec=2, rounding=decimal.ROUND_DOWN, traps=[decimal.Inexact, decimal.FloatOperation]):
        assert evaluate(source) == "472.401234.5"
        assert evaluate("Round(2.5, Float(0)) > Float(2) && Len(Left(1, Float(1))) = 1")


def test_the_manual_names_every_function():
    manual = (Path(__file__).parents[2] / "docs" / "formulas.md").read_text(encoding="utf-8")
    assert [name for name in FUNCTIONS if f"`{name}`" not in manual] == []
