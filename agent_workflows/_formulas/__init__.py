"""Power Fx formulas, compiled once to closures. Nothing here knows of workflows.

`syntax` reads a formula into a tree. `compiler` resolves its names and turns each node into `Code`: a closure and what
is known of its type. `operators` and `functions` supply the closures. Values are plain Python data.

Variables have no declared types, so typing is gradual: a mismatch that the text shows fails the compilation, and one
that depends on a variable raises the same `FormulaTypeError` when it is reached. Every evaluation has a `Budget`, and
whatever can take longer than the formula's length explains must spend from it.
"""

from agent_workflows._formulas.conversions import convert
from agent_workflows._formulas.errors import (
    FormulaCompileError,
    FormulaError,
    FormulaLimitError,
    FormulaRunError,
    FormulaTypeError,
)
from agent_workflows._formulas.formula import Formula, compile_formula
from agent_workflows._formulas.json_text import parse_json, template_text, to_json
from agent_workflows._formulas.limits import Limits
from agent_workflows._formulas.syntax import hole_end
from agent_workflows._formulas.types import Value
from agent_workflows._formulas.values import to_value

__all__ = [
    "Formula",
    "FormulaCompileError",
    "FormulaError",
    "FormulaLimitError",
    "FormulaRunError",
    "FormulaTypeError",
    "Limits",
    "Value",
    "compile_formula",
    "convert",
    "hole_end",
    "parse_json",
    "template_text",
    "to_json",
    "to_value",
]
