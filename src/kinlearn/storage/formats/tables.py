"""The saved fields of a table's model and its recipe."""

FIELDS = {
    "model.table_model.TableModel": (
        "target task tasks task_keys task_rows classes keep_case recipe estimator calibration "
        "noise notes schema groupings offsets weight ranges usual_weight time drift"
    ),
    "tables.schema.Schema": "columns",
    "tables.column_type.ColumnType": "kind convention currency zone last_year missing in_seconds",
    "tables.groupings.TableGrouping": "columns keys names rows",
    "terms.formula_recipe.FormulaRecipe": "encodings centre spread scale encoding columns spellings",
    "terms.imported_recipe.ImportedRecipe": (
        "encodings centre spread scale encoding columns spellings rare"
    ),
    "model.mixed.MixedModel": "fits formula curves trees weight bias added is_imported",
    "model.mixed.Trees": "columns forests gain family noise_ratio",
    "terms.coefficients.Coefficients": "shared columns deviations",
    "terms.planes.Planes": "values paired sparse",
    "terms.curves.Curves": "low high curves later",
    "terms.curves.Curve": "column knots centres shown title",
    "trees.forest.TreeColumns": "plain blocks groupings sizes",
    "trees.forest.Forest": (
        "leaves counts planes trees columns thresholds left_leaves levels level_starts"
    ),
    "terms.recipe.Recipe": "encodings centre spread scale",
    "terms.encodings.NumberEncoding": "column part fill origin flags_missing limits",
    "terms.encodings.CategoryEncoding": "column part keys labels rare",
    "terms.encodings.AddedLevels": "column part keys labels rare",
    "terms.rare.RareValues": "count most_rows n_rows",
    "model.refreshed.RefreshedModel": "planes_ variance_ has_shared_changes",
    "mixed.variances.PosteriorVariance": "noise origin scale own_variance covariance whitened starts",
    "mixed.variances.ValidatedVariance": "noise covariance",
    "mixed.variances.RefreshedVariance": "first n_tasks n_features noise",
    "model.calibration.Calibration": "slope bias",
    "model.drift.Drift": "end horizons amounts",
}
