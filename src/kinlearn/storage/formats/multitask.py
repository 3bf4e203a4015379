"""The saved fields of the multi-task estimators."""

_ESTIMATOR = "task_column sharing n_features_in_ task_index_ tasks_ planes_ sharing_ n_iter_"
_CLASSIFIER = "class_weight classes_"
_RIDGE = f"{_ESTIMATOR} alpha alpha_ intercept_sharing_"
_SVM = (
    f"{_ESTIMATOR} {_CLASSIFIER} C kernel gamma degree coef0 solver tol max_iter cache_size n_jobs "
    "n_features random_state feature_map_ n_withheld_ "
    "kernel_ support_ support_vectors_ support_tasks_ dual_coef_ objective_ dual_gap_ solver_"
)
FIELDS = {
    "multitask.MultiTaskSVC": _SVM,
    "multitask.MultiTaskNPSVC": f"{_SVM} C_own epsilon",
    "multitask.MultiTaskTwinSVC": f"{_SVM} delta task_rho",
    "multitask.MultiTaskRidge": f"{_RIDGE} noise_variance_ posterior_",
    "multitask.MultiTaskRidgeClassifier": f"{_RIDGE} {_CLASSIFIER} loss",
}
