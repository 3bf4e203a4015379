"""The regularisation path."""

from typing import Any

from kinlearn._base.validation import check_choice, check_count, check_number, column_names
from kinlearn.families.table import NUMBER_FAMILIES
from kinlearn.transfer import _inputs
from kinlearn.transfer._convergence import warn_if_short
from kinlearn.transfer._problem import Problem, TransferPath


def transfer_path(
    X: Any,
    y: Any,
    *,
    loss: str = "squared",
    source_coef: Any = None,
    source_intercept: Any = None,
    transfer: float = 0.75,
    alphas: Any = None,
    n_alphas: int = 100,
    eps: float | None = None,
    l1_ratio: float = 1.0,
    penalty_weights: Any = None,
    standardize: bool = False,
    fit_intercept: bool = True,
    intercept_penalty: float = 0.0,
    sample_weight: Any = None,
    classes: Any = None,
    tol: float = 1e-6,
    max_iter: int = 200,
    power: float = 1.5,
    size: float = 1.0,
    offset: Any = None,
) -> TransferPath:
    """The Transfer Lasso at many values of alpha, from the largest down.

    `TransferLasso` and `TransferLogisticRegression` state the objective and the shared parameters.

    Parameters
    ----------
    loss : "squared", "logistic", or a `family` of `TransferLasso`
    alphas : array, optional
        The values to solve for. They are returned sorted, the largest first.
    n_alphas, eps : int, float
        Without `alphas`: this many, on a log scale from the top of the path down to `eps` times it.
        `eps` defaults to 0.001 with more rows than features, and to 0.01 otherwise. The top is the
        least alpha past which nothing moves, wherever there is one.

    Returns
    -------
    TransferPath
        `alphas`, `coefs`, `intercepts`, `dual_gaps`, `n_changes` and `n_iter`.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(50, 3))
    >>> path = transfer_path(X, X @ [1, 2, 0], source_coef=[1, 1, 0], transfer=1, n_alphas=3)
    >>> path.n_changes.tolist()
    [0, 1, 1]
    """
    settings = dict(locals()) | {"family": "gaussian" if loss == "squared" else loss}
    check_choice("loss", loss, ["squared", "logistic", *NUMBER_FAMILIES])
    if settings["family"] != "gaussian":
        _inputs.refuse_logistic(X)
    header, data = _inputs.training_rows(X, y, sample_weight, None, offset)
    if loss == "logistic":
        classes, y = _inputs.number_classes(data.y, classes)
    else:
        classes, y = None, _inputs.as_numbers("y", data.y)
    spec, _ = _inputs.check_spec(settings, data.features.shape[1], column_names(header), classes)
    transfer = check_number("transfer", transfer, 0, 1)
    if classes is None:
        spec.family.check(y, "y")
    problem = Problem(data._replace(y=y).design, spec)
    if alphas is None:
        shares = problem.shares(check_count("n_alphas", n_alphas), _inputs.check_eps(eps))
        path = problem.path(transfer, shares, relative=True)
    else:
        path = problem.path(transfer, _inputs.check_alphas(alphas))
    warn_if_short(path.dual_gaps.max(), spec.tol)
    if len(spec.source) > 1:
        return path
    return path._replace(coefs=path.coefs[:, 0], intercepts=path.intercepts[:, 0])
