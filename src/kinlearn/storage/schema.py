"""What a model file may hold: the classes, and the fields of each.

This table is the file format. Any change to a released entry needs a new FORMAT_VERSION, a
migration from the old one, and a fixture.
"""

from kinlearn import multitask
from kinlearn.tabular.calibration import Calibration
from kinlearn.tabular.model import TableModel
from kinlearn.tabular.recipe import CategoryEncoding, NumberEncoding, Recipe

FORMAT_VERSION = 1

_ESTIMATOR = "task_column sharing n_features_in_ task_index_ tasks_ planes_ sharing_ n_iter_"
_CLASSIFIER = "class_weight classes_"
_RIDGE = f"{_ESTIMATOR} alpha alpha_ intercept_sharing_"
_SVM = (
    f"{_ESTIMATOR} {_CLASSIFIER} C kernel gamma degree coef0 solver tol max_iter cache_size n_jobs "
    "kernel_ support_ support_vectors_ support_tasks_ dual_coef_ objective_ dual_gap_ solver_"
)
_FIELDS: dict[type, str] = {
    multitask.MultiTaskSVC: _SVM,
    multitask.MultiTaskNPSVC: f"{_SVM} C_own epsilon",
    multitask.MultiTaskTwinSVC: f"{_SVM} delta basis_",
    multitask.MultiTaskRidge: f"{_RIDGE} noise_variance_ posterior_",
    multitask.MultiTaskRidgeClassifier: f"{_RIDGE} {_CLASSIFIER} loss",
    TableModel: (
        "target task tasks task_keys task_rows classes keep_case recipe estimator calibration notes"
    ),
    Recipe: "encodings centre spread scale",
    NumberEncoding: "column part fill origin flags_missing",
    CategoryEncoding: "column part keys labels rare",
    Calibration: "slope bias",
}

FIELDS = {cls: frozenset(names.split()) for cls, names in _FIELDS.items()}
OPTIONAL_FIELDS = frozenset({"feature_names_in_"})
CLASSES = {cls.__name__: cls for cls in FIELDS}
