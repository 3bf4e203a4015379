"""The median heuristic for a Gaussian kernel's width."""

from typing import Any

import numpy as np
from scipy import sparse

from kinlearn._base.arrays import central_point
from kinlearn._base.validation import dense
from kinlearn.kernels.rows import sample_rows

MEDIAN_ROWS = 500


def median_gamma(rows: Any, random: np.random.Generator) -> float:
    """1 / the median non-zero squared distance in a sample of rows, or 1 if they are all equal."""
    sample = sample_rows(rows, MEDIAN_ROWS, random).astype(np.float64)
    if not sparse.issparse(sample):
        sample = sample - central_point(sample)
    with np.errstate(over="ignore", invalid="ignore"):
        products = dense(sample @ sample.T)
        norms = products.diagonal()[:, None] + products.diagonal()
        distances = norms - 2 * products
    if not np.isfinite(distances).all():
        raise ValueError("The distances between rows overflow: scale the columns.")
    distances = distances[distances > 1e-13 * norms]
    return 1 / float(np.median(distances)) if len(distances) else 1.0
