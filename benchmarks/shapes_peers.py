"""LightGBM, CatBoost and GPBoost, each tuned on a validation split and then refitted on all rows.

If KINLEARN_PEER_CACHE names a folder, the two slow ones keep their predictions there.
"""

import os
from pathlib import Path

import numpy as np
import polars as pl
from shapes_cases import divide

MOST_ROUNDS = 3000


class Columns:
    """Groups and text as categories, and a date with its weekday."""

    def __init__(self, case, train, unused):
        self.names = [name for name in train.columns if name not in ("y", *unused)]
        self.kinds = {
            name: pl.Enum(train[name].cast(pl.String).drop_nulls().unique().sort())
            for name in self.names
            if name in case.tasks or train[name].dtype == pl.String
        }
        self.categories = [self.names.index(name) for name in self.kinds]

    def __call__(self, frame):
        codes = (pl.col(n).cast(pl.String).cast(k, strict=False) for n, k in self.kinds.items())
        days = pl.col(pl.Date).dt.weekday().name.suffix(" weekday")
        columns = frame.select(self.names).with_columns(*codes, days)
        return columns.select(pl.all().to_physical().cast(pl.Float64)).to_numpy()


def new_groups(case):
    return case.tasks[:1] if case.split == "new-tasks" else []


def lightgbm(case, train, test):
    import lightgbm

    columns = Columns(case, train, new_groups(case))

    def data(frame):
        y = frame["y"].to_numpy()
        return lightgbm.Dataset(columns(frame), y, categorical_feature=columns.categories)

    inner, held = divide(case, train, 0.2, 0)
    base = {"objective": case.loss, "learning_rate": 0.05, "feature_fraction": 0.8, "lambda_l2": 1}
    base |= {"bagging_fraction": 0.8, "bagging_freq": 1, "num_threads": 1, "verbosity": -1}
    trials = []
    for leaves in (6, 31, 127):
        settings, stop = base | {"num_leaves": leaves}, lightgbm.early_stopping(50, verbose=False)
        model = lightgbm.train(settings, data(inner), MOST_ROUNDS, [data(held)], callbacks=[stop])
        trials.append((*model.best_score["valid_0"].values(), model.best_iteration, leaves))
    _, rounds, leaves = min(trials)
    model = lightgbm.train(base | {"num_leaves": leaves}, data(train), round(1.1 * rounds))
    return model.predict(columns(test))


def catboost(case, train, test):
    import catboost
    import pandas as pd

    columns = Columns(case, train, new_groups(case))
    # Its Poisson loss diverges from a start of zero, so it starts at the mean.
    start = np.log(train["y"].mean()) if case.loss == "poisson" else None

    def data(frame):
        X = pd.DataFrame(columns(frame))
        X = X.fillna(dict.fromkeys(columns.categories, -1))
        X = X.astype(dict.fromkeys(columns.categories, int))
        baseline = None if start is None else np.full(len(X), start)
        return catboost.Pool(X, frame["y"].to_numpy(), columns.categories, baseline=baseline)

    inner, held = divide(case, train, 0.2, 0)
    loss = {"l2": "RMSE", "binary": "Logloss", "poisson": "Poisson"}[case.loss]
    base = {"loss_function": loss, "learning_rate": 0.1, "thread_count": 1, "verbose": False}
    base |= {"allow_writing_files": False, "boosting_type": "Plain"}
    base |= {"leaf_estimation_iterations": 1}
    trials = []
    for depth in (4, 7):
        model = catboost.CatBoost(base | {"depth": depth, "iterations": MOST_ROUNDS // 2})
        model.fit(data(inner), eval_set=data(held), early_stopping_rounds=30)
        trials.append((model.best_score_["validation"][loss], model.tree_count_, depth))
    _, rounds, depth = min(trials)
    model = catboost.CatBoost(base | {"depth": depth, "iterations": round(1.1 * rounds)})
    kind = {"l2": "RawFormulaVal", "binary": "Probability", "poisson": "Exponent"}[case.loss]
    found = model.fit(data(train)).predict(data(test), kind)
    return found[:, 1] if case.loss == "binary" else found


def gpboost(case, train, test):
    """A random intercept for each grouping, and trees for the rest."""
    import gpboost

    columns = Columns(case, train, case.tasks)
    likelihood = {"l2": "gaussian", "binary": "bernoulli_logit", "poisson": "poisson"}[case.loss]

    def groups(frame):
        return frame.select(pl.col(case.tasks).cast(pl.String).fill_null("")).to_numpy()

    def begin(frame):
        y = frame["y"].to_numpy()
        effects = gpboost.GPModel(likelihood, groups(frame), num_parallel_threads=1)
        return gpboost.Dataset(columns(frame), y, categorical_feature=columns.categories), effects

    inner, held = divide(case, train, 0.2, 0)
    base = {"learning_rate": 0.1, "line_search_step_length": True, "lambda_l2": 1}
    base |= {"feature_fraction": 0.8, "num_threads": 1, "verbose": -1}
    trials = []
    for leaves in (6, 31):
        data, effects = begin(inner)
        effects.set_prediction_data(group_data_pred=groups(held))
        valid = gpboost.Dataset(columns(held), held["y"].to_numpy(), reference=data)
        model = gpboost.train(
            base | {"num_leaves": leaves}, data, MOST_ROUNDS // 3, effects,
            valid_sets=valid, early_stopping_rounds=20, verbose_eval=False,
        )  # fmt: skip
        trials.append((*model.best_score["valid_0"].values(), model.best_iteration, leaves))
    _, rounds, leaves = min(trials)
    data, effects = begin(train)
    model = gpboost.train(base | {"num_leaves": leaves}, data, round(1.1 * rounds), effects)
    return model.predict(columns(test), group_data_pred=groups(test))["response_mean"]


def cached(peer, name, case, seed):
    """None where GPBoost fails, and as it is very slow, on InstEval and on all but the first split."""
    from gpboost.basic import GPBoostError

    if peer is gpboost and (seed or name == "InstEval"):
        return None
    folder = os.environ.get("KINLEARN_PEER_CACHE")
    path = Path(folder or "") / f"{peer.__name__} {name} {seed}.npy"
    if folder and path.exists():
        return np.load(path)
    try:
        found = peer(case, *divide(case, case.frame, 0.25, seed))
    except GPBoostError:
        return None
    if folder:
        np.save(path, found)
    return found
