"""What has changed since the last batch: a few coefficients that jumped, and many that drifted."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from kinlearn.tables.groupings import FEWEST_STORED_ROWS
from kinlearn.tracking.belief import Belief, ScopeMoments
from kinlearn.tracking.candidates import Candidates, Chosen
from kinlearn.tracking.information import Information
from kinlearn.tracking.noise import Shocks, design_effects, excess_variance, level_noise
from kinlearn.tracking.search import Bounds, Expansion, search

# The chance of a false change in a refresh: to the shared intercept, to any shared slope, to any
# level's coefficient, and by a drift that is not there.
_INTERCEPT_RISK, _SLOPE_RISK, _LEVEL_RISK, _DRIFT_RISK = 0.01, 0.004, 0.004, 0.002
# Once a change has been found, others are likelier, and these are the false ones that may be expected.
_NEXT_RISK, _RISK_FOR_EACH = 0.25, 0.5
_HIGHEST_RISK = 0.003  # of any one candidate but the intercept
_LEAST_DRIFT = 1.25  # the mean squared z-score at which a drift matters
_LARGEST_Z, _FADING, _MOST_RUNS = 3.0, 0.9, 20
_FEWEST_DRIFTING = 6  # levels; a few that move are each a jump
_DRIFTING_Z = 1.5  # once some coefficients are known to drift, this is evidence enough for others
_BEND, _MOST_BEND = (
    2.0,
    10.0,
)  # a price's rise for each squared deviation that a column has shifted by
_LEAST_WITHIN = 0.2  # of a column's squares in a level, for it to have a slope of its own there
_LEAST_RANGE = 0.2  # of a column's variance over all rows, which a level's must reach for the same
_LOOSE_PRICE = 4.0  # how many times its usual price a level's slope pays in a loose model
_FLUKE = 0.65  # of its price, which a jump must gain by the likelihood
_FEWEST_EVENTS = 3.0  # expected in a level, of one of several labels, for its slopes there to jump
_ROUNDS = 5

Measure = Callable[[np.ndarray], tuple[Information, Shocks]]


class Findings(NamedTuple):
    """The `jumps` and the levels' `drift` in one batch, and its `information` once those are allowed for.

    A candidate's score has `design` times the variance that its information implies. `inflation` adds
    the error of the coefficients that it is measured from, and the `caution` that seasons call for.
    `prices` are in χ², for shared variances with these degrees of `freedom`.
    """

    jumps: Chosen
    drift: np.ndarray
    design: np.ndarray
    caution: np.ndarray
    inflation: np.ndarray
    freedom: np.ndarray
    prices: np.ndarray
    information: Information
    has_fluke: bool


def risks(candidates: Candidates, found: np.ndarray) -> np.ndarray:
    """The p-value at which each candidate counts as changed, given those `found` already.

    The first is held to Bonferroni's bound. Later ones are held to less, as in the step-down test of
    Benjamini and Liu (1999), and least among the intercepts or slopes where one has been found.
    """
    is_found, risk = np.zeros(candidates.shape, bool), np.empty(candidates.shape)
    is_found.flat[found] = True
    is_tested = (candidates.n_rows > 0)[:, None, None] & candidates.is_open
    kinds = [(span, own) for span in candidates.spans for own in (slice(-1), slice(-1, None))]
    for place, (span, own) in enumerate(kinds):
        first = (
            (_SLOPE_RISK, _INTERCEPT_RISK)[place] if place < 2 else _LEVEL_RISK / (len(kinds) - 2)
        )
        later = _NEXT_RISK * bool(len(found)) + _RISK_FOR_EACH * is_found[span, :, own].sum()
        count = max(is_tested[span, :, own].sum(), 1)
        risk[span, :, own] = max(first / count, min(later / count, _HIGHEST_RISK))
    return risk


def prices_of(risk: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    """In χ². The shared candidates' variances have these degrees of `freedom`."""
    distinct = np.unique(risk[:, 0, [0, -1]])
    prices = np.interp(risk, distinct, scipy.special.ndtri(distinct / 2) ** 2)
    prices[0] = scipy.special.stdtrit(freedom, risk[0] / 2) ** 2
    return prices


