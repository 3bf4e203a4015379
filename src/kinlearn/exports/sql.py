"""A scorecard as one SQL query. Users' names and levels appear only as quoted names and as text."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any

from kinlearn._base.expressions import Expression
from kinlearn.exports import sql_values
from kinlearn.exports.sql_dialects import TESTED, UNTESTED, Engine, Spark, joined, literal
from kinlearn.exports.sql_levels import level_code
from kinlearn.exports.sql_stages import Stages
from kinlearn.exports.sql_trees import tree_total
from kinlearn.families.links.logit import Logit
from kinlearn.families.links.probability import ProbabilityLink
from kinlearn.families.links.table import LINKS
from kinlearn.mixed.states import PROCESSES
from kinlearn.model.scorecard import LARGEST, CardFactor, CardInput, CardStates, Group, Scorecard
from kinlearn.terms.transforms import TRANSFORMS

_EXP = Expression("exp(x)")


class _Query:
    """Adds working columns in turn: numbers and codes, levels, scores, and outputs."""

    def __init__(self, card: Scorecard, stages: Stages) -> None:
        self.card, self.stages, self.engine = card, stages, stages.engine
        self.faults: dict[str, None] = {}  # the tests for a row that has no prediction
        self.days: dict[str, str] = {}
        self.values = list(map(self._read, card.inputs))
        self.tables = list(map(self._group_table, card.groups))
        levels = [stages.column(f"COALESCE({name}.place, -1)", join) for name, join in self.tables]
        # The variances that the marginal mean averages over, besides those of the levels.
        self.variances = [literal(card.shock_variance)] * bool(card.shock_variance)
        self.states = [(each.equation, self._carried(each, levels)) for each in card.states]
        stepped = {each.input: self._stepped_column(each) for each in card.tree_factors}
        self.split_on = [stepped.get(place, x) for place, x in enumerate([*self.values, *levels])]
        for each in card.domains:
            self.faults[
                f"({self.values[each.input]} IS NOT NULL AND {self._stepped(each)} IS NULL)"
            ] = None

    def _read(self, each: CardInput) -> str:
        """A column that has an input's number or code."""
        stages, card = self.stages, self.card
        if each.part in ("category", "id"):
            x = level_code(stages, each, card.keep_case)
        else:
            if each.part != "number" and each.column not in self.days:
                self.days[each.column] = sql_values.days(stages, each, card)
            x = (
                sql_values.number(stages, each, card)
                if each.part == "number"
                else self.days[each.column]
            )
            self.faults[f"ABS({x}) > {literal(LARGEST)}"] = None
            x = sql_values.cycle_code(stages, each, x) if each.codes else x
        if each.is_required:
            self.faults[f"{x} = {each.codes['']}" if each.codes else f"{x} IS NULL"] = None
        return x

    def _group_table(self, group: Group) -> tuple[str, str]:
        equations, width = range(len(self.card.shared)), range(len(group.columns))
        names = ["place", *["unknown_part"] * bool(group.variances)]
        names += [f"b{equation}_{k}" for equation in equations for k in width]
        rows = [
            [*map(str, (*codes, k)), *map(literal, chain(group.variances[k : k + 1], *values))]
            for k, (codes, values) in enumerate(zip(group.levels, group.deviations, strict=True))
        ]
        return self.stages.lookup([self.values[k] for k in group.inputs], names, rows)

    def _carried(self, states: CardStates, levels: list[str]) -> str:
        """A column that has the state of the row's level at the row's period, or else 0."""
        stages, (carry, unseen) = self.stages, PROCESSES[states.process]
        own = enumerate(zip(states.last, states.values, strict=True))
        rows = [
            [str(k), literal(end), literal(value)] for k, (end, value) in own if end is not None
        ]
        key = "0" if states.group is None else levels[states.group]
        name, join = stages.lookup([key], ["last_period", "last_state"], rows)
        last, value = (stages.column(f"{name}.last_{part}", join) for part in ("period", "state"))
        now, primitives = self._stepped_column(states.period), self.engine.primitives
        carried = TRANSFORMS[carry].formula.write(primitives, x=now, a=states.correlation, b=last)
        carried = stages.column(f"CASE WHEN {last} IS NULL THEN 0e0 ELSE {carried} END")
        # PostgreSQL stops at a product that underflows.
        carried = stages.column(f"CASE WHEN ABS({carried}) < 1e-100 THEN 0e0 ELSE {carried} END")
        if states.variance:
            share = unseen.write(primitives, x=now, a=carried, b=f"COALESCE({last}, 0e0)")
            self.variances.append(stages.column(f"{literal(states.variance)} * {share}"))
        return stages.column(f"COALESCE({value} * {carried}, 0e0)")

    def _applied(self, formula: Expression, x: str, **others: str) -> str:
        """The formula as a column, made NULL where `x` is, since LEAST and GREATEST skip a NULL."""
        exp = self.engine.primitives["exp"]  # each is a column, since SQLite's parser is shallow
        primitives = {**self.engine.primitives, "exp": lambda x: self.stages.column(exp(x))}
        value = formula.write(primitives, x=x, **others)
        return self.stages.column(f"CASE WHEN {x} IS NOT NULL THEN {value} END")

    def _stepped(self, factor: CardFactor) -> str:
        x = self.values[factor.input]
        for k, (name, a, b) in enumerate(factor.steps):
            x = self.stages.column(x) if k else x  # which all the ramps of a curve share
            a = self.stages.column(self._stepped(a)) if isinstance(a, CardFactor) else float(a)
            x = TRANSFORMS[name].formula.write(self.engine.primitives, x=x, a=a, b=float(b))
        return x

    def _stepped_column(self, factor: CardFactor) -> str:
        x = self.values[factor.input]
        return self.stages.column(f"CASE WHEN {x} IS NOT NULL THEN {self._stepped(factor)} END")

    def _factor(self, factor: CardFactor) -> str:
        x = self.values[factor.input]
        if factor.level is not None:
            return f"CASE WHEN {x} = {factor.level} THEN 1e0 ELSE 0e0 END"
        if not factor.steps:
            return f"COALESCE({x}, 0e0)"
        gap = int(factor.steps[0][0] == "gap")
        return f"CASE WHEN {x} IS NULL THEN {gap}e0 ELSE {self._stepped(factor)} END"

    def _linear(self, coefficients: dict[int, str]) -> str:
        """A sum of terms, in which a category's indicators become one CASE."""
        terms, by_level = [], defaultdict(list)
        for j, coefficient in coefficients.items():
            factors = self.card.features[j] if 0 <= j < len(self.card.features) else []
            if len(factors) == 1 and factors[0].level is not None:
                by_level[factors[0].input].append(f"WHEN {factors[0].level} THEN {coefficient}")
            else:
                terms.append(" * ".join([coefficient, *map(self._factor, factors)]))
        terms += [f"CASE {self.values[k]} {' '.join(v)} ELSE 0e0 END" for k, v in by_level.items()]
        return self.engine.as_double(joined(terms))

    def _equation(self, equation: int) -> str:
        shared = {j: literal(value) for j, value in enumerate(self.card.shared[equation]) if value}
        terms = [self.stages.column(self._linear(shared))]
        for group, (name, join) in zip(self.card.groups, self.tables, strict=True):
            if own := {j: f"{name}.b{equation}_{k}" for k, j in enumerate(group.columns)}:
                terms.append(self.stages.column(f"COALESCE({self._linear(own)}, 0e0)", join))
        terms += [column for own_equation, column in self.states if own_equation == equation]
        if roots := [root for own_equation, root in self.card.trees if own_equation == equation]:
            terms.append(tree_total(self.stages, self.split_on, roots))
        return joined(terms)

    def _scores(self) -> tuple[list[str], str]:
        """Columns of the scores on the family's scale, and the test for a row whose exposure is 0."""
        card, stages, idle = self.card, self.stages, []
        scores = list(map(self._equation, range(len(card.shared))))
        if card.paired:
            pairs = zip(scores[::2], scores[1::2], strict=True)
            scores = [f"(ABS({a}) - ABS({b}))" for a, b in pairs]
        if card.shift:
            shifted = zip(scores, map(literal, card.shift), strict=True)
            scores = [f"{literal(card.slope)} * {score} + {shift}" for score, shift in shifted]
        for offset in card.offsets:
            value = self._stepped(offset)
            if offset.steps and offset.steps[-1][0] == "log":
                idle.append(f"{self._stepped(offset._replace(steps=offset.steps[:-1]))} = 0")
                value = f"CASE WHEN {idle[-1]} THEN 0e0 ELSE {value} END"
            scores[0] += f" + {value}"
        has_fault = joined(list(self.faults), "OR", "1 = 0")
        fault = stages.column(f"CASE WHEN {has_fault} THEN 1 ELSE 0 END")
        scores = [stages.column(f"CASE WHEN {fault} = 0 THEN {each} END") for each in scores]
        scores = [
            stages.column(f"{literal(each)} - {scores[0]}") for each in card.thresholds
        ] or scores
        if variances := self.variances + [
            stages.column(f"COALESCE({name}.unknown_part, {literal(group.variances[-1])})", join)
            for group, (name, join) in zip(card.groups, self.tables, strict=True)
            if group.variances
        ]:
            variance = stages.column(self.engine.as_double(joined(variances)))
            if card.flattening:
                root = stages.column(f"SQRT(1e0 + {literal(card.flattening)} * {variance})")
                scores = [stages.column(f"{each} / {root}") for each in scores]
            else:
                formula, count = LINKS[card.link].marginal_formula, len(card.thresholds) or 1
                scores[:count] = [self._applied(formula, s, v=variance) for s in scores[:count]]
        if variances := [
            f"CASE WHEN {level} < 0 THEN {literal(group.zero_variance)} ELSE 0e0 END"
            for group, level in zip(card.groups, self.split_on[len(self.values) :], strict=True)
            if group.zero_variance
        ]:
            variance = stages.column(self.engine.as_double(joined(variances)))
            scores[1] = self._applied(Logit.marginal_formula, scores[1], v=variance)
        return scores, " OR ".join(idle)

    def outputs(self) -> dict[str, str]:
        card, link, (scores, is_idle) = self.card, LINKS[self.card.link], self._scores()
        if not card.labels:
            mean = self._applied(link.mean_formula, scores[0])
            if card.has_zeros:
                kept = self._applied(Logit.complement_formula, scores[1])
                # PostgreSQL stops at a product that underflows.
                is_tiny = f"{kept} < 1e-150 OR {mean} < 1e-150"
                mean = self.stages.column(f"CASE WHEN {is_tiny} THEN 0e0 ELSE {mean} * {kept} END")
            zero = f"CASE WHEN {mean} IS NOT NULL AND ({is_idle}) THEN 0e0 ELSE {mean} END"
            return {card.outputs[0]: zero if is_idle else mean}
        assert isinstance(link, ProbabilityLink)
        if card.thresholds:
            earlier = [self._applied(link.mean_formula, each) for each in scores]
            gaps = (
                f"CASE WHEN {b} < {a} THEN 0e0 ELSE {b} - {a} END" for a, b in pairwise(earlier)
            )
            last = self._applied(link.complement_formula, scores[-1])
            odds = [earlier[0], *map(self.stages.column, gaps), last]
        elif len(card.labels) == 2:
            odds = [
                self._applied(f, scores[0]) for f in (link.complement_formula, link.mean_formula)
            ]
        else:
            top = self.stages.column(f"{self.engine.greatest}({', '.join(scores)})")
            odds = [self._applied(_EXP, f"({each} - {top})") for each in scores]
        top = self.stages.column(f"{self.engine.greatest}({', '.join(odds)})")
        total, labels = (
            self.stages.column(joined(odds)),
            (value_of(each, self.engine) for each in card.labels),
        )
        tests = [f"{each} = {top}" for each in odds]
        if card.threshold is not None:
            tests = [f"{odds[1]} {sign} {literal(card.threshold)}" for sign in ("<", ">=")]
        best = (f"WHEN {test} THEN {label}" for test, label in zip(tests, labels, strict=True))
        shares = {name: f"{e} / {total}" for name, e in zip(card.outputs[2:], odds, strict=True)}
        return {card.outputs[0]: f"CASE {' '.join(best)} END"} | shares


