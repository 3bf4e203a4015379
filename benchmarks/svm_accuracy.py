"""Each multi-task SVM beside its pooled and separate forms, all tuned within the training rows."""

import warnings

import numpy as np
import polars as pl
from common import mean_and_error, read, split_within, table
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from svm_data import landmine

from kinlearn import MultiTaskNPSVC, MultiTaskSVC, MultiTaskTwinSVC
from kinlearn.evaluation.metrics import mean_task_auc

# One model of all rows is the multi-task form with everything shared, and one per task with nothing.
SHARED, POOLED, SEPARATE = [0.1, 0.5, 0.9, 0.99], [1.0], [0.0]
MODELS = {
    "MTNPSVM": (MultiTaskNPSVC, SHARED),
    "NPSVM, pooled": (MultiTaskNPSVC, POOLED),
    "NPSVM, separate": (MultiTaskNPSVC, SEPARATE),
    "DMTSVM": (MultiTaskTwinSVC, SHARED),
    "TWSVM, pooled": (MultiTaskTwinSVC, POOLED),
    "TWSVM, separate": (MultiTaskTwinSVC, SEPARATE),
    "RMTL": (MultiTaskSVC, SHARED),
    "SVM, pooled": (MultiTaskSVC, POOLED),
    "SVM, separate": (MultiTaskSVC, SEPARATE),
}


def task_auc(model, X, y):
    return mean_task_auc(y == 1, model.decision_function(X), X[:, 0])


def landmine_splits():
    X, y = landmine()
    for seed in range(5):
        yield X, y, split_within(X[:, 0], 160, seed)


def monks_splits():
    """A task's standard test set has every possible row, so its training rows are taken out."""
    frame = read("monks.csv")
    is_train = pl.col("split") == "train"
    frame = frame.filter(is_train | ~is_train.any().over("task", *(f"a{k}" for k in range(1, 7))))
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


def summary(scores, sign=""):
    return mean_and_error(scores, 3, sign) if len(scores) > 1 else f"{scores[0]:{sign}.3f}"


def report():
    warnings.simplefilter("ignore", ConvergenceWarning)
    warnings.filterwarnings("ignore", "The least populated class")
    header, columns, gains = ["model"], [], []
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
        columns.append([summary(r[:, 0]) for r in results])
        columns.append([f"{r[:, 1].mean():.0%}" for r in results])
        gains.append([summary(results[0][:, 0] - r[:, 0], "+") for r in results[1:3]])
    scores = table(header, zip(MODELS, *columns, strict=True))
    rivals = list(MODELS)[1:3]
    paired = table(["MTNPSVM's gain over", *header[1::2]], zip(rivals, *gains, strict=True))
    return f"{scores}\n\n{paired}"
