"""The saved fields of a table's model and its recipe."""

FIELDS = {
    "scoring.table_model.TableModel": (
        "target task tasks task_keys task_rows classes keep_case recipe estimator calibration "
        "noise notes schema groupings offsets weight ranges usual_weight time drift"
    ),
    "tables.schema.Schema": "columns",
    "tables.column_type.ColumnType": "kind convention currency zone last_year missing in_seconds",
    "tables.groupings.TableGrouping": "columns keys names rows",
    "tables.formula_recipe.FormulaRecipe": "encodings centre spread scale encoding columns spellings",
    "tables.imported_recipe.ImportedRecipe": (
        "encodings centre spread scale encoding columns spellings rare"
    ),
    "scoring.mixed.MixedModel": "fits formula curves trees weight bias added is_imported",
    "scoring.mixed.Trees": "columns forests gain family noise_ratio",
    "glm.coefficients.Coefficients": "shared columns deviations",
    "glm.planes.Planes": "values paired sparse",
    "glm.curves.Curves": "low high curves later",
    "glm.curves.Curve": "column knots centres shown title",
    "glm.forest.TreeColumns": "plain blocks groupings sizes",
    "glm.forest.Forest": "leaves counts planes trees columns thresholds left_leaves levels level_starts",
    "tables.recipe.Recipe": "encodings centre spread scale",
    "tables.encodings.NumberEncoding": "column part fill origin flags_missing limits",
    "tables.encodings.CategoryEncoding": "column part keys labels rare",
    "tables.encodings.AddedLevels": "column part keys labels rare",
    "tables.rare.RareValues": "count most_rows n_rows",
    "scoring.refreshed.RefreshedModel": "planes_ variance_ has_shared_changes",
    "glm.variances.PosteriorVariance": "noise origin scale own_variance covariance whitened starts",
    "glm.variances.ValidatedVariance": "noise covariance",
    "glm.variances.RefreshedVariance": "first n_tasks n_features noise",
    "scoring.calibration.Calibration": "slope bias",
    "scoring.drift.Drift": "end horizons amounts",
}
