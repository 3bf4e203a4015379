"""Adding boosted trees to a mixed model.

Two sets of trees are grown: one corrects the mixed model, and one starts afresh. The first wins where
groups are small, and the second where a group changes the shape of the effects. Validation blends them.
"""

from dataclasses import dataclass, replace

import numpy as np

from kinlearn.datasets.sample import TableDesign
from kinlearn.families.family import Family
from kinlearn.mixed.solver import fit_mixed
from kinlearn.model.parts import Trees
from kinlearn.model.states import LiveStates
from kinlearn.model.variances import ScaledVariance
from kinlearn.selection.fitted import Fitted
from kinlearn.selection.splits import Pairs
from kinlearn.selection.tuning import quietly
from kinlearn.terms.design import Design, constant_scores
from kinlearn.terms.terms import Terms
from kinlearn.trees.boosting import Booster, Cases
from kinlearn.trees.forest import TreeColumns

MOST_LEVELS = 255  # of a grouping that trees split on
_WEIGHTS = np.linspace(0, 1, 11)


@dataclass(frozen=True)
class Validation:
    """`scores[k]` has all the rows' scores, before the offset, by the model of fold k's training rows."""

    rows: TableDesign
    family: Family
    folds: Pairs
    scores: list[np.ndarray]
    clusters: np.ndarray

    @property
    def held(self) -> np.ndarray:
        return np.concatenate([test for _, test in self.folds])

    @property
    def held_out_scores(self) -> np.ndarray:
        """The held-out rows' scores, with the offset."""
        pairs = zip(self.scores, self.folds, strict=True)
        return np.concatenate([self.rows.add_offset(each)[test] for each, (_, test) in pairs])

    def errors(self, scores: np.ndarray | None = None) -> np.ndarray:
        """The held-out rows' losses under these scores, offset included, or else under the
        models' own."""
        scores = self.held_out_scores if scores is None else scores
        return self.rows.weights[self.held] * self.family.loss(self.rows.target[self.held], scores)


def tree_columns(rows: TableDesign, first_grouping: int = 0) -> TreeColumns:
    """The columns that trees split on. A date's hour, weekday and month are ordered, like numbers.

    So are bands. Trees cannot keep other levels in order, so they do not see those that have a direction.
    """
    is_plain = np.ones(rows.shape[1], bool)
    for start, stop, _ in rows.categories:
        is_plain[start:stop] = False
    hidden = [k for k, sign in rows.tree_signs.items() if not sign]
    is_plain[hidden] = False
    categories = [each for each in rows.categories if each[0] not in hidden]
    levels = rows.terms.n_levels
    groupings = [k for k in range(first_grouping, len(levels)) if levels[k] <= MOST_LEVELS]
    groupings = [k for k in groupings if rows.terms.grouping_names[k]]
    sizes = [0] * int(is_plain.sum())
    sizes += [0 if is_ordered else stop - start for start, stop, is_ordered in categories]
    blocks = [(start, stop) for start, stop, _ in categories]
    return TreeColumns(
        np.flatnonzero(is_plain),
        blocks,
        groupings,
        np.array(sizes + [levels[k] for k in groupings]),
    )


def cases(
    rows: Design, X: np.ndarray, start: np.ndarray, which: np.ndarray | slice = slice(None)
) -> Cases:
    return Cases(X[which], rows.target[which], rows.weights[which], rows.add_offset(start)[which])


def weighted(model: Fitted, weight: float, shift: np.ndarray) -> Fitted:
    """A mixed model whose scores are `weight` times this one's, plus each equation's `shift`."""
    predictor = model.predictor.with_coefficients(
        model.predictor.coefficients.scaled(weight, shift)
    )
    if variances := predictor.level_variances:  # the other trees already learn a mean over levels
        predictor = replace(predictor, level_variances=[weight * each for each in variances])
    predictor = replace(predictor, shock_variance=weight * predictor.shock_variance)
    description = replace(model.description, weight=weight * model.description.weight)
    if predictor.states:
        states = LiveStates.of(description.fits, description.weight)
        predictor = replace(predictor, parts=(predictor.linear, states))
    return model._replace(predictor=predictor, description=description)


