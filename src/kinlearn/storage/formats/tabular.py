"""The saved fields of a table's model and its recipe."""

FIELDS = {
    "tabular.model.TableModel": (
        "target task tasks task_keys task_rows classes keep_case recipe estimator calibration "
        "noise notes"
    ),
    "tabular.recipe.Recipe": "encodings centre spread scale",
    "tabular.recipe.NumberEncoding": "column part fill origin flags_missing",
    "tabular.recipe.CategoryEncoding": "column part keys labels rare",
    "tabular.recipe.AddedLevels": "column part keys labels rare",
    "tabular.planes.RefreshedModel": "planes_",
    "tabular.calibration.Calibration": "slope bias",
}
