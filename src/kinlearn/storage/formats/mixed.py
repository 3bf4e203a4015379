"""The saved fields of the mixed models and their families."""

_RULES = "bands increasing decreasing"
_ESTIMATOR = (
    f"formula inference quadrature solver tol max_iter keep_case base {_RULES} "
    "n_features_in_ model_"
)
_BOOSTING = f"groups shape split random_state keep_case {_RULES} n_features_in_ model_ shape_"
_TERMS = "fixed shrunk groups n_levels feature_names grouping_names shrunk_names in_time residual"

FIELDS = {
    "estimators.mixed.MixedRegressor": (
        f"{_ESTIMATOR} family link power residual reml zero_inflation dispersion"
    ),
    "estimators.mixed.MixedClassifier": f"{_ESTIMATOR} family link order positive classes_",
    "estimators.boosting.MixedBoostingRegressor": f"{_BOOSTING} family power exposure",
    "estimators.boosting.MixedBoostingClassifier": f"{_BOOSTING} classes_",
    "families.gaussian.Gaussian": "link_name",
    "families.labels.Binomial": "link_name",
    "families.labels.Multinomial": "link_name",
    "families.proportion.Proportion": "link_name",
    "families.poisson.Poisson": "link_name",
    "families.negative_binomial.NegativeBinomial": "link_name size",
    "families.gamma.Gamma": "link_name dispersion",
    "families.tweedie.Tweedie": "link_name dispersion power learns_power",
    "families.tweedie.GammaWithZeros": "link_name dispersion",
    "families.beta.Beta": "link_name precision",
    "families.ordinal.Ordinal": "link_name labels thresholds",
    "families.distributional.Distributional": "link_name base equations",
    "terms.terms.Terms": _TERMS,
    "terms.equations.JointTerms": f"{_TERMS} stride prefixes time_equations",
    "terms.equations.JointBasis": "columns origin mixing stride",
    "terms.terms.TimeTerm": "kind grouping column is_date",
    "terms.terms.ResidualTerm": "kind grouping ids visit columns labels is_date",
    "mixed.correlated_noise.CorrelatedNoise": (
        "term visits periods parameters variances correlations n_series last"
    ),
    "terms.periods.Periods": "origin length whole rounds",
    "mixed.states.States": "term periods variance correlation last values",
    "mixed.fit.StatePosterior": "states covariances coupling",
    "terms.terms.GroupTerm": "grouping columns correlated",
    "terms.terms.TiedTerm": "grouping columns correlated name",
    "terms.terms.Basis": "columns origin mixing",
    "mixed.fit.MixedFit": (
        "terms family effects variance inference shrunk_variances shares log_likelihood "
        "n_parameters n_rows reml is_exact converged n_iter cautions notes checksum aliases "
        "variance_intervals quadrature laplace_log_likelihood joint"
    ),
    "mixed.small_samples.Inference": "method freedom widening slopes correction residual_share",
    "mixed.fit.MixedEffects": "coef columns covariance groups states",
    "mixed.fit.GroupEffects": "grouping columns values std_errors covariance",
    "mixed.fit.MixedVariance": (
        "noise basis covariance groups pairs noise_grouping noise_ratios correlated"
    ),
    "mixed.fit.RowSpaceVariance": "noise noise_grouping scores",
    "mixed.fit.GroupPosterior": "grouping basis prior covariances coupling",
    "mixed.fit.PairPosterior": "first second keys covariances",
    "mixed.variances.UnevenVariance": (
        "noise origin scale own_variance covariance whitened starts noise_ratios unseen_share"
    ),
}
