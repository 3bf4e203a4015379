"""The order in which the groups' effects are eliminated, chosen to keep the factor sparse."""

import numpy as np
from scipy import sparse

from kinlearn.mixed._layout import EffectGraph

_SMALL_REST = 150  # this many effects are factorised densely faster than they can be ordered
_SMALL_BESIDE_CHAIN = 10  # a chain joins all that it meets, so far fewer are cheap
# A graph fills in, whatever the order, if the median degree is this share of its nodes, or this many.
_DENSE_SHARE, _DENSE_DEGREE = 0.15, 400


def elimination_order(layout: EffectGraph) -> tuple[np.ndarray, int]:
    """Each effect's place in the order, and how many of the first places may be worth keeping sparse.

    The grouping with most effects goes first, since its levels share no rows. The others' levels
    follow by minimum degree. If a prior links levels, all go by minimum degree.
    """
    segments = layout.segments[: len(layout.groupings)]
    if not segments:
        return np.arange(0), 0
    sizes = [segment.levels * segment.width for segment in segments]
    ranked = sorted(range(len(sizes)), key=lambda g: -sizes[g])
    counts = [segments[g].levels for g in ranked]
    first_node = dict(zip(ranked, np.cumsum([0, *counts]).tolist(), strict=False))
    widths = np.repeat([segments[g].width for g in ranked], counts)
    order, n_sparse = np.arange(len(widths)), sizes[ranked[0]]
    if layout.n_grouped - n_sparse > (_SMALL_BESIDE_CHAIN if layout.links else _SMALL_REST):
        n_first = 0 if layout.links else counts[0]
        rest = minimum_degree(_graph(layout, first_node, len(widths)), n_first)
        if rest is not None:
            order[n_first:], n_sparse = n_first + rest, layout.n_grouped
    starts = np.empty(len(widths), np.intp)
    starts[order] = np.cumsum(widths[order]) - widths[order]
    places = [
        (starts[first_node[g] :][: segment.levels, None] + np.arange(segment.width)).ravel()
        for g, segment in enumerate(segments)
    ]
    return np.concatenate(places), n_sparse


def _graph(layout: EffectGraph, first_node: dict[int, int], n_nodes: int) -> sparse.csr_array:
    """An edge joins two levels that share a row, or that a prior links."""
    pairs = layout.pairs[len(layout.groupings) :] + layout.links
    ones = [first_node[pair.first] + (pair.keys >> 32) for pair in pairs]
    others = [first_node[pair.second] + (pair.keys & 0xFFFFFFFF) for pair in pairs]
    ends = [np.concatenate(each).astype(np.int32) for each in (ones + others, others + ones)]
    return sparse.csr_array((np.ones(len(ends[0]), np.float32), ends), shape=(n_nodes, n_nodes))


def minimum_degree(graph: sparse.csr_array, n_first: int) -> np.ndarray | None:
    """The order of the nodes after the first `n_first`, or None if they fill in anyway."""
    reach, size = graph[:n_first, n_first:], graph.shape[0] - n_first
    across = reach.T.tocsr()
    some = slice(None, None, max(size // 64, 1))
    sample = across[some] @ reach + graph[n_first:][some, n_first:]
    if np.median(np.diff(sample.indptr)) > min(_DENSE_SHARE * size, _DENSE_DEGREE):
        return None
    rest = across @ reach + graph[n_first:, n_first:]
    degrees = np.diff(rest.indptr)
    # Levels of very high degree go last: they would only slow the search.
    is_hub = degrees > max(10 * np.sqrt(size), 32)
    light, hubs = np.flatnonzero(~is_hub), np.flatnonzero(is_hub)
    if len(light) < size / 2:
        return None
    if len(hubs):
        rest = rest[light][:, light]
    rest.data[:] = 1.0
    from scipy.sparse.linalg import spilu  # it is slow to load, and small fits do without

    # SciPy offers its minimum degree order (Liu, 1985) only with a factorisation, so ask for one that
    # drops every entry.
    matrix = sparse.csc_array(rest + 1e6 * sparse.eye_array(len(light)), dtype=np.float64)
    options = {"SymmetricMode": True, "Equil": False, "RowPerm": "NOROWPERM"}
    places = spilu(matrix, 0.5, 1, None, "MMD_AT_PLUS_A", 0.0, 1, 1, options).perm_c
    return np.concatenate([light[np.argsort(places)], hubs])
