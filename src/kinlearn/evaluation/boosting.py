"""The boosting baseline: LightGBM with its own losses, and nothing taken from kinlearn's model."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kinlearn.evaluation.baselines import hedged, rates_of, target_columns, task_mean, with_offset
from kinlearn.evaluation.linear_baselines import group_means
from kinlearn.selection.splits import Fold, Splitter, period_codes
from kinlearn.selection.tuning import is_costly
from kinlearn.selection.with_trees import MOST_LEVELS, tree_columns
from kinlearn.terms.terms import find_keys
from kinlearn.trees.boosting import count_threads, lightgbm

_LEAVES, _MOST_ROUNDS, _PATIENCE = (6, 31), 600, 12
_AMPLE_ROWS = 30_000  # past this, validation holds out few enough rows that a refit gains little
_AMPLE_HELD_OUT = 10_000
_MANY_CLASSES, _ROWS_FOR_LEAVES = 10, 10_000
_TREES_IN_CACHE = 200
_COARSE_BINS = 31  # with many classes and features, the search for splits takes all the time
# LightGBM's `cat_smooth` is also the fewest rows that a level needs to be split on. Its default
# guards against noise where levels hardly differ, and is blind to small ones where they do.
_USUAL_SMOOTHING, _LEAST_SMOOTHING = 10, 1
_FEW_ROWS, _SHARE_IN_SMALL_LEVELS = 15, 0.05  # validation trains on four fifths of a level's rows


def boosting(folds: Sequence[Fold], splitter: Splitter) -> np.ndarray:
    """The held-out predictions. The `folds` have the same rows, and differ in their features.

    The features, the trees' size and number, and whether they split on small levels, are chosen
    within the training rows.
    """
    if np.ptp(rates_of(folds[0].data)[0][folds[0].train]) == 0:
        return task_mean(folds[0])
    return min((_tuned(fold, splitter) for fold in folds), key=lambda pair: pair[0])[1]()


def _tuned(fold: Fold, splitter: Splitter) -> tuple[float, Callable[[], np.ndarray]]:
    """The loss in validation, and a call that predicts the held-out rows."""
    data, library = fold.data, lightgbm()
    y, weights = (each[fold.train] for each in rates_of(data))
    X, X_test, categories = _features(fold, splitter)
    is_slow = is_costly(data.n_classes, fold.encoding)
    settings = {
        **data.family.boosting_settings(),
        "num_class": data.n_classes if data.n_classes > 2 else 1,
        "learning_rate": 0.2 if is_slow else 0.15 if len(y) > _AMPLE_ROWS else 0.1,
        "num_leaves": _LEAVES[0],
        "min_data_in_leaf": int(np.clip(len(y) // 20, 2, 20)),
        "min_data_per_group": int(np.clip(len(y) // 50, 2, 100)),
        "max_cat_threshold": MOST_LEVELS // 2,
        "lambda_l2": 1.0,
        "feature_fraction": 0.2 if is_slow else 1.0,
        "max_bin": _COARSE_BINS if is_slow else 255,
        "feature_pre_filter": False,
        "seed": splitter.seed % 2**31,
        "deterministic": True,
        "force_col_wise" if is_slow else "force_row_wise": True,
        "num_threads": count_threads(X),
        "verbosity": -1,
    }
    if any(_has_small_levels(X[:, k]) for k in categories):
        settings |= {"cat_smooth": _LEAST_SMOOTHING, "min_data_in_bin": 1}
    rows = library.Dataset(
        X, y, weight=weights / weights.mean(), categorical_feature=categories, params=settings
    )
    model, rounds, sizes = None, 30, _LEAVES[: 1 if is_slow else None]
    if data.n_classes > _MANY_CLASSES and len(y) > _ROWS_FOR_LEAVES and not is_slow:
        sizes = _LEAVES[
            1:
        ]  # each class grows its own trees, and small ones need hundreds of rounds
    for inner in splitter.folds(fold.train, max(5, len(y) // _AMPLE_HELD_OUT))[: len(y) >= 20]:
        is_held = np.isin(fold.train, inner.test)
        if np.ptp(y[~is_held]):
            train, held = (rows.subset(np.flatnonzero(m).tolist()) for m in (~is_held, is_held))
            model = _search(settings, sizes, train, held)
            settings |= {k: model.params[k] for k in ("num_leaves", "cat_smooth") if k in settings}
            rounds = model.best_iteration

    def predict() -> np.ndarray:
        # In time, the held-out rows are the latest, and the model must see them.
        is_refitted = model is None or len(y) <= _AMPLE_ROWS or splitter.kind == "time"
        final = library.train(settings, rows, rounds) if is_refitted else model
        found = data.family.with_link(None).mean(_scores(final, X_test, count_threads(X)))
        return hedged(found, fold) if data.classes else with_offset(fold, found)

    return _loss(model) if model else np.inf, predict


def _has_small_levels(codes: np.ndarray) -> bool:
    counts = np.unique(codes, return_counts=True)[1]
    return bool(counts[counts < _FEW_ROWS].sum() > _SHARE_IN_SMALL_LEVELS * len(codes))


def _loss(model: Any) -> float:
    return min(model.best_score["valid_0"].values())


def _scores(model: Any, X: np.ndarray, threads: int) -> np.ndarray:
    """The raw scores, summed a few hundred trees at a time, which stay in cache and so run faster."""
    rounds = model.best_iteration or model.current_iteration()
    step = max(_TREES_IN_CACHE // model.num_model_per_iteration(), 1)
    parts = (
        model.predict(X, start, min(step, rounds - start), raw_score=True, num_threads=threads)
        for start in range(0, max(rounds, 1), step)
    )
    return np.reshape(sum(parts), (len(X), -1))


def _search(settings: dict[str, Any], sizes: Sequence[int], train: Any, held: Any) -> Any:
    """The best model of these sizes of tree, each stopped early.

    If small levels were split on, the best size is also tried without them.
    """
    library = lightgbm()

    def trial(leaves: int, **changes: Any) -> Any:
        stop = library.early_stopping(_PATIENCE, verbose=False)
        own = settings | {"num_leaves": leaves} | changes
        return library.train(own, train, _MOST_ROUNDS, [held], callbacks=[stop])

    best = min(map(trial, sizes), key=_loss)
    if "cat_smooth" not in settings:
        return best
    return min(best, trial(best.params["num_leaves"], cat_smooth=_USUAL_SMOOTHING), key=_loss)


def _features(fold: Fold, splitter: Splitter) -> tuple[Any, Any, list[int]]:
    """The training and test features, and which are categories.

    Each grouping is a category, or is target encoded out of fold if it has too many levels.
    """
    columns = tree_columns(fold.training, len(fold.training.groupings))
    train, test = [columns.of(fold.training)], [columns.of(fold.held_out)]
    categories = np.flatnonzero(columns.sizes).tolist()
    targets, weights = target_columns(fold), rates_of(fold.data)[1][fold.train]
    periods = period_codes(fold.training.time)
    units = np.arange(len(targets)) if periods is None else periods
    parts = np.random.default_rng(splitter.seed).permutation(units.max() + 1)[units] % 5
    first = int(splitter.kind == "new-tasks")  # whose levels would all be new
    for place, n_levels in list(enumerate(fold.training.terms.n_levels))[first:]:
        codes, held = fold.training.groupings[place], fold.held_out.groupings[place]
        n_levels += 1  # the last is for an automatic grouping's rare values
        codes, held = codes % n_levels, held % n_levels
        if len(seen := np.unique(codes)) <= MOST_LEVELS:
            categories.append(sum(each.shape[1] for each in train))
            train.append(find_keys(seen, codes)[:, None])
            test.append(find_keys(seen, held)[:, None])
            continue
        means = np.empty_like(targets)
        for is_out in (parts == part for part in np.unique(parts)):
            known = group_means(targets[~is_out], codes[~is_out], n_levels, 2.0, weights[~is_out])
            means[is_out] = known[codes[is_out]]
        train.append(means)
        test.append(group_means(targets, codes, n_levels, 2.0, weights)[held])
    if (offset := fold.data.offset) is not None and fold.data.family.link.is_probability:
        train.append(offset[fold.train, None])  # it could not be taken out of the target
        test.append(offset[fold.test, None])
    X_train, X_test = np.hstack(train), np.hstack(test)
    for X in (X_train, X_test):  # LightGBM's unseen level is NaN
        X[:, categories] = np.where(X[:, categories] < 0, np.nan, X[:, categories])
    return X_train, X_test, categories
