"""A scorecard as one SQL query. Users' names and levels appear only as quoted names and as text."""

import math
import string
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, product
from typing import Any

from kinlearn._base.expressions import Expression, text_primitives
from kinlearn.families.links.probability import ProbabilityLink
from kinlearn.families.links.table import LINKS
from kinlearn.model.runtime import tidy
from kinlearn.model.scorecard import CardFactor, CardInput, CardSplit, Group, Scorecard
from kinlearn.terms.transforms import TRANSFORMS

DIALECTS = ("duckdb", "sqlite", "postgres")
_MOST_COLUMNS = 1500  # PostgreSQL and SQLite allow a few more
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_PREFIX = "kinlearn_"
_EXP = Expression("exp(x)")

Stage = dict[str, str]  # each new column's expression


def _quoted(value: str, mark: str = '"') -> str:
    if "\0" in value:
        raise ValueError(f"SQL cannot hold the name {value!r}: rename it, and fit again.")
    return mark + value.replace(mark, 2 * mark) + mark


def _text(value: str) -> str:
    return _quoted(value, "'")


def _number(value: float) -> str:
    """With an exponent, so that it is read as a double and not as a decimal."""
    text = repr(float(value))
    text += "" if "e" in text else "e0"
    return f"({text})" if text[0] == "-" else text


def _joined(parts: Sequence[str], operator: str = "+", empty: str = "0e0") -> str:
    """In bracketed runs, since databases limit how deep an expression may be."""
    while len(parts) > 40:
        parts = [_joined(parts[k : k + 40], operator) for k in range(0, len(parts), 40)]
    return "(" + f"\n      {operator} ".join(parts) + ")" if parts else empty


def _texts(codes: dict[str, int], keep_case: bool) -> dict[int, list[str]]:
    """For each code, what the query's key may come to. Some databases lower only ASCII letters."""
    found: dict[str, int] = {}
    for text, code in codes.items():
        if not (keep_case or text.isascii()):
            cases = (text, text.upper(), text.title(), text.capitalize())
            found |= {case.translate(_ASCII_LOWER): code for case in cases}
    found |= {tidy(text, keep_case): code for text, code in codes.items()}
    by_code = defaultdict(list)
    for text, code in found.items():
        by_code[code].append(_text(text))
    return by_code


def _checked_in_sqlite(cell: str, each: CardInput) -> str:
    """SQLite takes 13:08 for 13, and 2024-W05 for a gap, where other databases stop.

    A SELECT cannot raise an error, but a bad JSON path does, and shows its text.
    """
    is_valid, wanted = f"strftime('%s', {cell}) IS NOT NULL", "a date such as 2024-01-31"
    if each.part == "number":
        is_valid, wanted = f"CAST({cell} AS NUMERIC) = {cell}", "a number"
    complaint = _text(f"Column {each.column} must be {wanted}, not ")
    error = f"json_extract('{{}}', {complaint} || {cell})"
    return f"CASE WHEN {is_valid} THEN {cell} WHEN {cell} <> '' THEN {error} END"


