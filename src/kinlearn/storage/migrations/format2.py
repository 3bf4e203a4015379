"""From format 2 to format 3."""

from functools import partial

import numpy as np

from kinlearn.storage.migrations import format2_encodings as encodings
from kinlearn.storage.migrations import format2_models as models
from kinlearn.storage.migrations.saved import Migration, Saved, setting


def _components(names: dict[str, str], saved: Saved) -> None:
    """Format 2 had other `names` for the encodings, and no record of the columns' ranges."""
    saved.update({new: saved.pop(old) for old, new in names.items()}, ranges={})


def _signed_tasks(estimator: Saved) -> None:
    """Format 1 kept unsigned ids, which NumPy compares with signed ones as floats."""
    if (ids := estimator["tasks_"]).dtype == np.uint64:
        estimator["tasks_"] = ids.astype(np.int64 if ids.max() < 2**63 else str)


def _svm(svm: Saved) -> None:
    """Format 2 kept every support vector."""
    _signed_tasks(svm)
    svm["n_withheld_"] = 0


def _forest(forest: Saved) -> None:
    forest["equations"] = forest.pop("planes")


def _refreshed_variance(variance: Saved) -> None:
    variance["n_levels"] = (variance.pop("n_tasks"),)


def _mixed_fit(fit: Saved) -> None:
    """Format 2 could test each coefficient, but no combination of them.

    With no checksum, a likelihood ratio can check only the number of rows.
    """
    freedom = np.maximum(fit.pop("freedom"), 1.0)
    freedom = np.where(freedom > max(fit["n_rows"], 1e4), np.inf, freedom)
    inference = Saved("Inference", method="satterthwaite-older", freedom=freedom)
    inference.update(widening=fit.pop("widening"), slopes=None, correction=None, residual_share=0.0)
    fit.update(inference=inference, checksum=None, aliases=None, variance_intervals=None)
    fit.update(quadrature=1, laplace_log_likelihood=None, joint=None)


def _stream(stream: Saved) -> None:
    """Format 2 had one step for each norm and no calibration, and gave any number of labels."""
    counts = dict.fromkeys(["n_rounds", "n_answers", "n_hits", "n_wrong_rounds", "n_wrong"], 0)
    stream["candidates"] = [
        Saved(
            "StreamCandidate",
            norm=norm,
            learner=learner,
            calibration=None,
            counts=Saved("AnswerCounts", **counts),
        )
        for norm, learner in stream.pop("states").items()
    ]
    stream["settings"] |= {"C": [stream["settings"]["C"]], "holdout": 0.0}
    stream["n_read"] = stream["n_learned"] = stream["bookmark"]["n_rows"]
    stream.update(label_range=(0, 10_000), word_counts=None, repeats=None, held_out=None)
    stream.update(held_keys=np.zeros(0, np.uint64), list_tally=None)


MIGRATIONS: dict[str, Migration] = {
    "ColumnType": setting(missing=(), in_seconds=None),
    "TableGrouping": setting(is_automatic=False),
    "Variable": lambda old: old.become(Saved("FormulaVariable", **old)),
    "Recipe": encodings.from_recipe,
    "FormulaRecipe": encodings.from_formula_recipe,
    "RandomizedSpectralClustering": setting(affinity="rbf"),
    "EmbeddingModel": partial(_components, {"recipe": "encoding"}),
    "RelationModel": partial(_components, {"x_recipe": "x_encoding", "y_recipe": "y_encoding"}),
    "TableModel": models.table_model,
    "MixedRegressor": models.formula_estimator,
    "MixedClassifier": models.formula_estimator,
    "MixedBoostingRegressor": models.boosting_estimator,
    "MixedBoostingClassifier": models.boosting_estimator,
    "StreamModel": _stream,
    "StreamRecipe": setting(weighs_words=False),
    "Forest": _forest,
    "RefreshedVariance": _refreshed_variance,
    "MixedFit": _mixed_fit,
    "Terms": setting(in_time=(), residual=None),
    "MixedVariance": setting(correlated=None),
    "MixedEffects": setting(states=()),
    # Each family had only its usual link.
    "Gaussian": setting(link_name="identity"),
    **dict.fromkeys(("Binomial", "Proportion"), setting(link_name="logit")),
    **dict.fromkeys(("Poisson", "NegativeBinomial", "Gamma", "Tweedie"), setting(link_name="log")),
    **dict.fromkeys(("MultiTaskSVC", "MultiTaskNPSVC", "MultiTaskTwinSVC"), _svm),
    **dict.fromkeys(("MultiTaskRidge", "MultiTaskRidgeClassifier"), _signed_tasks),
    "MultiTaskTransferLasso": _signed_tasks,
    "MultiTaskTransferLogisticRegression": _signed_tasks,
}
