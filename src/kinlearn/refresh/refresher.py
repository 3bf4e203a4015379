"""A deployed model's refresh on some rows of a sample: what it learns, and what it changes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from kinlearn.datasets.sample import TableDesign
from kinlearn.model.predictor import Predictor
from kinlearn.refresh.controls import Controls
from kinlearn.selection.fitted import Fitted
from kinlearn.selection.splits import Splitter
from kinlearn.tables.groupings import FEWEST_STORED_ROWS
from kinlearn.tables.tallies import Tally
from kinlearn.terms.automatic import extended
from kinlearn.terms.coefficients import SHARED, Coefficients
from kinlearn.terms.curves import curves_of
from kinlearn.terms.design import Design
from kinlearn.terms.directions import constraints_of
from kinlearn.terms.reported import ReportedTerms, bases_of, per_unit
from kinlearn.tracking.belief import Training
from kinlearn.tracking.candidates import Candidates
from kinlearn.tracking.chasing import Goal, chase, chosen_changes
from kinlearn.tracking.deployed import Deployed, Limits
from kinlearn.tracking.filtering import Learning
from kinlearn.tracking.information import Information
from kinlearn.tracking.memory import Memory
from kinlearn.tracking.noise import Shocks, measured
from kinlearn.tracking.ordering import Ordering

_MANY_TASKS = (
    1000  # their coefficients outgrow the processor's cache, so each one's rows go together
)


def grown(model: Fitted, tallies: list[Tally], n_levels: list[int]) -> Fitted:
    """The same predictions, with room for the levels and the columns that new rows have."""
    encoding = extended(model.encoding, tallies)
    predictor = model.predictor.grown(n_levels, len(encoding.features))
    return model._replace(encoding=encoding, predictor=predictor)


@dataclass(frozen=True)
class Refresher:
    """Refreshes of one model, on the rows of the `splitter`, which lie in these `periods`.

    Before it was grown for those rows, the model had `n_features` features, and had seen `level_rows`
    of each level of each grouping.
    """

    old: Fitted
    splitter: Splitter
    controls: Controls
    memory: Memory
    n_features: int
    level_rows: Sequence[np.ndarray]
    periods: np.ndarray | None = None
    on_step: Callable[[], None] = lambda: None

    @cached_property
    def features(self) -> np.ndarray:
        """Those that a refresh may move, and the only ones that its solver sees.

        They are the reported ones, so a base level's is not among them. A curve stays, with its line.
        """
        encoding, shared = self.old.encoding, self.old.predictor.coefficients.shared
        bent = (each for each in curves_of(encoding) if shared[:, each.features].any())
        held = [*encoding.unused, *(line for curve in bent for line in curve.lines)]
        return np.setdiff1d(ReportedTerms(encoding).features, held).astype(np.intp)

    @cached_property
    def deployed(self) -> Deployed:
        """Its slopes are the reported ones, on the design's scale. Those are what a limit bounds."""
        (encoding, old, *_), own = self.old, self.features

        def movable(coef: np.ndarray) -> np.ndarray:
            slopes = _or_zeros(per_unit(encoding, coef)[..., own] * encoding.scale[own])
            origin = _or_zeros((-encoding.centre / encoding.scale)[own])
            return np.concatenate(
                [slopes, per_unit(encoding, coef)[..., -1:] - slopes @ origin[:, None]], axis=-1
            )

        shared, data = movable(old.coefficients.shared), self.splitter.data
        groupings = range(len(data.groups) - data.n_automatic)  # an automatic one is held fixed
        deviations = [movable(old.coefficients.dense(g)) for g in groupings]
        categories = (each for each in bases_of(encoding).values() if np.isin(each, own).all())
        return Deployed(
            Coefficients.of(shared, deviations),
            old.family,
            (encoding.spread / encoding.scale)[own] if len(own) else np.ones(1),
            _or_zeros((-encoding.centre / encoding.scale)[own]),
            self.controls.limits(old, encoding, own)._replace(ordering=self._ordering()),
            old.calibration.slope if old.calibration else 1.0,
            data.task is not None,
            [np.searchsorted(own, each) for each in categories],
        )

    def _ordering(self) -> Ordering | None:
        """The model's `--increasing` and `--decreasing`, as constraints on the features that may move."""
        (encoding, old, *_), data = self.old, self.splitter.data
        if not (constraints := list(constraints_of(encoding).values())) or not len(self.features):
            return None
        blocks = [np.zeros((len(each.matrix), encoding.width)) for each in constraints]
        for block, each in zip(blocks, constraints, strict=True):
            block[:, each.features] = each.matrix
        matrix, slope = np.vstack(blocks), old.calibration.slope if old.calibration else 1.0
        shared, *groups = (
            slope * old.coefficients.dense(g)[:, 0, :-1] @ matrix.T
            for g in range(SHARED, len(data.groups))
        )
        n_free = (len(groups) - data.n_automatic) * (data.task is not None)
        shared = shared + sum(each.min(axis=0, initial=0) for each in groups[n_free:])
        return Ordering(matrix[:, self.features], np.vstack([shared, *groups[:n_free]]))

    @cached_property
    def training(self) -> Training:
        encoding, centres = self.old.encoding, None
        if encoding.is_automatic:
            centres = np.zeros(max(len(self.features), 1))
        elif encoding.means is not None and not self.old.description.is_imported:
            centres = _or_zeros(encoding.means[self.features])
        n_known = np.searchsorted(self.features, self.n_features) if len(self.features) else 1
        return Training(
            self.level_rows,
            centres,
            int(n_known),
            self.old.description.is_imported,
            encoding.is_automatic,
        )

    def design(self, rows: np.ndarray) -> Design:
        design = self.splitter.data.take(rows).design(self.old.encoding)
        return _rebased(self.old.predictor, self.features, design)

    def on(
        self, rows: np.ndarray, whole: Any = None, times: np.ndarray | None = None
    ) -> "Revision":
        """If `rows` are only a sample, a refresh by task takes its sums from the design `whole`.

        `times` replace the rows' own periods.
        """
        data = self.splitter.data
        if times is None and self.periods is not None:
            times = self.periods[rows]
        own = np.flatnonzero(data.weights[rows] > 0)
        if len(data.tasks.keys) > _MANY_TASKS and not self.old.predictor.states:
            own = own[np.argsort(data.tasks.codes[rows[own]], kind="stable")]
        return Revision(self, rows[own], None if times is None else times[own], whole)

    def with_change(self, change: Coefficients) -> Fitted:
        old = self.old.predictor
        change, zeros = change.mapped(self._on_design), old.coefficients.zeros()
        change.columns.extend(zeros.columns[len(change.columns) :])
        change.deviations.extend(zeros.deviations[len(change.deviations) :])
        new = old.with_coefficients(old.coefficients.changed(change))
        if old.level_variances and not old.family.has_one_score:
            # Several labels are averaged only over a level that has no effect of its own.
            pairs = enumerate(old.level_variances)
            unknown = [own * np.append(~change.dense(g).any(axis=(1, 2)), True) for g, own in pairs]
            new = replace(new, level_variances=unknown)
        return self.old._replace(predictor=new)

    def _on_design(self, change: np.ndarray) -> np.ndarray:
        found = np.zeros((*change.shape[:-1], self.old.encoding.width + 1))
        found[..., self.features] = change[..., : len(self.features)]
        found[..., -1] = change[..., -1]
        return found


