"""All five SVMs on the same splits, each tuned by cross-validation within the training rows."""

import warnings

import numpy as np
import polars as pl
from common import mean_and_error, read, split_within, table
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from svm_data import landmine

from kinlearn import MultiTaskNPSVC, MultiTaskSVC, MultiTaskTwinSVC
from kinlearn.evaluation.metrics import mean_task_auc

# A single-task method fitted to each task is its multi-task form with nothing shared.
SHARED, SEPARATE = [0.1, 0.5, 0.9, 0.99], [0.0]
MODELS = {
    "MTNPSVM": (MultiTaskNPSVC, SHARED),
    "NPSVM": (MultiTaskNPSVC, SEPARATE),
    "DMTSVM": (MultiTaskTwinSVC, SHARED),
    "TWSVM": (MultiTaskTwinSVC, SEPARATE),
    "RMTL": (MultiTaskSVC, SHARED),
}


def task_auc(model, X, y):
    return mean_task_auc(y == 1, model.decision_function(X), X[:, 0])


def landmine_splits():
    X, y = landmine()
    for seed in range(5):
        yield X, y, split_within(X[:, 0], 160, seed)


def monks_splits():
    frame = read("monks.csv")
    features = frame.select("^a.$").to_dummies().to_numpy()
    yield (
        np.column_stack([frame["task"], features]),
        frame["label"].to_numpy(),
        (frame["split"] == "train").to_numpy(),
    )


def isolet_splits():
    """Letters that sound alike, in pairs, with six rows of each letter for each group of speakers."""
    frame = read("isolet_a_to_n.csv.gz")
    for seed, pair in enumerate(["BD", "MN", "BE", "DE", "JK", "AK", "DG"]):
        rows = frame.filter(pl.col("letter").is_in(list(pair)))
        X, y = rows.drop("letter").to_numpy(), (rows["letter"] == pair[1]).to_numpy().astype(int)
        yield X, y, split_within(2 * X[:, 0] + y, 6, seed)


def evaluate(estimator, sharings, X, y, train, settings, grid, scoring):
    grid = grid | {"sharing": sharings}
    if estimator is MultiTaskTwinSVC:
        grid = grid | {"delta": [0.01, 10.0]}
    # By task alone: to balance labels within a task would tell each fold its held-out rate.
    strata = np.unique(X[train, 0], return_inverse=True)[1]
    folds = list(StratifiedKFold(3, shuffle=True, random_state=0).split(strata, strata))
    search = GridSearchCV(
        estimator(0, tol=1e-4, **settings), grid, scoring=scoring, cv=folds, refit=False
    )
    best = search.fit(X[train], y[train]).best_params_
    model = estimator(0, tol=1e-7, **settings, **best).fit(X[train], y[train])
    return search.scorer_(model, X[~train], y[~train]), (model.dual_coef_ != 0).mean() * len(
        model.support_
    ) / train.sum()


def report():
    warnings.simplefilter("ignore", ConvergenceWarning)
    warnings.filterwarnings("ignore", "The least populated class")
    header, columns = ["model"], []
    for title, splits, settings, grid, scoring in [
        (
            "Landmine, task AUC",
            landmine_splits,
            {"class_weight": "balanced"},
            {"C": [0.003, 0.03, 0.3, 3]},
            task_auc,
        ),
        (
            "Monks, accuracy",
            monks_splits,
            {"kernel": "rbf"},
            {"C": [0.1, 3, 100], "gamma": [0.03, 0.15]},
            "accuracy",
        ),
        ("Isolet, accuracy", isolet_splits, {}, {"C": [0.003, 0.1, 3]}, "accuracy"),
    ]:
        header += [title, "support vectors"]
        results = [
            np.array([evaluate(*model, *split, settings, grid, scoring) for split in splits()])
            for model in MODELS.values()
        ]
        columns.append(
            [mean_and_error(r[:, 0], 3) if len(r) > 1 else f"{r[0, 0]:.3f}" for r in results]
        )
        columns.append([f"{r[:, 1].mean():.0%}" for r in results])
    return table(header, zip(MODELS, *columns, strict=True))