@dataclass(frozen=True)
class TreePlan:
    """A tuned blend of the two sets of trees. `weight` is that of the corrected mixed model.

    The held-out rows get the blend's `scores`. `gain` is the share of their loss that the trees
    removed. `family` describes the noise that is left.
    """

    columns: TreeColumns
    correcting: Booster
    fresh: Booster
    constant: np.ndarray
    weight: float
    scores: np.ndarray
    errors: np.ndarray
    gain: float
    family: Family

    @property
    def noise_share(self) -> float:
        """The share of the mixed model's variance that is left. It is 1 for a non-Gaussian family."""
        return 1 - self.gain if self.family.is_quadratic else 1.0

    def added_to(self, model: Fitted, rows: TableDesign, drift: np.ndarray) -> Fitted:
        """`drift` is what the `rows` had in their own periods, beyond the model's scores."""
        X, weight, forests = self.columns.of(rows), self.weight, []
        if weight > 0:
            start = model.predictor.marginal_scores(rows) + drift
            forests.append(self.correcting.forest(cases(rows, X, start), weight))
        if weight < 1:
            start = np.tile(self.constant, (len(X), 1))
            forests.append(self.fresh.forest(cases(rows, X, start), 1 - weight))
        _, mixed, description, _ = weighted(model, weight, (1 - weight) * self.constant)
        predictor = replace(
            mixed,
            parts=(*mixed.parts, Trees(self.columns, forests, len(self.constant))),
            family=self.family,
            shock_variance=0.0 if self.family.is_quadratic else mixed.shock_variance,
            variance=mixed.variance and ScaledVariance(mixed.variance, self.noise_share),
        )
        description = replace(description, shape="trees", tree_gain=self.gain)
        return model._replace(predictor=predictor, description=description)


def plan_trees(validation: Validation, seed: int) -> TreePlan:
    rows, family, folds = validation.rows, validation.family, validation.folds
    # Where every held-out task is new, splitting on the task could only mislead.
    is_new = not np.isin(rows.tasks[folds[0][1]], rows.tasks[folds[0][0]]).any()
    X = (columns := tree_columns(rows, int(is_new))).of(rows)
    constant = constant_scores(family, rows, validation.scores[0].shape[1])
    signs = (*(rows.tree_signs.get(k, 0) for k in columns.features), *[0] * len(columns.groupings))

    def tuned(starts: list[np.ndarray]) -> tuple[Booster, np.ndarray]:
        pairs = [
            (cases(rows, X, start, train), cases(rows, X, start, test))
            for start, (train, test) in zip(starts, folds, strict=True)
        ]
        return Booster(family, columns.sizes, seed, signs).tuned(pairs, len(X))

    correcting, corrected = tuned(validation.scores)
    fresh, alone = tuned([np.tile(constant, (len(X), 1))] * len(folds))
    blends = {float(weight): weight * corrected + (1 - weight) * alone for weight in _WEIGHTS}
    weight = min(blends, key=lambda weight: validation.errors(blends[weight]).mean())
    errors = validation.errors(blends[weight])
    ratio = float(errors.mean() / max(validation.errors().mean(), 1e-300))
    if not family.has_classes:  # the noise that is left has its own dispersion
        held = validation.held
        rest = Design(
            np.zeros((len(held), 1)),
            rows.target[held],
            rows.weights[held],
            (),
            blends[weight][:, 0],
        )
        with quietly():
            family = fit_mixed(rest, Terms(), family).family
    return TreePlan(
        columns, correcting, fresh, constant, weight, blends[weight], errors, 1 - ratio, family
    )