def _freedom(
    candidates: Candidates,
    information: Information,
    squares: np.ndarray,
    design: np.ndarray,
    shocks: Shocks,
) -> np.ndarray:
    """Satterthwaite's, for the shared candidates. Few periods leave the shocks' variance in doubt."""
    plain = information.moments(candidates)[1][0]
    doubt = (1 - squares / np.maximum(plain, 1e-300)) ** 2 / max(shocks.freedom, 1)
    n_units = len(candidates.X) if information.periods is None else information.periods.max()
    doubt += (1 - 1 / design) ** 2 / (n_units or len(candidates.X))
    return 1 / (doubt * (plain > 0) + 1 / (len(candidates.X) - 1))


def _inherited(
    candidates: Candidates,
    belief: Belief,
    variances: np.ndarray,
    moments: ScopeMoments,
    information: Information,
    squares: np.ndarray,
) -> np.ndarray:
    """What the error of the remembered coefficients adds to each score's variance, as a ratio."""
    offsets, masses = belief.typical_rows(moments), moments.masses
    offsets[..., -1] = 0.0
    sums = masses * moments.means
    plain = np.maximum(squares, 1e-300)
    plain[0] = np.maximum(information.moments(candidates)[1][0], 1e-300)
    own = ((plain - offsets * sums) ** 2 * variances + sums**2 * variances[..., -1:]) / plain
    own[..., -1] /= 2  # an intercept was counted as its own slope too
    gram = information.shared_gram(candidates)
    own[0] = np.einsum("kij,kij->kj", gram, np.linalg.solve(belief.precision, gram)) / np.maximum(
        squares[0], 1e-300
    )
    found = np.maximum(own, own[0] * plain / plain[0])
    for fine in candidates.spans[1:]:
        weighted = np.stack([own[fine] * plain[fine], plain[fine]], 1).reshape(len(own[fine]), -1)
        for span in (each for each in candidates.spans if len(own[each]) < len(own[fine])):
            overlap = candidates.common_rows[span][:, fine]
            both = (overlap / candidates.n_rows[fine].clip(1)) @ weighted
            total, weight = both.reshape(-1, 2, *own.shape[1:]).transpose(1, 0, 2, 3)
            share = (squares[span] / plain[span]) / np.maximum(weight, 1e-300)
            found[span] = np.maximum(found[span], total * share)
    return found


def _caution(
    candidates: Candidates,
    belief: Belief,
    moments: ScopeMoments,
    information: Information,
    shocks: Shocks,
) -> np.ndarray:
    """How many times more a jump must gain, for what may pass with the season.

    Where the shocks come in runs, other effects do too. And where a column lies far from where it used
    to, a new slope is as likely to be a bend in the old one.
    """
    found, d = np.ones(candidates.shape), len(candidates.pivot)
    if information.has_shocks:
        mass = information.curvature.mean(axis=1).sum() / information.by_period.shape[0]
        found *= (1 + mass * information.shock_variance) / (1 + mass * shocks.variance)
        found[0, :, -1] = 1.0
    shifts, spreads = (moments.means[0] - belief.centre)[:, :d], candidates.old.spreads
    bends = np.minimum(_BEND * shifts**2 / np.maximum(spreads**2, 1e-200), _MOST_BEND)
    found[..., :d] *= 1 + bends * ~candidates.is_flag
    return found


