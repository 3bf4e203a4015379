"""Type III tests of a formula's terms, by the definition of Goodnight (1980).

Picture the model with a coefficient for every cell of every term, and so with no base level. A term's
hypothesis is what can be estimated of its own cells and those of the terms that contain it, at right
angles to the hypotheses of those terms. Nothing in that depends on how levels are coded.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import scipy

from kinlearn._base.memory import require_memory
from kinlearn.mixed.fit import MixedFit
from kinlearn.mixed.hypotheses import joint_test, method_title
from kinlearn.mixed.inference import comparable_likelihoods
from kinlearn.model.equations import in_joint, label_fits, other_models
from kinlearn.model.findings import TableFinding
from kinlearn.model.fitted_table import FittedTable
from kinlearn.model.likelihood_ratio import by_size, compare_likelihoods
from kinlearn.model.reference_grid import ReferenceGrid, combinations, fit_to_test
from kinlearn.tables.table import listing
from kinlearn.terms.conditions import fixed_variables
from kinlearn.terms.factors import Factor
from kinlearn.terms.formula_variables import FormulaVariable
from kinlearn.terms.level_order import display_order
from kinlearn.terms.terms import INTERCEPT

_ROUNDING = 1e-9
_SCHEMA = {"term": pl.String, "statistic": pl.Float64, "df_term": pl.Int64}
_SCHEMA |= {"df": pl.Float64, "p_value": pl.Float64}


class _Coded(NamedTuple):
    """A factor as its value at each level of a `variable`, with the levels in sorted order."""

    variable: str
    values: np.ndarray


class _TermBlock(NamedTuple):
    """The features that are one product of `numbers`, times functions of the same categories.

    A term contains another if it has the same numbers and more categories.
    """

    numbers: frozenset[Factor]
    categories: frozenset[str]


def term_tests(model: FittedTable) -> TableFinding:
    first, labels = fit_to_test(model, "tests of terms"), label_fits(model)
    hypotheses = _Hypotheses(model, fit := next(iter(labels.values()), first))
    rows = list(_tests(hypotheses, first, len(labels)))
    for name, other in other_models(model).items():
        rows += [
            (f"{name}:{term}", *test) for term, *test in _tests(_Hypotheses(*other), other[1], 0)
        ]
    cautions = []
    if aliased := [name for name, _, rank, *_ in rows if not rank]:
        cautions.append(
            f"{listing(aliased)} cannot be tested, as the rows cannot tell it from other terms."
        )
    if wide := [name for name, statistic, rank, *_ in rows if rank and statistic is None]:
        cautions.append(
            f"{listing(wide)} cannot be tested, as the groups do not outnumber its effects."
        )
    notes = ["Each statistic is F, on df_term and df degrees of freedom."]
    notes += ["Each term is tested in all the labels' equations together."] * bool(labels)
    if first.whole.inference.method == "levels":
        notes.append("A term whose effects vary by group has Hotelling's test.")
    if crossed := hypotheses.crossed_numbers():
        notes.append(
            f"Terms that interact with {listing(crossed, 20, str)} are tested where it is 0."
        )
    notes += ["A curve is tested only for its straight line."] * bool(fit.terms.shrunk)
    if fit.aliases is not None:
        notes.append("Some columns were left out, so each test is of what can be estimated.")
    table = pl.DataFrame(rows, _SCHEMA, orient="row")
    return TableFinding(
        "tests", "Type III tests", table, method_title(fit), notes, " ".join(cautions) or None
    )


def _tests(hypotheses: "_Hypotheses", fit: MixedFit, n_labels: int) -> Iterator[tuple[Any, ...]]:
    """Each term's row. If `n_labels` have an equation after the base's, it is tested in all of them."""
    for name, blocks in hypotheses.terms.items():
        if not len(own := np.vstack(list(map(hypotheses.of, blocks)))):
            yield name, None, 0, None, None
            continue
        every = [in_joint(fit.whole, own, label + 1) for label in range(n_labels)]
        test = joint_test(fit.whole, np.vstack(every)) if every else joint_test(fit, own)
        if fit.whole.inference.method == "levels" and np.isfinite(test.df):
            test = test.hotelling(min(max(hypotheses.n_varying(name), 1), len(own)))
        if test.df > 0:
            yield name, *test, _f_tail(*test)
        else:
            yield name, None, test.df_term, None, None


def model_test(one: FittedTable, other: FittedTable) -> TableFinding:
    """The likelihood-ratio test of two models, in the same columns."""
    statistic, freedom, p_value = compare_likelihoods(one, other)
    small, large = by_size(one, other)
    row = f"{_name(large, small)} against {_name(small, large)}", statistic, freedom, None, p_value
    fits = large.description.fits[0], small.description.fits[0]
    values = comparable_likelihoods(*fits)
    kind = "REML log-likelihoods" if fits[0].reml else "log-likelihoods"
    kind += ", by Laplace's approximation," * (values != [fit.log_likelihood for fit in fits])
    notes = [
        f"The {kind} are {values[0]:,.2f} and {values[1]:,.2f}, with {fits[0].n_parameters:,} and "
        f"{fits[1].n_parameters:,} parameters.",
        "The statistic is twice their difference, and is chi-squared on df_term degrees of freedom.",
    ]
    n_variances = [
        len(fit.shrunk_variances)
        + len(fit.effects.states)
        + sum(len(group.columns) for group in fit.whole.effects.groups)
        for fit in fits
    ]
    if n_variances[0] > n_variances[1] or fits[0].family.name != fits[1].family.name:
        notes.append(
            "The p-value is cautious, since the smaller model has a variance at zero, the edge of "
            "its range. If that is the only difference, it is about twice too large."
        )
    table = pl.DataFrame([row], _SCHEMA, orient="row")
    return TableFinding("tests", "The larger model's gain", table, "likelihood ratio", notes)


def _name(model: FittedTable, other: FittedTable) -> str:
    """The model's formula, and its family and noise where the `other` has different ones."""
    own, theirs = (
        (each.description.fits[0].family.public_name, str(each.encoding.residual or ""))
        for each in (model, other)
    )
    differences = [each for each in own if each and each not in theirs]
    return ", ".join([model.encoding.formula or model.target, *differences])