class _Query:
    """Stages add columns in turn: keys and numbers, codes, scores, and outputs."""

    def __init__(self, card: Scorecard, dialect: str) -> None:
        self.card, self.dialect, is_sqlite = card, dialect, dialect == "sqlite"
        self.least, self.greatest = ("MIN", "MAX") if is_sqlite else ("LEAST", "GREATEST")
        self.double = "REAL" if is_sqlite else "DOUBLE PRECISION"
        clip = f"{self.least}({self.greatest}({{}}, {{}}), {{}})"
        templates = {name: f"{name.upper()}({{}})" for name in ("abs", "floor", "sqrt", "cos")}
        templates |= {"log": "LN({})", "equal": "({} = {})", "clip": clip}
        templates["where"] = "CASE WHEN {} THEN {} ELSE {} END"
        # PostgreSQL makes an error of an overflow or an underflow.
        templates["exp"] = f"EXP({clip.format('{}', _number(-300), _number(300))})"
        self.primitives = text_primitives(templates, _number)

    def applied(self, formula: Expression, x: str, **others: str) -> str:
        """It is NULL where `x` is, which LEAST and GREATEST would not leave so."""
        return f"CASE WHEN {x} IS NOT NULL THEN {formula.write(self.primitives, x=x, **others)} END"

    def _date_part(self, cell: str, part: str) -> str:
        if self.dialect == "sqlite":
            whole = {
                name: f"CAST(strftime('%{code}', {cell}) AS INTEGER)"
                for name, code in zip(("days", "weekday", "month", "hour"), "swmH", strict=True)
            }
            fraction = f"(strftime('%f', {cell}) - strftime('%S', {cell}))"
            whole["days"] = f"({whole['days']} + {fraction})"
        else:
            fields = {"days": "EPOCH", "weekday": "DOW", "month": "MONTH", "hour": "HOUR"}
            whole = {k: f"EXTRACT({v} FROM CAST({cell} AS TIMESTAMP))" for k, v in fields.items()}
        forms = {
            "days": f"CAST({{}} AS {self.double}) / 86400e0",
            "weekday": "({} + 6) % 7",
            "month": "{} - 1",
        }
        return forms.get(part, "{}").replace("{}", whole[part])

    def read(self, each: CardInput) -> str:
        """A number, a date's part, or text that is tidied but for a closing ".0"."""
        cell = f"t.{_quoted(each.column)}"
        if texts := [_text(code) for code in each.missing if isinstance(code, str)]:
            is_code = f"LOWER(TRIM(CAST({cell} AS TEXT))) IN ({', '.join(texts)})"
            cell = f"CASE WHEN {is_code} THEN NULL ELSE {cell} END"
        if self.dialect == "sqlite" and each.part not in ("category", "id"):
            cell = _checked_in_sqlite(cell, each)
        if values := ", ".join(map(_number, each.missing_values)):
            number = self._read(cell, "number" if each.part == "number" else "days")
            cell = f"CASE WHEN {number} IN ({values}) THEN NULL ELSE {cell} END"
        return self._read(cell, each.part)

    def _read(self, cell: str, part: str) -> str:
        if part == "number":
            if self.dialect == "sqlite":
                return f"CAST({cell} AS REAL)"
            return f"NULLIF(CAST({cell} AS {self.double}), CAST('NaN' AS {self.double}))"
        if part not in ("category", "id"):
            return self._date_part(cell, part)
        text = f"COALESCE(CAST({cell} AS TEXT), '')"
        if self.dialect == "sqlite":
            for blank in (
                "char(9)",
                "char(10)",
                "char(13)",
                "char(160)",
                "'    '",
                "'  '",
                "'  '",
                "'  '",
            ):
                text = f"REPLACE({text}, {blank}, ' ')"
        else:
            text = f"REGEXP_REPLACE({text}, '[[:space:]\u00a0]+', ' ', 'g')"
        return f"TRIM({text})" if self.card.keep_case else f"LOWER(TRIM({text}))"

    @staticmethod
    def key(place: int) -> str:
        text = f"t.{_PREFIX}r{place}"
        cut = f"SUBSTR({text}, 1, LENGTH({text}) - 2)"
        return f"CASE WHEN LTRIM({text}, '-0123456789') = '.0' THEN {cut} ELSE {text} END"

    def code(self, place: int, each: CardInput) -> str:
        if each.part == "category":
            texts = _texts(each.codes, self.card.keep_case)
            cases = (
                f"WHEN t.{_PREFIX}k{place} IN ({', '.join(v)}) THEN {k}" for k, v in texts.items()
            )
            return "CASE " + "\n      ".join(cases) + " ELSE -1 END"
        positions = (f"WHEN {k} THEN {code}" for k, code in each.codes.items() if k)
        return f"CASE t.{_PREFIX}r{place} {' '.join(positions)} ELSE {each.codes['']} END"

    def value(self, place: int) -> str:
        """An input's number or code, or a group's level."""
        if place >= len(self.card.inputs):
            return f"COALESCE(g{place - len(self.card.inputs)}.level, -1)"
        return f"t.{_PREFIX}{'c' if self.card.inputs[place].codes else 'r'}{place}"

    def stepped(self, factor: CardFactor) -> str:
        x = self.value(factor.input)
        for name, a, b in factor.steps:
            x = TRANSFORMS[name].formula.write(self.primitives, x=x, a=float(a), b=float(b))
        return x

    def factor(self, factor: CardFactor) -> str:
        x = self.value(factor.input)
        if factor.level is not None:
            return f"CASE WHEN {x} = {factor.level} THEN 1e0 ELSE 0e0 END"
        if not factor.steps:
            return f"COALESCE({x}, 0e0)"
        gap = int(factor.steps[0][0] == "gap")
        return f"CASE WHEN {x} IS NULL THEN {gap}e0 ELSE {self.stepped(factor)} END"

    def linear(self, coefficients: dict[int, str]) -> list[str]:
        """The terms of a sum. A category's indicators become one CASE."""
        terms, by_level = [], defaultdict(list)
        for j, coefficient in coefficients.items():
            factors = self.card.features[j] if 0 <= j < len(self.card.features) else []
            if len(factors) == 1 and factors[0].level is not None:
                by_level[factors[0].input].append(f"WHEN {factors[0].level} THEN {coefficient}")
            else:
                terms.append(" * ".join([coefficient, *map(self.factor, factors)]))
        return terms + [
            f"CASE {self.value(k)} {' '.join(v)} ELSE 0e0 END" for k, v in by_level.items()
        ]

    def _goes(self, split: CardSplit, is_left: bool) -> str:
        """True for the rows that take this side. For the others it is false or NULL."""
        is_stepped = any(each.input == split.place for each in self.card.tree_factors)
        x = f"t.{_PREFIX}x{split.place}" if is_stepped else self.value(split.place)
        if split.threshold is None:
            # DuckDB turns each long IN into a join, and takes many minutes to plan thousands of them.
            lefts = set(split.lefts)
            marks = "".join("RL"[code in lefts] for code in range(-1, max(lefts, default=-1) + 1))
            return f"SUBSTR('{marks}', {x} + 2, 1) {'=' if is_left else '<>'} 'L'"
        # Of two equal tests, the shorter number is the safer, as not all databases round it exactly.
        ends = split.threshold, math.nextafter(split.threshold, math.inf)
        signs = ("<=", "<") if is_left else (">", ">=")
        number, sign = min(
            zip(map(_number, ends), signs, strict=True), key=lambda pair: len(pair[0])
        )
        return f"{x} IS NULL OR " * (bool(split.lefts) == is_left) + f"{x} {sign} {number}"

    def tree(self, node: Any) -> str:
        """The larger side of each split goes on in the same CASE, which keeps the nesting shallow."""
        cases = []
        while isinstance(node, CardSplit):
            is_left = _size(node.left) <= _size(node.right)
            near, far = (node.left, node.right) if is_left else (node.right, node.left)
            cases.append(f"WHEN {self._goes(node, is_left)} THEN {self.tree(near)}")
            node = far
        return f"CASE {' '.join(cases)} ELSE {_number(node)} END" if cases else _number(node)

    def score(self, plane: int) -> str:
        shared = {j: _number(value) for j, value in enumerate(self.card.shared[plane]) if value}
        terms = self.linear(shared)
        for g, group in enumerate(self.card.groups):
            own = {j: f"g{g}.b{plane}_{k}" for k, j in enumerate(group.columns)}
            terms.append(f"COALESCE({_joined(self.linear(own))}, 0e0)")
        terms += [self.tree(root) for own_plane, root in self.card.trees if own_plane == plane]
        return f"CAST({_joined(terms)} AS {self.double})"

    def variance(self) -> Stage:
        """What is unknown of a row's levels, if the model takes its mean over that."""
        terms = [
            f"COALESCE(g{g}.variance, {_number(group.variances[-1])})"
            for g, group in enumerate(self.card.groups)
            if group.variances
        ]
        return {"v": f"CAST({_joined(terms)} AS {self.double})"} if terms else {}

    def group_table(self, g: int, group: Group) -> str:
        planes, width = range(len(self.card.shared)), range(len(group.columns))
        if len(planes) * len(width) > _MOST_COLUMNS:
            raise ValueError(
                f"A group has over {_MOST_COLUMNS:,} coefficients, too many for a SQL table."
            )
        texts = [_texts(self.card.inputs[k].codes, self.card.keep_case) for k in group.inputs]
        names = [
            *(f"k{k}" for k in group.inputs),
            "level",
            *["variance"] * bool(group.variances),
            *(f"b{p}_{k}" for p in planes for k in width),
        ]
        rows = []
        for level, (codes, values) in enumerate(zip(group.levels, group.deviations, strict=True)):
            own = chain(group.variances[level : level + 1], *values)
            numbers = [str(level), *map(_number, own)]
            spellings = product(*(each[code] for each, code in zip(texts, codes, strict=True)))
            rows += [f"({', '.join([*keys, *numbers])})" for keys in spellings]
        return (
            f"{_PREFIX}groups{g} ({', '.join(names)}) AS (VALUES\n    " + ",\n    ".join(rows) + ")"
        )

    def links(self) -> Stage:
        """The scores on the family's scale. They are NULL for a row that lacks what it must have."""
        card = self.card
        scores = [f"t.{_PREFIX}s{k}" for k in range(len(card.shared))]
        if card.paired:
            scores = [
                f"(ABS({a}) - ABS({b}))" for a, b in zip(scores[::2], scores[1::2], strict=True)
            ]
        if card.labels:
            scores = [
                f"{_number(card.slope)} * {s} + {_number(b)}"
                for s, b in zip(scores, card.shift, strict=True)
            ]
        for offset in card.offsets:
            is_idle = (
                f"{self.value(offset.input)} = 0" if ("log", 0, 0) in offset.steps else "0 = 1"
            )
            scores[0] += f" + CASE WHEN {is_idle} THEN -1e4 ELSE {self.stepped(offset)} END"
        gaps = [
            f"{self.value(k)} = {each.codes['']}" if each.codes else f"{self.value(k)} IS NULL"
            for k, each in enumerate(card.inputs)
            if each.is_required
        ]
        if gaps:
            scores = [
                f"CASE WHEN {_joined(gaps, 'OR')} THEN NULL ELSE {each} END" for each in scores
            ]
        return {f"l{k}": each for k, each in enumerate(scores)}

    def outputs(self) -> tuple[list[Stage], Stage]:
        """Any further stages, and the columns to add."""
        card, score, link = self.card, f"t.{_PREFIX}l0", LINKS[self.card.link]
        stages: list[Stage] = []
        if self.variance():
            stages.append({"m": self.applied(link.marginal_formula, score, v=f"t.{_PREFIX}v")})
            score = f"t.{_PREFIX}m"
        if not card.labels:
            return stages, {"prediction": self.applied(link.mean_formula, score)}
        odds = [f"t.{_PREFIX}e{k}" for k in range(len(card.labels))]
        top = f"{self.greatest}({', '.join(odds)})"
        if len(odds) == 2:
            assert isinstance(link, ProbabilityLink)
            parts = [self.applied(f, score) for f in (link.complement_formula, link.mean_formula)]
        else:
            scores = [f"t.{_PREFIX}l{k}" for k in range(len(odds))]
            stages = [{"top": f"{self.greatest}({', '.join(scores)})"}]
            parts = [self.applied(_EXP, f"{each} - t.{_PREFIX}top") for each in scores]
        stages.append({f"e{k}": each for k, each in enumerate(parts)})
        labels = (
            _text(each) if isinstance(each, str) else str(each).upper() for each in card.labels
        )
        best = " ".join(
            f"WHEN {e} = {top} THEN {label}" for e, label in zip(odds, labels, strict=True)
        )
        shares = {
            name: f"{e} / ({' + '.join(odds)})"
            for name, e in zip(card.outputs[2:], odds, strict=True)
        }
        return stages, {"prediction": f"CASE {best} END"} | shares


