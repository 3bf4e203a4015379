"""Whether Gaussian noise is identifiable beside a grouping's effects. It is not if they fit every row."""

from functools import partial

import numpy as np

from kinlearn._base.batches import Batches
from kinlearn._base.words import counted
from kinlearn.mixed._layout import MOST_BY_NEWTON, EffectLayout
from kinlearn.mixed._loops import accumulate
from kinlearn.mixed._rows import add_up
from kinlearn.tables.table import listing
from kinlearn.terms.design import Design
from kinlearn.terms.equations import JointTerms
from kinlearn.terms.terms import Basis, GroupTerm

_LEAST_FREEDOM, _BLOCK_VALUES = 0.5, 2**20
CHEAPER_TERMS = (
    "write a cheaper term, such as (x || g) for independent slopes or (1 | g/c) for a category c"
)


def check_noise(designs: Batches[Design], layout: EffectLayout) -> None:
    """Refuse terms that leave nothing to measure the noise by."""
    terms = layout.terms.part(0) if isinstance(layout.terms, JointTerms) else layout.terms
    plain = layout.groupings[: len(layout.groupings) - len(layout.chains)]
    for grouping, rows in zip(plain, layout.level_rows, strict=False):
        own = [term for term in terms.groups if term.grouping == grouping]
        if noise_freedom(designs, own, rows) < _LEAST_FREEDOM:
            names = [terms.feature_name(column) for term in own for column in term.columns]
            raise ValueError(
                f"The noise cannot be identified: no level of {terms.grouping_name(grouping)} has "
                f"more than {counted(rows.max(), 'row')}, which its own effects "
                f"({listing(names, 5, str)}) fit exactly. Measure each level more often, or "
                f"{CHEAPER_TERMS}."
            )


def noise_freedom(designs: Batches[Design], own: list[GroupTerm], rows: np.ndarray) -> float:
    """About how many degrees of freedom one grouping's terms leave, with these `rows` in its levels."""
    columns = np.array([column for term in own for column in term.columns], np.intp)
    if (spare := np.maximum(rows - len(columns), 0).sum()) >= max(rows.sum() / 20, 1):
        return float(spare)
    # As in lme4, a full covariance needs a level with more rows than it has effects.
    if any(term.correlated and 1 < len(term.columns) >= rows.max() for term in own):
        return 0.0
    if any(term.correlated and len(term.columns) > MOST_BY_NEWTON for term in own):
        return float(spare)
    # The rows' covariance is noise · I + Σ parameter · V. Only the part of I that is left after
    # projecting out the V identifies the noise.
    blocks, total = add_up(designs, partial(_level_products, own[0].grouping, columns, len(rows)))
    scales = 1 / np.sqrt(np.einsum("lii->i", blocks) + 1e-300)
    blocks = blocks * scales * scales[:, None]
    free, start = np.eye(len(columns), dtype=bool), 0
    for term in own:
        span = slice(start, start := start + len(term.columns))
        free[span, span] |= term.correlated
    i, j = np.nonzero(np.tril(free))
    gram, a, b = np.zeros((len(i),) * 2), i[:, None], j[:, None]
    for run in np.array_split(blocks, len(blocks) * gram.size // _BLOCK_VALUES + 1):
        gram += (run[:, a, i] * run[:, b, j] + run[:, a, j] * run[:, b, i]).sum(axis=0)
    traces = blocks.sum(axis=0)[i, j]
    return float(total - 2 * traces @ np.linalg.lstsq(gram, traces, rcond=1e-12)[0])


def _level_products(
    grouping: int, columns: np.ndarray, n_levels: int, design: Design
) -> list[np.ndarray | int]:
    """ZᵀWZ for each level, and the number of rows."""
    z = Basis(columns, np.zeros(len(columns)), np.ones(len(columns))).of(design.features)
    codes, blocks = design.groupings[grouping], np.zeros((n_levels, len(columns), len(columns)))
    weights = np.where((codes >= 0) & (codes < n_levels), design.weights, 0.0)
    accumulate(blocks, np.clip(codes, 0, n_levels - 1).astype(np.intp), weights, z, z)
    return [blocks, int(np.count_nonzero(weights))]
