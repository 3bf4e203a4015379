"""Fitted models as plain arrays, and what they say. Nothing here loads scikit-learn or Numba."""
