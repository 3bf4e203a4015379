"""Cautions for a formula whose counts do not follow its family."""

from dataclasses import replace

import numpy as np

from kinlearn.datasets.sample import Sample
from kinlearn.mixed.count_checks import can_check, count_cautions
from kinlearn.selection.fitted import Fitted

_MOST_ROWS = 5000  # enough to show any departure that matters


def with_count_cautions(fitted: Fitted, sample: Sample) -> Fitted:
    """`sample` is a uniform one of the training rows."""
    if (fit := fitted.description.likelihood_fit) is None or not can_check(fit):
        return fitted
    rows = np.flatnonzero(sample.weights)
    if len(rows) > _MOST_ROWS:
        rows = np.random.default_rng(0).choice(rows, _MOST_ROWS, replace=False)
    cautions = count_cautions(fit, sample.take(rows).design(fitted.encoding))
    fits = (fit.with_cautions(cautions),)
    return fitted._replace(description=replace(fitted.description, fits=fits))
