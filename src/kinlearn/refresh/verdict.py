"""What the new rows say of a model: actual against expected, and whether they can decide."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import scipy

from kinlearn.datasets.dataset import Dataset
from kinlearn.datasets.sample import Sample
from kinlearn.families.ordinal import Ordinal
from kinlearn.refresh.batches import are_new
from kinlearn.refresh.refresher import Revision
from kinlearn.selection.fitted import Fitted
from kinlearn.tracking.deployed import Limits
from kinlearn.tracking.noise import Shocks

Decision = Literal["changed", "kept", "undecided", "held back", "repeated"]

# An interval decides if it reaches no further than this from what was expected: as a share of
# that, or for a plain number in standard deviations of a row's error.
_NARROW_RATIO, _NARROW_DIFFERENCE = 0.1, 0.25
_OVERSHOOT = 0.005  # of the actual total; less needs no explaining


@dataclass(frozen=True)
class Experience:
    """The rows' `actual` outcome, with its 95% interval, and what the old and the new model expect.

    They are totals if `is_relative`, and otherwise means. Of labels, they count the `subject`.
    """

    subject: str
    is_relative: bool
    actual: float
    lower: float | None
    upper: float | None
    expected: float
    expected_after: float
    is_narrow: bool


def _totals(models: tuple[Fitted, Fitted], since: float | None, rows: Sample) -> np.ndarray:
    """(4, outcomes): the weight, the actual total, and each model's."""
    weights = rows.weights * are_new(rows.time, since, len(rows.y))
    design = rows.design(models[0].encoding)
    actual = np.bincount(rows.y, weights, rows.n_classes) if rows.classes else weights @ rows.y
    found = weights.sum(), actual, *(weights @ each.predictor.predict(design) for each in models)
    return np.array(np.broadcast_arrays(*found)).reshape(4, -1)


def experience_of(done: Revision, new: Fitted, dataset: Dataset, since: float | None) -> Experience:
    """Of all the rows that are later than `since`. Of several labels, the one that is furthest off."""
    old, data, candidates = done.refresher.old, done.refresher.splitter.data, done.candidates
    totals = dataset.map_samples(partial(_totals, (old, new), since)).reduce(np.add)
    weight, actual, expected, after = totals if data.n_classes > 2 else totals[:, -1:]
    family, rows = old.predictor.family, candidates.rows
    made = np.zeros(candidates.shape) if new is old else candidates.about_pivot(done.changes)
    information = done.information(candidates.scores(made))
    slopes = (
        family.link.derivative(information.scores)
        if family.has_one_score
        else family.curvature(rows.target, information.scores)
    )
    # The error of a shift in all the scores, carried over to the mean.
    errors = np.average(slopes, 0, rows.weights) / np.sqrt(
        information.squares(candidates)[0, :, -1]
    )
    if isinstance(family, Ordinal):  # no shift of the score accounts for a middle label's total
        shares = family.mean(information.scores)
        errors = np.sqrt(rows.weights @ (shares * (1 - shares))) / rows.weights.sum()
    freedom = float(len(done.rows) - 1)
    if information.has_shocks:
        earlier = Shocks(*done.refresher.memory.shocks).freedom
        freedom = min(freedom, earlier + information.by_period.shape[0] - 1)
    margins = weight * errors * scipy.special.stdtrit(max(freedom, 1), 0.975)
    k = int(np.argmax(np.abs(actual - expected) / np.maximum(margins, 1e-300)))
    is_relative = not family.is_quadratic
    spread = np.sqrt(information.dispersion + information.shock_variance) * weight[k]
    is_narrow = margins[k] + abs(actual[k] - expected[k]) <= (
        _NARROW_RATIO * expected[k] if is_relative else _NARROW_DIFFERENCE * spread
    )
    found = np.array(
        [actual[k], actual[k] - margins[k], actual[k] + margins[k], expected[k], after[k]]
    )
    middle, lower, upper, *means = (found.clip(0) if is_relative else found / weight[k]).tolist()
    subject = f"{data.target} = {data.classes[-len(actual) :][k]}" if data.classes else data.target
    ends = (None, None) if done.is_tiny else (lower, upper)
    is_narrow = bool(is_narrow) and not done.is_tiny
    return Experience(subject, is_relative, middle, ends[0], ends[1], means[0], means[1], is_narrow)


def notes_on_overshoot(done: Revision, experience: Experience) -> list[str]:
    """Why the changes carry the expected total past the actual one, if the family is the cause.

    A fit matches the total only where the link is the family's canonical one.
    """
    family, actual = done.refresher.old.predictor.family, experience.actual
    before, after = experience.expected - actual, experience.expected_after - actual
    if not (experience.is_relative and family.has_one_score) or before * after >= 0:
        return []
    if done.refresher.splitter.data.n_classes > 2:
        return []
    # How hard an error of one pulls on the score, at two scores.
    scores, target = np.array([0.5, 1.5]), np.full(2, 0 if family.has_classes else 0.25)
    pulls = family.gradient(target, scores[:, None]).ravel() / (family.link.mean(scores) - target)
    if abs(after) < _OVERSHOOT * actual or np.isclose(*pulls):
        return []
    return [
        f"The changes go past the actual total, as they are not aimed at it: the {family.name} "
        "family weighs each row by how much it can vary, and a total does not."
    ]


def decision_of(done: Revision, experience: Experience) -> Decision:
    if done.n_changes or done.is_live:
        return "changed"
    if done.refresher.controls.shared_changes and done.within(Limits()).any():
        return "held back"
    lower, upper, slack = experience.lower, experience.upper, 1e-9 * abs(experience.expected)
    if lower is None or upper is None or not experience.is_narrow or done.learned.has_fluke:
        return "undecided"
    return "kept" if lower - slack <= experience.expected <= upper + slack else "undecided"
