"""Reading a formula's text into a tree."""

import re
from functools import cache

import attrs
from lark import Lark, Token, Tree, UnexpectedInput, UnexpectedToken

from agent_workflows._formulas.errors import FormulaCompileError, quoted
from agent_workflows._formulas.limits import Limits

# Operators of one precedence make one flat node, so that a long sum or text is not a deep tree. The lexer offers only
# the terminals that can come next, which is how `And` is both an operator and a function.
_GRAMMAR = r"""
?start: any
?any: all (_OR all)*
?all: membership (_AND membership)*
?membership: comparison (IN comparison)* -> chain
?comparison: join (COMPARE join)* -> chain
?join: sum ("&" sum)*
?sum: product (SIGN product)* -> chain
?product: prefix (TIMES prefix)* -> chain
?prefix: power | (SIGN | NOT) prefix
?power: postfix | postfix POWER prefix -> chain
?postfix: atom | postfix PERCENT -> percent | postfix "." NAME -> field
?atom: NUMBER -> number
    | TEXT -> text
    | NAME -> name
    | NAME "(" (argument ("," argument)*)? ")" -> call
    | "(" any ")"
    | OPEN_RECORD (entry ("," entry)* ","?)? "}" -> record
    | OPEN_TABLE (any ("," any)* ","?)? "]" -> table
    | OPEN_TEMPLATE (characters | OPEN_RECORD any "}")* "\"" -> join
?argument: any | any _AS NAME -> alias
entry: NAME ":" any
characters: CHARACTERS

_OR: /\|\||Or\b/
_AND: /&&|And\b/
_AS: /As\b/
NOT.1: /!|Not(?=\s)/
IN: /(exact)?in\b/
COMPARE: /<=|>=|<>|<|>|=/
SIGN: /[-+]/
TIMES: /[*\/]/
POWER: "^"
PERCENT: "%"
OPEN_RECORD: "{"
OPEN_TABLE: "["
OPEN_TEMPLATE: "$\""
NUMBER: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?/
TEXT: /"([^"]|"")*+"/
NAME: /[^\W\d][\w\u0300-\u036f\u0900-\u0eff]*|'([^'\n]|'')++'/
CHARACTERS.2: /([^"{}]|""|\{\{|\}\})+/
%ignore /\s+/
%ignore /\/\/[^\r\n]*/
%ignore /\/\*[\s\S]*?\*\//
"""

# What other languages and word processors teach, by what stands where a formula goes wrong.
_HABITS = {
    "[\\u2018\\u2019\\u201c-\\u201e]": 'Put text in straight quotes: "text".',
    "[\\u2013\\u2014\\u2212]": "Write a minus as a plain '-'.",
    "(?<==)=|!=": "Compare with '=' and '<>'.",
    r"(and|or)\b": "Write 'And' and 'Or' with a capital.",
    ";": "Part arguments with commas.",
}


@attrs.frozen
class Node:
    """A piece of a formula. `rule` is its name in the grammar, and `words` are its own tokens, as written."""

    rule: str
    words: tuple[str, ...]
    children: tuple["Node", ...]
    position: int

    @property
    def name(self) -> str:
        """The name that this node holds, without its quotes."""
        word = self.words[0]
        return word[1:-1].replace("''", "'") if word.startswith("'") else word


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr")


def parse(source: str, limits: Limits) -> Node:
    if len(source) > limits.length:
        raise FormulaCompileError(f"A formula may have at most {limits.length:,} characters, not {len(source):,}.")
    try:
        return _node(_parser().parse(source), limits.nesting, limits)
    except UnexpectedInput as error:
        if isinstance(error, UnexpectedToken) and error.token.type == "$END":
            raise FormulaCompileError("The formula ends too soon.", len(source)) from None
        position = error.pos_in_stream or 0
        problem = f"The formula cannot go on with {quoted(source[position:])}."
        advice = (text for pattern, text in _HABITS.items() if re.compile(pattern).match(source, position))
        raise FormulaCompileError(" ".join([problem, *advice]), position) from None


def _node(tree: Tree[Token], levels_left: int, limits: Limits) -> Node:
    while tree.data == "chain" and len(tree.children) == 1 and isinstance(tree.children[0], Tree):
        tree = tree.children[0]
    if levels_left == 0:
        raise FormulaCompileError(f"A formula may be nested at most {limits.nesting} deep.")
    tokens = [part for part in tree.children if isinstance(part, Token)]
    children = tuple(_node(part, levels_left - 1, limits) for part in tree.children if isinstance(part, Tree))
    position = (tokens[0].start_pos or 0) if tokens else children[0].position
    return Node(str(tree.data), tuple(map(str, tokens)), children, position)


_IN_FORMULA = re.compile(r"""\$"|"[^"]*"?|'[^']*'?|//[^\r\n]*|/\*.*?(?:\*/|\Z)|[{}]""", re.DOTALL)
_IN_TEMPLATE = re.compile(r'""|\{\{|["{]')


def hole_end(text: str, start: int) -> int | None:
    """The index of the `}` that closes the `{` at `start`, reading what is between as a formula; None if none does."""
    opened, position = ["{"], start + 1
    while match := (_IN_FORMULA if opened[-1] == "{" else _IN_TEMPLATE).search(text, position):
        position = match.end()
        if match[0] in ("{", '$"'):
            opened.append(match[0])
        elif match[0] == ("}" if opened[-1] == "{" else '"'):
            opened.pop()
            if not opened:
                return match.start()
    return None
