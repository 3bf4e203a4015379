"""The saved fields of a table's model: its encoding, its predictor and its description."""

FIELDS = {
    "model.table_model.TableModel": (
        "response classes keep_case schema encoding groupings predictor description n_rows notes "
        "offsets weight ranges usual_weight time spellings distributions memory held_estimator "
        "timetable threshold reference_values"
    ),
    "model.distributions.Distribution": "edges keys counts",
    "datasets.timetable.Timetable": "column is_date periods last is_open series",
    "tables.schema.Schema": "columns",
    "tables.column_type.ColumnType": "kind convention currency zone last_year missing in_seconds",
    "tables.groupings.TableGrouping": "columns keys names rows is_automatic",
    "terms.formula_variables.FormulaVariable": "column functions",
    "terms.encoding.Encoding": (
        "inputs features centre scale spread fixed shrunk bars formula is_automatic in_time "
        "residual directions means others"
    ),
    "terms.inputs.NumberInput": "column part gaps fill origin limits",
    "terms.inputs.CategoryInput": (
        "column part keys levels labels n_fitted base unknown rare is_required"
    ),
    "terms.inputs.Direction": "sign keys",
    "terms.rare.RareValues": "count most_rows n_rows",
    "terms.factors.Factor": "column part level steps label",
    "model.predictor.Predictor": (
        "parts family calibration variance drift level_variances shock_variance"
    ),
    "model.parts.Linear": "coefficients is_paired",
    "terms.coefficients.Coefficients": "shared columns deviations",
    "model.parts.KernelPart": "planes",
    "kernels.planes.DualPlanes": "kernel vectors tasks multipliers sharing paired",
    "kernels.planes.MappedPlanes": "feature_map planes",
    "terms.planes.Planes": "values paired",
    "model.other_equations.ZeroInflation": "linear variances",
    "model.other_equations.Dispersion": "linear",
    "model.states.LiveStates": "equations weight",
    "model.parts.Trees": "columns forests n_equations",
    "trees.forest.TreeColumns": "plain blocks groupings sizes",
    "trees.forest.Forest": (
        "leaves counts equations trees columns thresholds left_leaves levels level_starts"
    ),
    "mixed.variances.PosteriorVariance": "noise origin scale own_variance covariance whitened starts",
    "model.variances.ValidatedVariance": "noise covariance",
    "model.variances.ScaledVariance": "first share",
    "model.variances.SeriesVariance": "first shock grouping noise noise_ratios correlation",
    "model.variances.RefreshedVariance": "first n_levels n_features noise",
    "model.calibration.Calibration": "slope bias",
    "tracking.memory.Memory": "checksums time last_time shocks evidence",
    "tracking.belief.SavedBelief": (
        "columns pivot precision anchor centre variances drift kept tables is_loose"
    ),
    "model.drift.Drift": "end horizons amounts",
    "model.description.Description": (
        "name diagnostics fits shape weight tree_gain changes is_imported is_sparse "
        "can_refresh in_time"
    ),
    "model.description.TimeEffect": "group is_shock variance",
}
