"""Inner loops of dual coordinate descent with an exact kernel.

`cached` holds rows of K + 1, and `slots` says where in it the working set's rows are. The training
rows are sorted by task: task t has those from starts[t] up to starts[t + 1].
"""

import numpy as np
from numpy import ndarray

from kinlearn._base.compile import compiled, helper
from kinlearn._base.vectors import add
from kinlearn.multitask._coordinate_loops import RELAXATION, best_multiplier, violation


@compiled
def measure(
    loss: tuple[ndarray, ...], multipliers: ndarray, scores: ndarray, violations: ndarray
) -> tuple[float, float]:
    """The primal and dual objectives. Each row's violation is signed like the step that it needs."""
    target, epsilon, lo, hi = loss
    quadratic = total_loss = linear = 0.0
    for i in range(len(scores)):
        a, slope = multipliers[i], scores[i] - target[i]
        size = max(violation(a, slope, epsilon[i], lo[i], hi[i]), 0.0)
        violations[i] = size if slope + (epsilon[i] if a >= 0.0 else -epsilon[i]) < 0.0 else -size
        quadratic += a * scores[i]
        total_loss += max(abs(slope) - epsilon[i], 0.0) * (-lo[i] if slope > 0.0 else hi[i])
        linear += target[i] * a - epsilon[i] * abs(a)
    return quadratic / 2 + total_loss, linear - quadratic / 2


@compiled
def fill_block(
    cached: ndarray, slots: ndarray, rows: ndarray, tasks: ndarray, sharing: float, block: ndarray,
    share: int, n_shares: int,
) -> None:  # fmt: skip
    """Write one share of the part of M that lies between the rising `rows`, which have these `tasks`.

    Eight rows are read and then mirrored, so that each line of the cache is written whole.
    """
    for first in range(8 * share, len(rows), 8 * n_shares):
        last = min(first + 8, len(rows))
        for k in range(first, last):
            source = cached[slots[k]]
            for j in range(np.uint64(first), np.uint64(len(rows))):
                block[k, j] = source[np.uint64(rows[j])] * (
                    1.0 if tasks[j] == tasks[k] else sharing
                )
        for j in range(last, len(rows)):
            for k in range(first, last):
                block[j, k] = block[k, j]


@compiled
def sweep_block(
    block: ndarray,
    order: ndarray,
    loss: tuple[ndarray, ...],
    multipliers: ndarray,
    scores: ndarray,
    goal: float,
    max_sweeps: int,
) -> int:
    """Sweep a working set, whose part of M is `block`, until no violation exceeds `goal`.

    Returns the number of steps taken.
    """
    target, epsilon, lo, hi = loss
    steps = 0
    for _ in range(max_sweeps):
        before = steps
        for i in order:
            a, slope = multipliers[i], scores[i] - target[i]
            if violation(a, slope, epsilon[i], lo[i], hi[i]) > goal:
                curvature = block[i, i] / RELAXATION
                multipliers[i] = best_multiplier(a, slope, curvature, epsilon[i], lo[i], hi[i])
                add(multipliers[i] - a, block[i], scores)
                steps += 1
        if steps == before:
            break
    return steps


@helper
def _add_four_rows(
    cached: ndarray, slots: ndarray, steps: ndarray, scale: float, out: ndarray, first: int
) -> None:
    """Add four scaled rows to `out`. Reading several at once uses memory's bandwidth better."""
    r0, r1 = cached[slots[0], first:], cached[slots[1], first:]
    r2, r3 = cached[slots[2], first:], cached[slots[3], first:]
    s0, s1, s2, s3 = scale * steps[0], scale * steps[1], scale * steps[2], scale * steps[3]
    for i in range(len(out)):
        out[i] += s0 * r0[i] + s1 * r1[i] + s2 * r2[i] + s3 * r3[i]


@compiled
def add_rows(
    cached: ndarray,
    slots: ndarray,
    steps: ndarray,
    tasks: ndarray,
    starts: ndarray,
    sharing: float,
    scores: ndarray,
    first: int,
    last: int,
) -> None:
    """scores += Σ_k steps[k] · (the row of M that slots[k] holds), from `first` to `last`."""
    if sharing > 0.0:
        whole = len(slots) - len(slots) % 4
        for k in range(0, whole, 4):
            _add_four_rows(cached, slots[k:], steps[k:], sharing, scores[first:last], first)
        for k in range(whole, len(slots)):
            add(sharing * steps[k], cached[slots[k], first:last], scores[first:last])
    if sharing < 1.0:
        for k in range(len(slots)):
            start, stop = max(starts[tasks[k]], first), min(starts[tasks[k] + 1], last)
            add((1.0 - sharing) * steps[k], cached[slots[k], start:stop], scores[start:stop])
