"""The saved fields of the Transfer Lasso estimators."""

_SOLVER = "standardize intercept_penalty tol max_iter n_features_in_ dual_gap_ n_iter_ solver_"
_SINGLE = (
    f"{_SOLVER} source_coef source_intercept l1_ratio penalty_weights fit_intercept "
    "coef_ intercept_ source_coef_ n_changes_ lost_features_"
)
_FIXED = f"{_SINGLE} alpha transfer"
_SEARCHED = (
    f"{_SINGLE} alphas n_alphas eps transfers cv rule max_changes n_jobs random_state "
    "alpha_ transfer_ alphas_ transfers_ cv_losses_ cv_changes_"
)
_SHARED = (
    "task_column source_coef source_intercept source_tasks max_changes max_step keep_sign "
    "hold_intercepts cv random_state n_features_in_ task_index_ tasks_ planes_ n_changes_ "
    "shared_change_ task_changes_"
)
_TASKS = (
    f"{_SOLVER} task_column alpha task_alpha cv n_jobs random_state "
    "task_index_ tasks_ planes_ alpha_ task_alpha_ intercept_penalty_"
)
FIELDS = {
    "transfer.SharedChangeRegressor": f"{_SHARED} family power size",
    "transfer.SharedChangeClassifier": f"{_SHARED} classes classes_",
    "transfer.TransferLasso": f"{_FIXED} family power size",
    "transfer.TransferLassoCV": f"{_SEARCHED} family power size",
    "transfer.TransferLogisticRegression": f"{_FIXED} classes classes_",
    "transfer.TransferLogisticRegressionCV": f"{_SEARCHED} classes classes_",
    "transfer.MultiTaskTransferLasso": _TASKS,
    "transfer.MultiTaskTransferLogisticRegression": f"{_TASKS} class_weight classes_",
}
