"""Fitted models as plain arrays that score rows, without the solvers that made them."""