def _drift(
    candidates: Candidates,
    belief: Belief,
    errors: np.ndarray,
    information: Information,
    jumps: Chosen,
    design: np.ndarray,
) -> np.ndarray:
    """The variance by which the levels' coefficients have moved, if they clearly have."""
    values = candidates.values(jumps)
    found, tests = np.zeros(belief.drift.shape), np.full(belief.drift.shape, -np.inf)
    for place, span in enumerate(candidates.spans[1:], 1):
        own = np.zeros(values.shape)
        own[span] = values[span]
        residuals = information.descent + information.times(candidates.scores(own))
        sums = candidates.sums(residuals)[span]
        raw, total = (each[span] for each in information.moments(candidates))
        means = raw / np.maximum(raw[..., -1:], 1e-300)
        means[..., -1] = 0.0
        squares, sums = total - raw * means, sums - means * sums[..., -1:]
        is_used = (squares > 1e-9 * total) & candidates.is_open[span]
        is_used[candidates.n_rows[span] < FEWEST_STORED_ROWS, :, :-1] = False
        squares = np.where(is_used, squares, 1.0)
        precisions = is_used / (design[span] * (1 / squares + errors[span]))
        sizes, precisions = (
            each.reshape(-1, candidates.shape[2]) for each in (sums / squares, precisions)
        )
        counts = np.count_nonzero(precisions, axis=0)
        # What the levels have in common is no drift. A median is not pulled by one that has jumped.
        common = np.ma.median(np.ma.array(sizes, mask=precisions == 0), axis=0).filled(0.0)
        sizes = sizes - common
        # A few levels that have jumped must not pass for a drift in all.
        scores = np.minimum(sizes**2 * precisions, _LARGEST_Z**2)
        mean = scores.sum(axis=0) / counts.clip(1)
        spread = np.maximum((scores**2).sum(axis=0) / counts.clip(1) - mean**2, 2.0)
        tests[place] = np.where(
            (mean > _LEAST_DRIFT) & (counts >= _FEWEST_DRIFTING),
            (mean - 1) * np.sqrt((counts - 1).clip(0) / spread),
            0,
        )
        found[place] = excess_variance(sizes, precisions)
    n_tests = max(tests[1:].size, 1)
    if not (belief.drift.any() or tests.max() > -scipy.special.ndtri(_DRIFT_RISK / n_tests)):
        return 0 * found
    found *= tests > _DRIFTING_Z
    return (found + belief.drift) / 2 if belief.drift.any() else found


def _hold_up(
    candidates: Candidates, information: Information, jumps: Chosen, prices: np.ndarray
) -> np.ndarray:
    """Whether each jump gains most of its price by the likelihood, with no one row paying over half.

    A score test is too eager where events are few, and where one row is wild. Among several labels
    most are rare in a level, so there a jump must gain all its price.
    """
    shared, local, equations = candidates.columns(jumps.keys)
    family, rows, holds = information.family, information.rows, np.ones(len(jumps.keys), bool)
    losses, share = information.losses(information.scores), _FLUKE if family.has_one_score else 1.0
    for k, price in enumerate(prices.flat[jumps.keys]):
        own: np.ndarray | slice = slice(None)
        if k >= len(shared):
            entries = slice(*local.indptr[k - len(shared) :][:2])
            own, column = local.indices[entries], local.data[entries]
        else:
            column = shared[k]
        scores = information.scores[own].copy()
        scores[:, equations[k]] -= jumps.sizes[k] * column
        with np.errstate(over="ignore", invalid="ignore"):
            gains = (
                2 * information.weights[own, 0] * family.loss(rows.target[own], scores)
                - losses[own]
            )
            holds[k] = not gains.sum() - max(gains.max() - price / 2, 0) < share * price
    return holds


def _barred(candidates: Candidates, moments: ScopeMoments) -> np.ndarray:
    """The levels' slopes that these rows cannot show to have jumped.

    Where a column hardly varies within a level, its slope would stand in for the intercept or for
    another column, and be far too steep for the level's next rows.
    """
    found, d = np.zeros(candidates.shape, bool), len(candidates.pivot)
    found[1:, :, :-1] = (moments.within < _LEAST_WITHIN)[1:, :, :-1]
    found[1:][candidates.n_rows[1:] < FEWEST_STORED_ROWS, :, :-1] = True
    if not candidates.old.family.has_one_score:
        found[1:, :, :-1] |= moments.masses[1:] < _FEWEST_EVENTS
    overall = np.maximum(candidates.variances, candidates.old.spreads**2)
    found[1:, :, :d] |= moments.spreads[1:, :, :d] < _LEAST_RANGE * overall
    return found


