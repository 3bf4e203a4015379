"""The saved fields of the mixed models, their families and their formulas' encodings."""

_ESTIMATOR = "formula solver tol max_iter n_features_in_ encoding_ result_"
_BOOSTING = "groups shape split random_state n_features_in_ model_ shape_"

FIELDS = {
    "mixed.MixedRegressor": f"{_ESTIMATOR} family power reml",
    "mixed.MixedClassifier": f"{_ESTIMATOR} classes_",
    "selection.estimators.MixedBoostingRegressor": f"{_BOOSTING} family power exposure",
    "selection.estimators.MixedBoostingClassifier": f"{_BOOSTING} classes_",
    "glm.gaussian.Gaussian": "",
    "glm.labels.Binomial": "",
    "glm.proportion.Proportion": "",
    "glm.poisson.Poisson": "",
    "glm.negative_binomial.NegativeBinomial": "size",
    "glm.gamma.Gamma": "dispersion",
    "glm.tweedie.Tweedie": "dispersion power learns_power",
    "glm.terms.Terms": "fixed shrunk groups n_levels feature_names grouping_names shrunk_names",
    "glm.terms.GroupTerm": "grouping columns correlated",
    "glm.terms.Basis": "columns origin mixing",
    "glm.effects.MixedFit": (
        "terms family effects variance freedom widening shrunk_variances shares log_likelihood "
        "n_parameters n_rows reml is_exact converged n_iter cautions notes checksum"
    ),
    "glm.effects.MixedEffects": "coef columns covariance groups",
    "glm.effects.GroupEffects": "grouping columns values std_errors covariance",
    "glm.effects.MixedVariance": "noise basis covariance groups pairs noise_grouping noise_ratios",
    "glm.effects.GroupPosterior": "grouping basis prior covariances coupling",
    "glm.effects.PairPosterior": "first second keys covariances",
    "glm.variances.UnevenVariance": (
        "noise origin scale own_variance covariance whitened starts noise_ratios unseen_share"
    ),
    "glm.formula.Variable": "column functions",
    "glm.levels.Grouping": "columns levels keys",
    "glm.factors.Factor": "variable level steps",
    "glm.encoding.FormulaEncoding": "formula response features levels groupings offsets terms",
}
