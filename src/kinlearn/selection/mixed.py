"""The mixed model of a table, which learns its variances from the likelihood."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kinlearn._base.differences import outcome, paired_difference
from kinlearn.datasets.dataset import Dataset
from kinlearn.datasets.sample import RowSource, Sample
from kinlearn.families.family import Family
from kinlearn.families.ordinal import Ordinal
from kinlearn.families.table import (
    FAMILIES,
    GAUSSIAN,
    judging_family,
    number_family,
    with_equations,
)
from kinlearn.model.calibration import Calibration
from kinlearn.selection.count_advice import with_count_cautions
from kinlearn.selection.families import best_family, label_families, possible_families
from kinlearn.selection.fitted import Fitted
from kinlearn.selection.last_states import PanelLayout, with_last_states
from kinlearn.selection.later_intervals import learn_drift
from kinlearn.selection.method import Method
from kinlearn.selection.past import describe_time
from kinlearn.selection.shapes import MixedLearner, sample_rows
from kinlearn.selection.time_advice import warn_of_missing_terms
from kinlearn.selection.tuning import Choice, Tuner, fit_fold, forecasts_of, quietly
from kinlearn.tables.letter_case import refuse_merged_levels
from kinlearn.tables.tallies import NumberTally
from kinlearn.tables.times import time_columns
from kinlearn.terms.curves import LAST_STATES
from kinlearn.terms.encoding import Encoding
from kinlearn.terms.inputs import Direction

_LARGE_GAIN = 0.05  # of the loss: it counts even if too few periods are held out to be sure


@dataclass(frozen=True)
class Mixed(Method):
    """The mixed method. `family` is a family's name, or "auto" to validate the `choices`.

    `prepared` finds those. `solver` has any options for `fit_mixed`. `labels` are the names of the
    dataset's classes, where those are only positions.
    """

    family: str = "gaussian"
    link: str | None = None
    power: float | str = "auto"
    shape: str = "linear"
    has_formula: bool = False
    solver: Mapping[str, Any] = field(default_factory=dict)
    checks_groupings: bool = True
    choices: Sequence[Family] = ()
    directions: Mapping[str, Direction] = field(default_factory=dict)
    labels: tuple[str, ...] = ()

    name, title = "mixed", "mixed model"
    families = tuple(FAMILIES)
    sharing_values = ()
    learns_its_penalties = True

    @property
    def may_have_trees(self) -> bool:
        return self.shape in ("trees", "auto")

    @property
    def is_plain(self) -> bool:
        # A formula's effects have no penalty, and it may have terms that the baseline lacks.
        return self.shape == "linear" and not self.has_formula

    @property
    def needs_validation(self) -> bool:
        return self.family == "auto"

    def needs_passes(self, has_classes: bool) -> bool:
        return has_classes or self.family != "gaussian" or self.shape != "linear"

    def how_to_add_curves(self, kernel: str) -> str:
        if self.has_formula:
            return "To add a curve to the formula, write s(x) for a column x."
        return "To add curves or trees to this model, pass --shape auto."

    def prepared(self, dataset: Dataset) -> tuple[Dataset, "Mixed"]:
        if dataset.response.trials and self.family != "binomial":
            raise ValueError(
                f"{dataset.response} counts successes and failures, so it needs the family "
                f"'binomial', and not {self.family!r}."
            )
        if dataset.classes:
            dataset, choices = label_families(dataset, self.family, self.link, self.labels)
            family, formula = judging_family(choices[0]), dataset.roles.formula
            if isinstance(choices[0], Ordinal) and formula and not formula.intercept:
                raise ValueError(
                    "An ordinal model's thresholds are its intercepts, so its formula cannot go "
                    "without one: leave out the 0 or the - 1."
                )
        else:
            is_open = self.family == "auto"
            choices = (
                _possible(dataset)
                if is_open
                else [number_family(self.family, self.power, self.link)]
            )
            family = choices[0] if len(choices) == 1 else GAUSSIAN
        if dataset.roles.formula and (others := dataset.roles.formula.others):
            if self.family == "auto":
                raise ValueError(
                    "A model of the zeros or the dispersion needs its family named, as in "
                    "--family negative-binomial."
                )
            if dataset.roles.signs:
                raise ValueError(
                    "A model of the zeros or the dispersion cannot be held increasing or decreasing."
                )
            choices = [family := with_equations(choices[0], others)]
        labels = self.labels or tuple(dataset.classes or ())
        method = replace(self, choices=choices, directions=dataset.directions(), labels=labels)
        if self.checks_groupings:
            method._check_groupings(dataset)
        return replace(dataset, family=family), method

    def _check_groupings(self, dataset: Dataset) -> None:
        """Refuse a grouping whose variance the rows cannot show."""
        for grouping in (each for each in dataset.groupings if each.columns):
            if len(grouping.keys) == 1:
                own = (each for each in dataset.profile.tallies if each.column == grouping.name)
                refuse_merged_levels(dataset.profile.source.name, own)
                problem = "has only one level, so its variance cannot be identified"
            elif grouping.rows.max() == 1 and all(each.is_quadratic for each in self.choices):
                problem = (
                    "has a level for every row, so it cannot be identified apart from the noise"
                )
            else:
                continue
            raise ValueError(f"The grouping {grouping.name!r} {problem}: leave it out.")

    def tune(self, tuner: Tuner) -> Choice:
        choice = self._with_family(tuner)
        is_plain = self.shape == "linear" and not (self.has_formula or self.directions)
        if is_plain and tuner.splitter.kind == "time" and _gains_by_states(choice.estimator, tuner):
            return choice._replace(estimator=replace(choice.estimator, has_last_states=True))
        return choice

    def _with_family(self, tuner: Tuner) -> Choice:
        data, splitter = tuner.data, tuner.splitter
        nested = () if self.has_formula else nested_groupings(data)
        split = splitter.kind, splitter.seed
        learner = MixedLearner(
            self.choices[0],
            data.n_classes,
            nested,
            self.shape,
            *split,
            dict(self.solver),
            directions=dict(self.directions),
            labels=self.labels,
        )
        unchanged = Calibration.unchanged(data.n_classes) if data.classes else None
        rough = Choice(replace(learner, shape="linear", is_rough=True), calibration=unchanged)
        family = best_family(self.choices, tuner, rough)
        return Choice(replace(learner, family=family), calibration=unchanged)

    def as_mixed(self) -> "Mixed":
        return replace(self, checks_groupings=False)

    def quick(self, tuner: Tuner) -> Choice:
        choice = self._with_family(tuner)
        shape = "linear" if self.shape == "linear" else "smooth"
        return choice._replace(estimator=replace(choice.estimator, shape=shape, is_rough=True))

    def without_groups(self, choice: Choice) -> Choice | None:
        pooled = replace(choice.estimator, has_groups=False)
        return None if self.shape == "linear" else choice._replace(estimator=pooled)

    def fit(self, choice: Choice, rows: RowSource, encoding: Encoding, tuner: Tuner) -> Fitted:
        learner = replace(choice.estimator, is_final=True).fit(rows, encoding)
        fitted = learner.fitted_
        if self.has_formula and isinstance(rows, Dataset):
            fitted = with_count_cautions(fitted, rows.uniform_sample)
        cautions = (c for fit in fitted.description.fits for c in fit.cautions[not fit.converged :])
        for caution in dict.fromkeys(cautions):
            warnings.warn(caution, stacklevel=2)
        # Drift is measured against the family's plain intervals, which other equations change.
        forecasts = (
            [] if encoding.others else learner.forecasts_ or forecasts_of(choice.estimator, tuner)
        )
        drift = learn_drift(forecasts, fitted.predictor.family, tuner.data.time)
        calibration = None if isinstance(learner.family, Ordinal) else choice.calibration
        predictor = replace(fitted.predictor, calibration=calibration, drift=drift)
        return fitted._replace(predictor=predictor)

    def notes(self, fitted: Fitted, dataset: Dataset, choice: Choice, tuner: Tuner) -> list[str]:
        description, profile = fitted.description, dataset.profile
        notes = list(dict.fromkeys(note for fit in description.fits for note in fit.notes))
        if not self.has_formula:  # a zero variance of a curve or a slope is not worth a note
            notes = [note for note in notes if "as zero" not in note or "Intercept" in note]
        if description.in_time:
            notes.append(describe_time(description.in_time))
        if LAST_STATES in fitted.encoding.shrunk:
            notes.append(
                "Each series has its last level, trend and seasons, as they did better on later "
                "rows. The tables leave them out. For the best forecasts, pass --horizon."
            )
        if self.has_formula and dataset.roles.time and not fitted.encoding.residual:
            columns = time_columns(dataset.roles.time, list(profile.schema.columns))
            warn_of_missing_terms(fitted, dataset.uniform_sample, dataset.groupings, columns)
        if self.shape == "auto":
            notes.append(f"Validation chose the shape {description.shape}.")
        most = sample_rows(int((~fitted.encoding.bends).sum()))
        if (
            description.tree_gain is not None
            and not profile.source.is_whole
            and most < profile.n_rows
        ):
            notes.append(f"The trees were grown on a sample of about {most:,} rows.")
        if len(self.choices) > 1:
            chosen = fitted.predictor.family.name
            others = ", ".join(family.name for family in self.choices if family.name != chosen)
            notes.append(f"Held-out rows chose the family {chosen} over {others}.")
        return notes


def _gains_by_states(learner: MixedLearner, tuner: Tuner) -> bool:
    """Whether the rows are a panel whose trends and seasons help in the latest fold."""
    if PanelLayout.of(tuner.data) is None or not tuner.later_folds:
        return False
    fold = tuner.later_folds[0]
    with quietly():
        plain = fit_fold(learner, fold)[0].fitted_
    models = plain, with_last_states(plain, fold.data.take(fold.train))
    later = fold.data.take(fold.test)
    before, after = (fold.data.errors(fold.test, each.predict(later)) for each in models)
    gain = paired_difference(before - after, tuner.splitter.clusters(fold.test))
    return outcome(gain, float(after.mean())) > 0 or gain.mean > _LARGE_GAIN * after.mean()


def _possible(dataset: Dataset) -> list[Family]:
    sample, (tally,) = dataset.uniform_sample, dataset.profile.tallies_for([dataset.roles.target])
    assert isinstance(tally, NumberTally)
    low, high = (tally.low, tally.high) if sample.target == tally.column else (-1.0, 1.0)
    has_log = any(each.outer == "log" for each in dataset.roles.offsets)
    return possible_families(sample, low, high, has_log)


def nested_groupings(data: Sample) -> tuple[int, ...]:
    """The groupings in which each level of the largest one lies within a single level."""
    groups = list(data.groups.values())
    finest, found = max(groups, key=lambda levels: len(levels.keys)), []
    for place, levels in enumerate(groups):
        parents = np.zeros(len(finest.keys), int)
        parents[finest.codes] = levels.codes
        found += [place] * bool((parents[finest.codes] == levels.codes).all())
    return tuple(found)
