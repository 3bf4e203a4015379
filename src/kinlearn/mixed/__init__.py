"""Mixed models: fixed effects, and random effects for any nested and crossed groupings."""

from kinlearn.mixed._estimators import MixedClassifier, MixedRegressor, likelihood_ratio

__all__ = ["MixedClassifier", "MixedRegressor", "likelihood_ratio"]