def _size(node: Any) -> int:
    return _size(node.left) + _size(node.right) if isinstance(node, CardSplit) else 1


def sql_query(
    card: Scorecard, dialect: str, table: str, notes: list[str], is_portable: bool = False
) -> str:
    """`notes` hold no user's text. If it `is_portable`, the query avoids its dialect's own tricks."""
    query, inputs = _Query(card, dialect), list(enumerate(card.inputs))
    last, outputs = query.outputs()
    stages = [
        {f"r{k}": query.read(each) for k, each in inputs},
        {f"k{k}": query.key(k) for k, each in inputs if each.part in ("category", "id")},
        {f"c{k}": query.code(k, each) for k, each in inputs if each.codes and each.part != "id"},
        {f"x{each.input}": query.stepped(each) for each in card.tree_factors},
        {f"s{k}": query.score(k) for k in range(len(card.shared))} | query.variance(),
        query.links(),
        *last,
    ]
    if dialect == "postgres" and card.trees:
        notes = [
            *notes,
            "Run SET jit = off first, or PostgreSQL may spend minutes compiling the trees.",
        ]
    source = ".".join(map(_quoted, table.split(".")))
    columns = list(dict.fromkeys(_quoted(each.column) for each in card.inputs))
    # SQL has no common way to drop the working columns and keep all of the table's own.
    by_join, fence = is_portable or dialect == "sqlite", "" if is_portable else "MATERIALIZED "
    if by_join:
        first = f"SELECT DISTINCT {', '.join(f't.{name}' for name in columns) or '1 AS one'}"
    else:
        whole = f", {_PREFIX}source AS {_PREFIX}row" * (dialect == "postgres")
        kept = (
            ", ".join(f"{_PREFIX}source.{name}" for name in columns)
            if whole
            else f"{_PREFIX}source.*"
        )
        first = f"SELECT {kept or 1}{whole}, ROW_NUMBER() OVER () AS {_PREFIX}order"
    parts = [query.group_table(g, group) for g, group in enumerate(card.groups)]
    parts.append(
        f"{_PREFIX}0 AS ({first} FROM {source} AS {'t' if by_join else _PREFIX + 'source'})"
    )
    for n, stage in enumerate(stages := list(filter(None, stages)), 1):
        added = "".join(f",\n    {sql} AS {_PREFIX}{name}" for name, sql in stage.items())
        joins = "".join(
            f"\n  LEFT JOIN {_PREFIX}groups{g} AS g{g} ON "
            + " AND ".join(f"g{g}.k{k} = t.{_PREFIX}k{k}" for k in group.inputs)
            for g, group in enumerate(card.groups if "s0" in stage else ())
        )
        # Unfenced, these databases would work each column out again wherever it is used.
        kind = fence * (dialect != "duckdb")
        parts.append(
            f"{_PREFIX}{n} AS {kind}(SELECT t.*{added}\n  FROM {_PREFIX}{n - 1} AS t{joins})"
        )
    new, final = (
        "".join(f",\n  {sql} AS {_quoted(name)}" for name, sql in outputs.items()),
        f"{_PREFIX}{len(stages)}",
    )
    if by_join:
        same = "IS" if dialect == "sqlite" else "IS NOT DISTINCT FROM"
        match = _joined([f"t.{name} {same} d.{name}" for name in columns], "AND", "1 = 1")
        select = f"SELECT d.*{new}\nFROM {source} AS d LEFT JOIN {final} AS t ON {match}"
    else:
        working = ", ".join(_PREFIX + name for stage in [{"order": ""}, *stages] for name in stage)
        own = f"(t.{_PREFIX}row).*" if dialect == "postgres" else f"t.* EXCLUDE ({working})"
        select = f"SELECT {own}{new}\nFROM {final} AS t ORDER BY t.{_PREFIX}order"
    return "".join(f"-- {note}\n" for note in notes) + "WITH " + ",\n".join(parts) + f"\n{select}\n"


def translated(card: Scorecard, dialect: str, table: str, notes: list[str]) -> str:
    """For any other dialect that sqlglot knows."""
    try:
        import sqlglot
    except ImportError:
        raise ValueError(
            f"Dialects other than {', '.join(DIALECTS)} need sqlglot: install kinlearn's extra, export."
        ) from None
    if dialect not in (known := sorted(each.value for each in sqlglot.Dialects if each.value)):
        raise ValueError(f"--dialect must be one of {', '.join(known)}, not {dialect!r}.")
    (text,) = sqlglot.transpile(
        sql_query(card, "duckdb", table, [], True), "duckdb", dialect, pretty=True
    )
    return "".join(f"-- {note}\n" for note in notes) + text + "\n"