def _f_tail(statistic: float, rank: int, freedom: float) -> float:
    if np.isinf(freedom):
        return float(scipy.special.chdtrc(rank, rank * statistic))
    return float(scipy.special.fdtrc(rank, freedom, statistic))


def _polynomials(variables: Sequence[FormulaVariable]) -> dict[str, str]:
    """Each poly(), by the name of each of its factors. A raw power may be a term of its own too."""
    found, others = dict[str, str](), set(map(str, variables))
    for each in (v for v in variables if v.outer == "poly"):
        _, degree, is_raw = each.calls[-1]
        powers = (each.inner.then(("^", float(k), 0.0)) for k in range(2, int(degree) + 1))
        numbered = (f"{each}[{k}]" for k in range(1, int(degree) + 1))
        if others.isdisjoint(names := [*map(str, [each.inner, *powers] if is_raw else numbered)]):
            found |= dict.fromkeys(names, str(each))
    return found


def _coded_factors(grid: ReferenceGrid) -> dict[Factor, _Coded]:
    """The factors that depend on one category alone. The model's encoding gives their values."""
    encoding = grid.encoding
    used = (each for k in encoding.fixed if k != INTERCEPT for each in encoding.features[k])
    if not (factors := [each for each in dict.fromkeys(used) if each.level is not None]):
        return {}
    singly = replace(encoding, features=tuple((each,) for each in factors))
    table = grid.table([[name] for name in grid.categories])
    values = singly.encode(singly.read(table, grid.model.keep_case), table.n_rows)
    rows, start = {}, 0
    for name in grid.categories:
        labels = grid.axes[name].labels.to_list()
        rows[name], start = start + np.array(display_order(labels)), start + len(labels)
    return {
        each: _Coded(each.column, values[rows[each.column], k])
        for k, each in enumerate(factors)
        if len(singly.sources[k]) == 1
    }


