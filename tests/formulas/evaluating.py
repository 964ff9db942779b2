"""What the formula tests share."""

import json
from decimal import Decimal
from pathlib import Path

from agent_workflows._formulas import Limits, compile_formula, to_value

CORPUS = [
    json.loads(line, parse_float=Decimal, parse_int=Decimal)
    for line in Path(__file__).with_name("expressions.jsonl").read_text(encoding="utf-8").splitlines()
]
"""Our own expressions, with what Microsoft's engine (Power Fx 1.8, V1 features, en-US, UTC) made of each."""


def evaluate(source, variables=None, **limits):
    scopes = {"Local": {}, "Global": {}, "Env": {}, "System": {}} | to_value(variables or {})
    return compile_formula(source, scopes, aliases={"Topic": "Local"}, limits=Limits(**limits)).evaluate(scopes)


def column(*values):
    return [{"Value": value} for value in values]
