"""A whole formula: compiling it, and evaluating it."""

from collections.abc import Collection, Mapping

import attrs

from agent_workflows._formulas.code import Evaluate, Run, Variables
from agent_workflows._formulas.compiler import Compiler
from agent_workflows._formulas.errors import FormulaCompileError
from agent_workflows._formulas.functions import FUNCTIONS
from agent_workflows._formulas.limits import DEFAULT_LIMITS, Budget, Limits
from agent_workflows._formulas.syntax import parse
from agent_workflows._formulas.types import Value
from agent_workflows._formulas.values import check_value


@attrs.frozen(eq=False)
class Formula:
    """A compiled formula. It keeps nothing between evaluations, so runs and threads can share it."""

    source: str
    reads: frozenset[tuple[str, str]]
    """The scope and name of each variable that it may read."""
    _evaluate: Evaluate = attrs.field(repr=False)
    _limits: Limits = attrs.field(repr=False)

    def evaluate(self, variables: Variables) -> Value:
        """The result, which may share parts with the variables. Those must be as `to_value` gives them.

        Raises `FormulaRunError`, `FormulaTypeError` or `FormulaLimitError`.
        """
        value = self._evaluate(Run(variables, self._limits))
        if type(value) is dict or type(value) is list:
            check_value(value, Budget(self._limits))
        return value


def compile_formula(
    source: str,
    scopes: Mapping[str, Collection[str]],
    *,
    aliases: Mapping[str, str] | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> Formula:
    """Compile a formula that may read the variables named in `scopes`. Raises `FormulaCompileError`."""
    compiler = Compiler(scopes, aliases or {}, limits, FUNCTIONS)
    try:
        code = compiler.compile(parse(source, limits))
    except RecursionError:
        raise FormulaCompileError("The formula is nested too deeply for Python's stack.") from None
    return Formula(source, frozenset(compiler.reads), code.evaluate, limits)