def value_of(value: Any, engine: Engine) -> str:
    """A label or a cell, as SQL."""
    if isinstance(value, str):
        return engine.text(value)
    return (
        literal(value) if isinstance(value, float) else str(value).upper().replace("NONE", "NULL")
    )


class SqlWriter:
    """Writes queries of one model in one `dialect`. `known` are all the columns that training had."""

    def __init__(self, card: Scorecard, dialect: str, known: Sequence[str]) -> None:
        if dialect not in (engines := TESTED | UNTESTED):
            raise ValueError(
                f"--dialect must be one of {', '.join(engines)}, not {dialect!r}. In another, the "
                "query could match levels wrongly: export --to python, onnx or table."
            )
        self.card, self.dialect, self.engine = card, dialect, engines[dialect]()
        self.columns = list(dict.fromkeys(each.column for each in card.inputs))
        self.known = list(dict.fromkeys([*self.columns, *known]))
        self._check_names([card.outputs[0], *card.outputs[2:]])

    def _check_names(self, outputs: list[str]) -> None:
        engine, by_identity = self.engine, defaultdict(list)
        for name in self.known:
            by_identity[engine.identity(name)].append(name)
        for first, *others in (by_identity[engine.identity(name)] for name in self.columns):
            if others:
                raise ValueError(
                    f"{engine.title} cannot tell the columns {first!r} and {others[0]!r} apart: "
                    "rename one, and fit again."
                )
        for name in outputs:
            advice = "rename it, and fit again"
            advice = "name another in --prediction-column" if name == outputs[0] else advice
            if len(name.encode()) > engine.longest_name:
                raise ValueError(
                    f"The new column {name!r} has a name past {engine.title}'s limit of "
                    f"{engine.longest_name} bytes: {advice}."
                )
            if taken := by_identity[engine.identity(name)]:
                raise ValueError(
                    f"The new column {name!r} would clash with {taken[0]!r}: {advice}."
                )
            taken.append(name)
        if (count := len(self.known) + len(outputs)) > engine.most_columns:
            raise ValueError(
                f"The table and its predictions have {count:,} columns, and {engine.title} allows "
                f"{engine.most_columns:,}: use fewer, or export --to python or onnx."
            )

    def prefix(self, table: str = "") -> str:
        """A prefix for the query's own names, which none of the user's names starts with."""
        prefix, names = "kinlearn_", [*self.known, *self.card.outputs, *table.split(".")]
        while any(name.lower().startswith(prefix) for name in names):
            prefix += "_"
        return prefix

    def scoring(self, source: str, prefix: str) -> tuple[list[str], str]:
        """The common table expressions, and the SELECT that scores the table `source`."""
        stages = Stages(self.engine, prefix, self.columns)
        return stages.query(source, _Query(self.card, stages).outputs())

    def query(self, table: str, notes: list[str]) -> str:
        source = ".".join(map(self.engine.name, table.split(".")))
        return self.finished(*self.scoring(source, self.prefix(table)), notes)

    def finished(self, parts: list[str], select: str, notes: list[str]) -> str:
        """The whole query, under `notes` as comments. The only user text in those is quoted names."""
        text = "WITH " + ",\n".join(parts) + f"\n{select}"
        if self.dialect == "postgres" and self.card.trees:
            slow = "Run SET jit = off first, or PostgreSQL may spend minutes compiling the trees."
            notes = [*notes, slow]
        if self.dialect in UNTESTED and not isinstance(self.engine, Spark):
            text = _translated(text, self.dialect)
        return "".join(f"-- {note}\n" for note in notes) + text + "\n"


def _translated(text: str, dialect: str) -> str:
    try:
        import sqlglot
    except ImportError:
        raise ValueError(
            f"--dialect {dialect} needs sqlglot: install kinlearn's extra, export."
        ) from None
    strict = {"unsupported_level": sqlglot.ErrorLevel.RAISE}
    try:
        return sqlglot.transpile(text, "duckdb", dialect, pretty=True, **strict)[0]
    except sqlglot.errors.UnsupportedError as error:
        raise ValueError(f"This model cannot be written for {dialect}: {error}") from None