def find_jumps(
    candidates: Candidates,
    belief: Belief,
    moments: ScopeMoments,
    measure: Measure,
    is_new: np.ndarray,
    is_loose: bool,
) -> Findings:
    """`measure` takes what the jumps add to the scores. Columns that are new are free to move.

    The jumps, the drift and the noise each depend on the others, so they are found in turns.
    """
    jumps, bounds, drift = Chosen(), Bounds.free(candidates), 0 * belief.drift
    is_barred = _barred(candidates, moments)
    errors, flukes = belief.levels(candidates, moments).errors(), np.arange(0)
    known_noises = np.ones((candidates.shape[0], 1, 1))

    def expand(values: np.ndarray) -> Expansion:
        return Expansion.of(candidates, measure(candidates.scores(values))[0])

    for count in range(_ROUNDS + 1):
        information, shocks = measure(candidates.scores(candidates.values(jumps)))
        design, squares = design_effects(candidates, information), information.squares(candidates)
        # A level's own noise shows only once its jump has been fitted. Until then it is taken as usual.
        noises, tried = level_noise(candidates, information), jumps.keys // design[0].size
        known_noises[tried], had_drift = noises[tried], drift.any()
        design = np.maximum(design, known_noises)
        if count:  # until the shared jumps are found, they would pass for a drift
            drift = _drift(candidates, belief, errors, information, jumps, design)
        variances = errors + drift[candidates.groupings, None] / design
        inherited = _inherited(candidates, belief, variances, moments, information, squares)
        # Where periods share their noise, the earlier ones did too, and were less sure than they seemed.
        has_periods = information.periods is not None and information.periods.any()
        inflation = design + inherited * (design if has_periods else 1.0)
        inflation *= (caution := _caution(candidates, belief, moments, information, shocks))
        freedom = _freedom(candidates, information, squares[0], design[0], shocks)
        found = jumps.keys[~is_new[jumps.keys % len(is_new)]]
        prices = prices_of(risks(candidates, found), freedom)
        if is_loose:  # its many small misfits pass the usual test, and are better learned slowly
            prices[1:, :, :-1] *= _LOOSE_PRICE
        asked = prices * inflation
        asked[0, :, is_new] = 1e-3
        holds = _hold_up(candidates, information, jumps, asked)
        flukes = np.append(flukes, jumps.keys[~holds])
        if count == _ROUNDS:
            break
        asked[is_barred] = asked.flat[flukes] = 1e100
        before, jumps = jumps, search(candidates, expand, asked, bounds, jumps)
        is_same = np.array_equal(before.keys, jumps.keys)
        if is_same and (count or len(drift) == 1) and had_drift <= drift.any():
            break
    prices[is_barred] = 1e100
    prices *= np.where(
        candidates.n_rows[:, None, None] < FEWEST_STORED_ROWS, 1.0, noises / known_noises
    ).clip(1)
    has_fluke = bool(len(flukes))
    return Findings(
        jumps, drift, design, caution, inflation, freedom, prices, information, has_fluke
    )


def find_slow_jumps(
    candidates: Candidates, belief: Belief, found: Findings
) -> tuple[Chosen, np.ndarray, np.ndarray]:
    """Those that only several batches together show, their variances, and the runs that are left.

    This is the test of Willsky and Jones (1976), with fading sums in place of a search for the start.
    """
    information = found.information
    squares = information.squares(candidates)
    weights = 1 / found.inflation
    weights[1:][candidates.n_rows[1:] < FEWEST_STORED_ROWS, :, :-1] = 0.0
    new, limit = squares * weights, _LARGEST_Z * np.sqrt(squares * weights)
    scores = candidates.sums(information.descent) * weights
    is_large, scores = np.abs(scores) > limit, np.clip(scores, -limit, limit)
    runs = belief.runs * np.reshape([_FADING, _FADING**2, _FADING], (3, 1, 1, 1))
    runs[0] += scores
    runs[1:] += new
    sums, variances, masses = runs.reshape(3, -1)
    is_open = (belief.runs[1] > 0) & (new > 0) & candidates.is_open
    sizes, doubts = np.zeros((2, len(sums)))
    for _ in range(_MOST_RUNS):
        surplus = (
            sums**2 / np.maximum(variances, 1e-300) - 1.1 * found.prices.ravel()
        ) * is_open.ravel()
        if surplus[key := surplus.argmax()] <= 0:
            break
        sizes[key], doubts[key] = sums[key] / masses[key], variances[key] / masses[key] ** 2
        step = candidates.scores(candidates.values(Chosen(np.array([key]), sizes[[key]])))
        shares = candidates.sums(information.without_shocks(information.times(step)))
        sums -= masses * (shares / np.maximum(squares, 1e-300)).ravel()
        is_open.flat[key] = False
    keys = np.flatnonzero(sizes)
    doubts[is_large.ravel()] *= 1e4  # the sums understate such a jump, so these rows must size it
    if len(keys) or len(found.jumps.keys):
        runs[:, squares <= 0] *= not len(keys)  # their sums may hold what has now been explained
        runs.reshape(3, -1)[:, np.union1d(keys, found.jumps.keys)] = 0.0
    return Chosen(keys, sizes[keys]), doubts[keys], runs