class _Hypotheses:
    def __init__(self, model: FittedTable, fit: MixedFit) -> None:
        variables = fixed_variables(model.encoding.formula)
        grid = ReferenceGrid(model, fit, {}, [str(each) for each in variables if each.is_test])
        self.encoding, self.fit, self.coded = grid.encoding, fit, _coded_factors(grid)
        self.polynomials = _polynomials(variables)
        used = (each for k in self.encoding.fixed for each in self._factors(k))
        self.numbers = {self.encoding.factor_name(each) for each in used if each not in self.coded}
        self.columns: dict[_TermBlock, list[int]] = {}
        self.terms: dict[str, dict[_TermBlock, None]] = {}
        names: dict[frozenset[str], str] = {}
        for k in self.encoding.fixed:
            numbers = frozenset(each for each in self._factors(k) if each not in self.coded)
            block = _TermBlock(numbers, frozenset(each.variable for each in self._codings(k)))
            self.columns.setdefault(block, []).append(k)
            if titles := list(map(self._title, self._factors(k))):
                name = names.setdefault(frozenset(titles), ":".join(titles))
                self.terms.setdefault(name, {})[block] = None
        # Each cell's indicator, in the fitted columns.
        self.cells: dict[_TermBlock, np.ndarray] = {}
        self.n_first: dict[_TermBlock, np.ndarray] = {}  # how many of a cell's levels come first
        for numbers in dict.fromkeys(block.numbers for block in self.columns):
            self._express([block for block in self.columns if block.numbers == numbers])

    def _factors(self, column: int) -> tuple[Factor, ...]:
        return () if column == INTERCEPT else self.encoding.features[column]

    def _codings(self, column: int) -> Iterator[_Coded]:
        return (self.coded[each] for each in self._factors(column) if each in self.coded)

    def _title(self, factor: Factor) -> str:
        if factor in self.coded:
            name = self.coded[factor].variable
            return f"C({name})" if name in self.numbers else name  # the column may be both
        name = self.encoding.factor_name(factor)
        return self.polynomials.get(name, name)

    def n_varying(self, term: str) -> int:
        """The most random effects that any one grouping has for the columns of this term."""
        features = (k for block in self.terms[term] for k in self.columns[block])
        own = {each.column for k in features for each in self._factors(k)}
        counts = (
            sum(any(each.column in own for each in self._factors(k)) for k in group.columns)
            for group in self.fit.effects.groups
        )
        return max(counts, default=0)

    def crossed_numbers(self) -> list[str]:
        crossed = (
            block for block in self.columns if len(block.numbers) + len(block.categories) > 1
        )
        return sorted({self._title(each) for block in crossed for each in block.numbers})

    def _express(self, blocks: list[_TermBlock]) -> None:
        """Find the `cells` of these blocks, which have the same numbers."""
        columns = [k for block in blocks for k in self.columns[block]]
        sizes = {each.variable: len(each.values) for k in columns for each in self._codings(k)}
        sets = [{name: sizes[name] for name in sorted(block.categories)} for block in blocks]
        ones = np.ones(count := sum(prod(each.values()) for each in sets))
        require_memory(8.0 * count**2, f"A test among {count:,} cells", "use fewer levels")
        places = combinations(sets)
        values = [
            prod((each.values[places[each.variable]] for each in self._codings(k)), start=ones)
            for k in columns
        ]
        inverse = np.linalg.pinv(np.transpose(values), _ROUNDING)
        for block, own in zip(blocks, sets, strict=True):
            cells, n_first = np.zeros(count, int), np.zeros(1, int)
            for name in own:
                classes = self._classes(block, name)
                cells = cells * (size := classes.max() + 1) + classes[places[name]]
                n_first = np.add.outer(n_first, np.arange(size) == classes[0]).ravel()
            found = np.zeros((self.encoding.width + 1, len(n_first)))
            found[columns] = inverse @ (cells[:, None] == np.arange(len(n_first)))
            found[np.abs(found) < _ROUNDING] = 0.0
            self.cells[block], self.n_first[block] = self._in_fitted_columns(found), n_first

    def _classes(self, block: _TermBlock, variable: str) -> np.ndarray:
        """A number for each level, which is the same for those that the block does not tell apart."""
        own = (each for k in self.columns[block] for each in self._codings(k))
        values = {each.values.tobytes(): each.values for each in own if each.variable == variable}
        return np.unique(np.transpose([*values.values()]), axis=0, return_inverse=True)[1].ravel()

    def _in_fitted_columns(self, weights: np.ndarray) -> np.ndarray:
        """Weights that give the training rows the same values, on the columns that were kept."""
        kept = list(self.fit.terms.fixed)
        if self.fit.aliases is None:
            return weights[kept]
        left_out = [k for k in self.encoding.fixed if k not in kept]
        return weights[kept] - self.fit.aliases[:, kept].T @ weights[left_out]

    def of(self, block: _TermBlock) -> np.ndarray:
        """The block's hypothesis, as independent rows of weights on the coefficients."""
        alike = [each for each in self.cells if each.numbers == block.numbers]
        containing = [each for each in alike if each.categories > block.categories]
        # Unless columns repeat each other, those of other numbers have no part in it.
        related = alike if self.fit.aliases is None else list(self.cells)
        rows = np.flatnonzero(np.any([self.cells[each].any(axis=1) for each in related], axis=0))

        def cells(blocks: list[_TermBlock]) -> np.ndarray:
            return np.hstack([np.empty((len(rows), 0)), *(self.cells[b][rows] for b in blocks)])

        others = cells([each for each in related if each != block and each not in containing])
        others = others / np.maximum(np.linalg.norm(others, axis=0), 1e-300)
        weights = (
            scipy.linalg.null_space(others.T, _ROUNDING).T if others.any() else np.eye(len(rows))
        )
        found = np.zeros((0, self.encoding.width + 1))
        if not len(weights):
            return found
        # Make the rows orthonormal over the cells, and keep those that reach the block's own.
        axes, sizes, _ = np.linalg.svd(weights @ cells([block, *containing]), full_matrices=False)
        weights = (axes / sizes).T @ weights
        axes, sizes, _ = np.linalg.svd(weights @ cells([block]), full_matrices=False)
        if not len(weights := axes[:, sizes > 1e-6].T @ weights):
            return found
        # Satterthwaite's joint test depends a little on which rows stand for the hypothesis. These
        # compare each level with the first in sorted order, as lmerTest's do by default.
        own = weights @ cells([block])
        pivots = scipy.linalg.qr(own * 0.01 ** self.n_first[block], mode="r", pivoting=True)[1]
        weights = np.linalg.solve(own[:, pivots[: len(own)]], weights)
        found = np.zeros((len(own), self.encoding.width + 1))
        found[:, np.array(self.fit.terms.fixed)[rows]] = weights * (np.abs(weights) > 1e-13)
        return found
