"""The multi-task support vector classifiers."""

from dataclasses import dataclass

import numpy as np

from kinlearn.multitask._estimator import MultiTaskClassifier
from kinlearn.multitask._svm_learners import NonparallelSVM, OnePlaneSVM, TwinSVM


class _SupportVectorClassifier(MultiTaskClassifier):
    def _linear_planes(self) -> np.ndarray:
        if self.kernel != "linear":
            raise AttributeError("Coefficients exist only with the linear kernel.")
        return super()._linear_planes()


@dataclass(eq=False, repr=False)
class MultiTaskSVC(_SupportVectorClassifier, OnePlaneSVM):
    """One separating plane per task: RMTL (Evgeniou and Pontil, 2004).

    Minimises ``‖u‖²/(2s) + Σ_t ‖v_t‖²/(2(1 − s)) + C Σ_i weight_i (1 − y_i f_i)₊``, where f is
    z·(u + v_t) and z ends with a constant 1, so that the intercept is penalised too. More than
    two classes are fitted one against the rest.

    Parameters
    ----------
    task_column : str, int or None, default=None
        The name or position of the column of X that holds each row's task. None means one task.
    C : float, default=1.0
        The weight of the loss.
    sharing : float, array or "auto", default=0.5
        s, from 0 (separate models) to 1 (one pooled model). With the linear kernel it may be an
        array with a value per feature, and optionally one more for the intercept; "auto" takes
        those values from `MultiTaskRidgeClassifier`.
    kernel : {"linear", "rbf", "poly"}, default="linear"
        x·x', exp(−gamma‖x − x'‖²) or (gamma x·x' + coef0)^degree.
    gamma : "scale" or float, default="scale"
        "scale" is 1 / (the sum of the features' variances).
    degree : int, default=3
    coef0 : float, default=1.0
    n_features : int or None, default=None
        Approximate the kernel by this many Nyström features, at a cost linear in rows. None is exact.
    solver : {"auto", "interior-point", "coordinate-descent", "admm"}, default="auto"
    tol : float, default=1e-6
        The relative duality gap to reach.
    max_iter : int or None, default=None
        None allows 200 interior point iterations, 10,000 passes or 20,000 ADMM steps.
    cache_size : float, default=1000
        Megabytes of kernel rows that coordinate descent may keep.
    class_weight : dict, "balanced" or None, default=None
        Multiplies the weight of each class's rows.
    n_jobs : int or None, default=None
        Threads; None and -1 mean all, -2 all but one. Small problems use one.
    random_state : int or None, default=None
        Draws the Nyström landmarks. Nothing else is random.

    Attributes
    ----------
    classes_, tasks_ : arrays
    coef_, intercept_ : arrays of shape (tasks, features) and (tasks,)
        Linear kernel only. With more than two classes, a class axis follows the task axis.
    shared_coef_, shared_intercept_ : the model that an unseen task gets
    support_, support_vectors_, support_tasks_, dual_coef_
        The rows of X with a non-zero multiplier: their positions, features, places in `tasks_`
        and multipliers. Empty after a fit on a Dask collection, whose rows stay on the workers.
    sharing_ : array
        The sharing used by each plane, for each feature and then the intercept.
    objective_ : array
        Each plane's primal objective.
    dual_gap_ : float
        (primal − dual) / primal, for the worst plane.
    n_iter_ : int
    solver_ : str

    Examples
    --------
    >>> from kinlearn import MultiTaskSVC
    >>> X = [["a", -2], ["a", 2], ["b", -2], ["b", 2]]
    >>> model = MultiTaskSVC(task_column=0).fit(X, ["no", "yes", "yes", "no"])
    >>> model.predict([["a", 1], ["b", 1]]).tolist()
    ['yes', 'no']
    """


@dataclass(eq=False, repr=False)
class MultiTaskNPSVC(_SupportVectorClassifier, NonparallelSVM):
    """Two nonparallel planes per task: MTNPSVM (Liu and Xu, 2022), or for one task NPSVM (Tian et al.).

    Each class has a plane that keeps its own rows within ±epsilon and the other rows at least 1
    away. The positive class's minimises::

        ‖u‖²/(2s) + Σ_t ‖v_t‖²/(2(1 − s)) + C_own Σ_own (|f_i| − epsilon)₊ + C Σ_other (1 + f_i)₊

    and the negative class's has (1 − f_i)₊. A row goes to the nearer plane: its score is
    |f₋| − |f₊|. The paper's ρ is (1 − s)/s, and its C values are ours times (1 − s).

    Parameters
    ----------
    C : float or dict, default=1.0
        The weight of the other class's loss. For this, `C_own`, `epsilon` and `sharing`, a dict
        keyed by class gives each class's plane its own value.
    C_own : float, dict or None, default=None
        The weight of the own class's loss. None means `C`.
    epsilon : float or dict, default=0.1
        Half the width of the band in which own rows cost nothing.
    task_column, sharing, kernel, and the rest
        As in `MultiTaskSVC`.

    Attributes
    ----------
    coef_ : array of shape (tasks, 2, features), or (tasks, classes, 2, features)
        The planes in the order of `classes_`, or those of the rest and of the class. The other
        attributes are those of `MultiTaskSVC`, with this same axis for the two planes.
    """


@dataclass(eq=False, repr=False)
class MultiTaskTwinSVC(_SupportVectorClassifier, TwinSVM):
    """Twin planes per task: DMTSVM (Xie and Sun, 2012), or for one task TWSVM (Jayadeva et al.).

    With A the own class's rows, W their weights, G = AᵀWA + delta·I and G_t the same within task
    t, the positive class's plane minimises::

        uᵀGu/(2s) + Σ_t v_tᵀG_t v_t/(2(1 − s)) + C Σ_other (1 + f_i)₊

    and the negative class's has (1 − f_i)₊. The paper's ρ is s/(1 − s), and its C is ours times s.
    A sharing per feature divides u_j by √s_j, and v_tj by √(1 − s_j), inside these products. With
    a kernel, a row's features are its kernel values to all the training rows, or to `n_features` of them.

    Parameters
    ----------
    delta : float or dict, default=0.01
        The ridge added to G. For this, `C` and `sharing`, a dict keyed by class gives each
        class's plane its own value.
    task_rho : dict, optional
        From a task to its own ρ_t: its deviation's penalty becomes ρ_t·v_tᵀG_t v_t/(2s). A large one
        holds the task to the shared planes. Other tasks keep s/(1 − s).
    task_column, C, sharing, kernel, and the rest
        As in `MultiTaskSVC`.

    Attributes
    ----------
    support_, support_vectors_
        The other class's rows that bind. With a kernel, prediction needs all the landmarks too. The
        other attributes are those of `MultiTaskNPSVC`.
    """
