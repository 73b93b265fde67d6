"""A formula's text as tokens, and errors that point at one."""

import re
from typing import Literal, NamedTuple

MAX_LENGTH = 8_000

Kind = Literal["number", "name", "text", "symbol", "end"]

_TOKEN = re.compile(
    r"""\s*(?: (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?(?![\w.]))
    | (?P<name>[^\W\d][\w.]*|`[^`]+`) | (?P<text>'[^']*'|"[^"]*")
    | (?P<symbol>\*\*|[<>=!]=|[-+*/<>()\[\],]) | (?P<end>\Z) | (?P<other>[\w.]+|.) )""",
    re.VERBOSE | re.DOTALL,
)
_WORDS = ("and", "or", "not", "in", "if", "else")
_AS_PRINTED = str.maketrans("−–×·‘’“”", "--**''\"\"")  # when it is copied from a paper
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_HINTS = {
    "=": "write == to compare",
    "^": "write ** for a power",
    "&": 'write "and"',
    "|": 'write "or"',
    "!": 'write "not"',
    "≥": "write >=",
    "≤": "write <=",
    "≠": "write !=",
    "%": "write a share as a fraction, such as 0.05",
    **dict.fromkeys("'\"`", "this quotation mark is not closed"),
}
_SHOWN = 24  # characters on either side of the place


class Token(NamedTuple):
    kind: Kind
    text: str  # without its quotation marks
    at: int


class FormulaError(ValueError):
    def __init__(self, formula: str, at: int, cause: str) -> None:
        before, after = formula[max(at - _SHOWN, 0) : at], formula[at : at + _SHOWN]
        place = "…" * (at > _SHOWN) + f"{before}▶{after}" + "…" * (len(formula) > at + _SHOWN)
        shown = "".join(one if one.isprintable() else " " for one in place)
        super().__init__(f"{cause}, at character {at + 1}: {shown}")


def tokens(formula: str) -> list[Token]:
    """The last is of the kind "end"."""
    if len(formula) > MAX_LENGTH:
        raise FormulaError(formula, MAX_LENGTH, f"a formula has at most {MAX_LENGTH:,} characters")
    if control := _CONTROL.search(formula):
        raise FormulaError(formula, control.start(), "this character is not allowed")
    listed = []
    for match in _TOKEN.finditer(formula.translate(_AS_PRINTED)):
        (start, end), text = match.span(match.lastgroup or 0), match[match.lastgroup or 0]
        match match.lastgroup:
            case "name" if text.lower() in _WORDS:
                listed.append(Token("symbol", text.lower(), start))
            case "name" if text[0] == "`":
                listed.append(Token("name", formula[start + 1 : end - 1], start))
            case "text":
                listed.append(Token("text", formula[start + 1 : end - 1], start))
            case "name" | "number" | "symbol" as kind:
                listed.append(Token(kind, text, start))
            case "other":
                usual = "this is no number, column or operator. An odd name goes in `backticks`"
                raise FormulaError(formula, start, _HINTS.get(text, usual))
    return [*listed, Token("end", "", len(formula))]
