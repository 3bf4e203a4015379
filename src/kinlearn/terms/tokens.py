"""A formula's text as tokens, and errors that mark the ones at fault."""

import re
from typing import NamedTuple, NoReturn

LONGEST_FORMULA, _MAX_DEPTH = 200_000, 30
_TOKEN = re.compile(
    r"""\s*(?:`(?P<quoted>[^`]+)`
    |(?P<text>"(?:[^"\\]|\\.){0,1000}+"|'(?:[^'\\]|\\.){0,1000}+')
    |(?P<number>(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?+(?![\w.]))
    |(?P<name>[\w.]+)
    |(?P<sign>\|\||&&|\*\*|[<>=!]=|%\w{0,9}%|\S))""",
    re.S | re.X,
)
_RESERVED = ("pi", "TRUE", "FALSE", "True", "False")
_HINTS = {
    "|": "A group term needs brackets: (1 | g).",
    "`": "A backtick is not closed.",
    "$": "Name a column alone, without its table.",
    "=": "To compare, write == inside I().",
    "%in%": "For a nested in b, write a:b; and for a test, I(a %in% c(1, 2)).",
    **dict.fromkeys("\"'", "A quotation mark is not closed."),
    **dict.fromkeys(["%%", "%"], "For a remainder, compute a column first."),
    **dict.fromkeys(["<", "<=", ">", ">=", "==", "!=", "&", "!"], "Put a test inside I()."),
    **dict.fromkeys(["&&", "||"], "Inside I(), write & and |. A group term needs brackets."),
}


def in_formula(column: str) -> str:
    """A column's name as a formula must spell it.

    >>> print(in_formula("age"), in_formula("Store ID"), in_formula("1"))
    age `Store ID` `1`
    """
    is_plain = re.fullmatch(r"[^\W\d][\w.]*", column) and column not in _RESERVED
    return column if is_plain else f"`{column}`"


def in_quotes(text: str) -> str:
    """A level as a formula must spell it."""
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'


def point_at(text: str, start: int, stop: int, problem: str) -> ValueError:
    flat = re.sub(r"\s", " ", text)
    return ValueError(f"{problem}\n    {flat}\n    {' ' * start}{'^' * max(stop - start, 1)}")


class Token(NamedTuple):
    kind: str  # "name", "quoted", "text", "number", "sign" or "end"
    text: str
    start: int
    stop: int

    @classmethod
    def of(cls, match: re.Match[str]) -> "Token":
        text = match[kind := match.lastgroup or ""]
        if kind == "text":
            text = re.sub(r"(?s)\\(.)", r"\1", text[1:-1])
        return cls(kind, "^" if (kind, text) == ("sign", "**") else text, *match.span(kind))


class Tokens:
    """A text's tokens, and a parser's `place` among them."""

    def __init__(self, text: str) -> None:
        if len(text) > LONGEST_FORMULA:
            raise ValueError(
                f"The formula has over {LONGEST_FORMULA:,} characters: use fewer terms."
            )
        self.text, self.place, self.depth = text, 0, 0
        self.tokens = list(map(Token.of, _TOKEN.finditer(text.rstrip())))
        self.tokens.append(Token("end", "", len(text), len(text)))

    @property
    def next(self) -> Token:
        return self.tokens[self.place]

    def name_before(self, sign: str) -> str:
        """The next token if it is a name that this sign follows, such as a function's; or else ""."""
        is_found = self.next.kind == "name" and self.tokens[self.place + 1][:2] == ("sign", sign)
        return self.next.text if is_found else ""

    def advance(self) -> Token:
        self.place += 1
        return self.tokens[self.place - 1]

    def take(self, *signs: str) -> str:
        return self.advance().text if self.next.kind == "sign" and self.next.text in signs else ""

    def deepen(self, step: int) -> None:
        self.depth += step
        if self.depth > _MAX_DEPTH:
            self.fail("The brackets are nested too deeply.")

    def fail(self, problem: str, first: int | None = None) -> NoReturn:
        """Point at the next token, or at those from `first` up to it."""
        if first is None:
            raise point_at(self.text, self.next.start, self.next.stop, problem)
        stop = self.tokens[self.place - 1].stop
        raise point_at(self.text, self.tokens[first].start, stop, problem)

    def unexpected(self, wanted: str) -> NoReturn:
        if self.next.kind == "end":
            self.fail(f"The formula ends where it needs {wanted}.")
        hint = "Put backticks round a name with spaces or signs in it."
        hint = _HINTS.get(self.next.text, hint) if self.next.kind == "sign" else hint
        self.fail(f"The formula has {self.next.text!r} where it needs {wanted}. {hint}")
