"""Gradient boosting (Friedman, 2001) of a family's loss, by LightGBM (Ke and others, 2017)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from kinlearn._base.optional import as_if_absent
from kinlearn._base.threads import Workers
from kinlearn.families.family import Family
from kinlearn.trees.forest import MOST_LEAVES, Forest, TreeSplit

_LEAVES = (6, 24, MOST_LEAVES)
_MOST_ROUNDS, _PATIENCE = 800, 15
_TUNING_RATE_FACTOR = 2  # tuning multiplies the learning rate by this, and so needs fewer rounds
_MANY_ROWS = 50_000
# The fewest values in X for which threads pay. On a busy machine, OpenMP's mostly wait.
_WORTH_THREADS = 2_000_000


def lightgbm() -> Any:
    try:
        with as_if_absent("sklearn", "pandas"):  # its estimators need them, but `train` does not
            import lightgbm
    except (ImportError, OSError) as error:
        raise ValueError(
            "Trees need LightGBM, which cannot be loaded: install the system's OpenMP library "
            "(apt install libgomp1, or brew install libomp), or use --shape smooth."
        ) from error
    return lightgbm


def has_lightgbm() -> bool:
    try:
        return bool(lightgbm())
    except ValueError:
        return False


def count_threads(X: np.ndarray) -> int:
    return Workers(None).count if X.size > _WORTH_THREADS else 1


class Cases(NamedTuple):
    """Rows to boost on. `start` is (rows, equations): the scores that the trees add to."""

    X: np.ndarray
    target: np.ndarray
    weights: np.ndarray
    start: np.ndarray


class Trial(NamedTuple):
    """The round at which the held-out loss was least, that loss, and those scores."""

    rounds: int
    loss: float
    scores: np.ndarray


@dataclass(frozen=True)
class Booster:
    """Boosting's settings. `sizes` has each column's number of levels, or 0 for a number.

    `signs` has any directions that the trees must keep.
    """

    family: Family
    sizes: np.ndarray
    seed: int
    signs: tuple[int, ...] = ()
    rate: float = 0.08
    leaves: int = _LEAVES[0]
    rounds: int = _MOST_ROUNDS

    def tuned(
        self, folds: Sequence[tuple[Cases, Cases]], n_rows: int
    ) -> tuple["Booster", np.ndarray]:
        """A booster tuned for `n_rows` rows, and the held-out rows' scores in order.

        The first fold chooses the trees' size, and all the folds choose their number.
        """
        n_training = float(np.mean([len(training.X) for training, _ in folds]))
        best = replace(self, rate=_TUNING_RATE_FACTOR * self.rate)
        trial = best._trial(folds[:1])
        for leaves in _LEAVES[1:]:
            if n_training < 20 * leaves:
                break
            larger = (candidate := replace(best, leaves=leaves))._trial(folds[:1])
            if larger.loss >= trial.loss:
                break
            best, trial = candidate, larger
        trial = best._trial(folds) if len(folds) > 1 else trial
        # More rows support more trees.
        rounds = trial.rounds * (n_rows / n_training) ** 0.5
        slowing = 1 if n_training > _MANY_ROWS else _TUNING_RATE_FACTOR
        return replace(best, rate=best.rate / slowing, rounds=round(slowing * rounds)), trial.scores

    def forest(self, cases: Cases, scale: float = 1.0) -> Forest:
        """Grow the trees on all the `cases`, and multiply their leaves by `scale`."""
        model, objective = self._begin(cases)
        for _ in range(self.rounds):
            model.update(fobj=objective)
        return _read_forest(model.model_to_string(), cases.start.shape[1], scale)

    def _trial(self, folds: Sequence[tuple[Cases, Cases]]) -> Trial:
        """Boost all folds with one early stop.

        A stop for each would make the held-out loss optimistic.
        """
        growing = [self._begin(training) for training, _ in folds]
        scores: list[np.ndarray] = []
        for (model, _), (_, held) in zip(growing, folds, strict=True):
            model.add_valid(_dataset(held, self.sizes, model.train_set), "held out")
        held = Cases(*map(np.concatenate, zip(*(each for _, each in folds), strict=True)))
        best = Trial(0, self._loss(held, held.start), held.start)

        def keep(found: np.ndarray, _: Any) -> tuple[str, float, bool]:
            scores.append(found.reshape(-1, held.start.shape[1]))
            return "", 0.0, False

        for count in range(1, self.rounds + 1):
            for model, objective in growing:
                model.update(fobj=objective)
                model.eval_valid(keep)
            joined = np.concatenate(scores)
            scores.clear()
            if (loss := self._loss(held, joined)) < best.loss:
                best = Trial(count, loss, joined)
            elif count >= best.rounds + _PATIENCE:
                break
        return best

    def _loss(self, cases: Cases, scores: np.ndarray) -> float:
        return float(cases.weights @ self.family.loss(cases.target, scores))

    def _begin(self, cases: Cases) -> tuple[Any, Any]:
        family, (n_rows, n_equations) = self.family, cases.start.shape
        # Scale the mean curvature to 1, so that the L2 penalty is in rows whatever the family.
        weights, target = cases.weights[:, None], cases.target.astype(float)
        weights = weights / max(
            (weights * family.curvature(cases.target, cases.start)).mean(), 1e-12
        )

        def objective(scores: np.ndarray, _: Any) -> tuple[np.ndarray, np.ndarray]:
            if (
                n_equations == 1 and not family.is_convex
            ):  # the beta's `loss` is not its `expansion`
                both = (
                    family.gradient(target, scores[:, None]),
                    family.curvature(target, scores[:, None]),
                )
                return (weights * both[0])[:, 0], (weights * both[1])[:, 0]
            if n_equations == 1:
                _, gradient, curvature = family.expansion(target, scores)
                return weights[:, 0] * gradient, weights[:, 0] * curvature
            both = family.gradient(cases.target, scores), family.curvature(cases.target, scores)
            return weights * both[0], weights * both[1]

        settings = {
            "objective": "none",
            "metric": "none",
            "num_class": n_equations,
            "num_leaves": self.leaves,
            "learning_rate": self.rate,
            "min_data_in_leaf": int(np.clip(n_rows // 50, 2, 20)),
            # A split on a category has many ways to fit noise, and needs more restraint than a number's.
            "min_data_per_group": int(np.clip(n_rows // 50, 2, 100)),
            "cat_smooth": np.clip(n_rows / 200, 2, 50),
            "cat_l2": np.clip(n_rows / 100, 10, 100),
            "lambda_l2": 5.0,
            "max_delta_step": 0.0 if family.is_quadratic else 3.0,
            "feature_fraction_bynode": 0.8 if cases.X.shape[1] <= 12 else 0.5,
            "bagging_fraction": 0.8,
            "bagging_freq": 1,
            "seed": self.seed % 2**31,
            "deterministic": True,
            "force_row_wise": True,
            "num_threads": count_threads(cases.X),
        }
        settings |= {"monotone_constraints": list(self.signs)} if any(self.signs) else {}
        data = _dataset(cases, self.sizes)
        return lightgbm().Booster(data.params | settings, data), objective


def _dataset(cases: Cases, sizes: np.ndarray, reference: Any = None) -> Any:
    X = np.where((sizes > 0) & (cases.X < 0), np.nan, cases.X)  # LightGBM's unseen level
    return lightgbm().Dataset(
        X,
        np.zeros(len(X)),
        reference,
        init_score=np.squeeze(cases.start, 1) if cases.start.shape[1] == 1 else cases.start,
        categorical_feature=np.flatnonzero(sizes).tolist(),
        params={"verbosity": -1, "feature_pre_filter": False},
    )


def _read_forest(text: str, n_equations: int, scale: float) -> Forest:
    """Parse LightGBM's model text, in which a child below 0 is the leaf ~child."""
    leaves: list[np.ndarray] = []
    counts: list[np.ndarray] = []
    splits: list[TreeSplit] = []
    for number, block in enumerate(text.partition("end of trees")[0].split("\nTree=")[1:]):
        fields = {
            key: value.split()
            for key, _, value in (line.partition("=") for line in block.splitlines())
        }
        order: list[int] = []
        _visit(0 if fields["left_child"] else -1, fields, number, order, splits)
        leaves.append(scale * np.array(fields["leaf_value"], float)[order])
        counts.append(np.array(fields["leaf_count"] or ["1"], int)[order])
    return Forest.of(leaves, counts, [k % n_equations for k in range(len(leaves))], splits)


def _visit(
    node: int, fields: dict[str, list[str]], tree: int, order: list[int], splits: list[TreeSplit]
) -> None:
    """Append the node's leaves to `order` from left to right, and its splits to `splits`."""
    if node < 0:
        return order.append(~node)
    before = len(order)
    _visit(int(fields["left_child"][node]), fields, tree, order, splits)
    threshold, levels = float(fields["threshold"][node]), []
    # A categorical split: the threshold indexes a bitset.
    if int(fields["decision_type"][node]) & 1:
        first, last = map(int, fields["cat_boundaries"][int(threshold) : int(threshold) + 2])
        words = np.array(fields["cat_threshold"][first:last], "<u4")
        levels = np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little")).tolist()
    column = int(fields["split_feature"][node])
    splits.append(TreeSplit(tree, column, threshold, levels, 2 ** len(order) - 2**before))
    _visit(int(fields["right_child"][node]), fields, tree, order, splits)
