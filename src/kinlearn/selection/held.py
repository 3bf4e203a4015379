"""A fitted learner in a table's model, which becomes its scikit-learn estimator only on request."""

from functools import partial
from typing import Any

from kinlearn import multitask, transfer


def held(learner: Any) -> partial[Any]:
    """The call that builds the learner's estimator."""
    return partial(_as_estimator, learner)


def learner_in(call: Any) -> Any:
    """The learner that `held` was given, or None for anything else."""
    return call.args[0] if getattr(call, "func", None) is _as_estimator else None


def _as_estimator(learner: Any) -> Any:
    home = multitask if learner._estimator_name in multitask.__all__ else transfer
    estimator = object.__new__(getattr(home, learner._estimator_name))
    vars(estimator).update(vars(learner))
    return estimator