@dataclass(frozen=True)
class Revision:
    """The refresh on some `rows`. Each part is worked out when it is first asked for.

    One that repeats another by task, on other rows, takes the settings `like` that one's.
    """

    refresher: Refresher
    rows: np.ndarray
    times: np.ndarray | None
    whole: Any = None
    like: Any = None

    @cached_property
    def periods(self) -> np.ndarray | None:
        return None if self.times is None else np.unique(self.times, return_inverse=True)[1]

    @cached_property
    def candidates(self) -> Candidates:
        refresher = self.refresher
        return refresher.memory.candidates(refresher.deployed, refresher.design(self.rows))

    @property
    def is_tiny(self) -> bool:
        """So few rows are no evidence, and what was remembered of them would give them away."""
        return len(self.rows) < FEWEST_STORED_ROWS

    @property
    def is_live(self) -> bool:
        """A model with states in time takes the rows into those, and has no changes to choose."""
        return bool(self.refresher.old.predictor.states)

    @cached_property
    def learned(self) -> Learning:
        found = self.refresher.memory.learned(
            self.candidates, self.periods, self.refresher.training
        )
        self.refresher.on_step()
        return found

    @cached_property
    def _outcome(self) -> tuple[np.ndarray, bool]:
        return self._within(self.refresher.deployed.limits)

    @property
    def changes(self) -> np.ndarray:
        """As `Candidates.listed` has them."""
        return self._outcome[0]

    @property
    def has_small_changes(self) -> bool:
        """Whether small changes were made for what they gain together."""
        return self._outcome[1]

    def within(self, limits: Limits) -> np.ndarray:
        """The changes that other limits would give."""
        return self._within(limits)[0]

    def _within(self, limits: Limits) -> tuple[np.ndarray, bool]:
        candidates = self.candidates.limited(limits)
        if self.is_tiny or self.is_live:
            return np.zeros(candidates.shape), False
        if self.refresher.controls.shared_changes:
            return chosen_changes(candidates, self.learned, self.refresher.memory.is_loose)
        return self._by_task_within(candidates, limits), False

    def _by_task_within(self, candidates: Candidates, limits: Limits) -> np.ndarray:
        listed = candidates.listed(self.by_task.change or candidates.old.coefficients.zeros())
        cap = np.inf if limits.max_changes is None else limits.max_changes
        furthest = (1 + 1e-9) * candidates.old.slope * limits.intercept_step
        is_ordered = (
            not limits.ordering or (limits.ordering.kept(listed, candidates.spans) == listed).all()
        )
        if (
            is_ordered
            and np.count_nonzero(listed) <= cap
            and np.abs(listed[..., -1]).max() <= furthest
        ):
            return listed
        # The Transfer Lasso moves every intercept. So the most telling of its changes are chosen.
        goal = Goal(
            values := candidates.about_pivot(listed), self.information(candidates.scores(values))
        )
        return chase(candidates, goal, np.where(listed != 0, 1e-3, 1e100))

    @cached_property
    def by_task(self) -> Any:
        from kinlearn.transfer.refresh import refresh  # it loads scikit-learn and Numba

        own, design = self.refresher, self.candidates.rows
        old = own.deployed._replace(limits=own.deployed.limits._replace(max_changes=None))
        if self.like is not None:
            return self.like._replace(change=self.like.method(old, design).change(self.like.path))
        if self.whole is not None:
            like = self.whole.like
            like = replace(like, features=_or_zeros(like.features[:, own.features]))
            design = self.whole.map(partial(_rebased, own.old.predictor, own.features), like)
        found = own.splitter.inner_folds(self.rows)
        folds = [(own.design(fold.train), own.design(fold.test)) for fold in found]
        clusters = (
            own.splitter.clusters(np.concatenate([fold.test for fold in found])) if found else None
        )
        return refresh(old, design, folds, on_step=own.on_step, clusters=clusters)

    def information(self, added: np.ndarray) -> Information:
        """Of the rows, once so much is added to their scores."""
        old, rows = self.candidates.old, self.candidates.rows
        plain = Information(old.family, rows, rows.add_offset(added), self.periods)
        return measured(plain, Shocks(*self.refresher.memory.shocks))[0]

    def repeated_on(self, rows: np.ndarray, times: np.ndarray | None = None) -> "Revision":
        """`times` replace the rows' own periods."""
        like = None if self.refresher.controls.shared_changes else self.by_task
        return replace(self.refresher.on(rows, times=times), like=like)

    @property
    def n_changes(self) -> int:
        return int(np.count_nonzero(self.changes))

    def changed_by(self, changes: np.ndarray) -> Fitted:
        """It is the old model itself if there are none."""
        if not changes.any():
            return self.refresher.old
        candidates = self.candidates
        return self.refresher.with_change(candidates.coefficients(candidates.about_pivot(changes)))

    @cached_property
    def model(self) -> Fitted:
        if not self.is_live:
            return self.changed_by(self.changes)
        from kinlearn.refresh.advancing import with_later_states  # it loads Numba

        old, data = self.refresher.old, self.refresher.splitter.data
        return with_later_states(old, data.take(self.rows).design(old.encoding))

    @property
    def memory(self) -> Memory:
        memory = self.refresher.memory
        if self.is_tiny or self.is_live:
            return memory
        return memory.after(self.candidates, self.learned, self.changes, self.has_small_changes)


def _or_zeros(values: np.ndarray) -> np.ndarray:
    """A solver needs one feature at least."""
    return values if values.shape[-1] else np.zeros((*values.shape[:-1], 1))


def _rebased(old: Predictor, features: np.ndarray, rows: TableDesign) -> Design:
    """These features of the rows that have weight, with the old model's scores as their offset."""
    rows = rows if rows.weights.all() else rows.take(rows.weights > 0)
    # Precisions are relative, and a refresh counts weight as rows.
    unit = rows.weights.mean() if old.family.has_dispersion and rows.shape[0] else 1.0
    old = old if old.family.has_one_score else replace(old, level_variances=None)
    X, scores = _or_zeros(rows.features.take(features, axis=1)), old.family_scores(rows)
    groupings = rows.groupings[: len(rows.groupings) - rows.n_automatic]
    return Design(X, rows.target, rows.weights / unit, groupings, scores)
