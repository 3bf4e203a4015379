"""How closely the mixed models agree with lme4 and glmmTMB.

Where both can fit a model, the reference is the one that reached the higher likelihood.
"""

import numpy as np
from common import table
from mixed_common import FAMILIES, classics, ours, random_case, theirs

LIMITS = np.array([0.01, 0.02, 0.02])


def gaps(cases):
    """For each case: our excess in −2 log-likelihood, and the largest gaps in estimates and errors."""
    jobs = [
        (c, peer) for c in cases for peer in c.peers if c.family != "gaussian" or peer == "lme4"
    ]
    results = theirs(jobs)
    for case in cases:
        own = [each for (c, _), each in zip(jobs, results, strict=True) if c is case]
        peer = min(own, key=lambda each: np.nan_to_num(each.deviance, nan=np.inf))
        found, model = ours(case)
        apart = np.abs(found.estimates - peer.estimates) / found.errors
        ratios = np.abs(found.errors / peer.errors - 1)
        yield (
            found.deviance - peer.deviance,
            apart.max(),
            ratios.max(),
            model.converged_,
            bool(model.result_.notes),
        )


def report():
    cases = classics()
    rows = [
        [case.name, f"{excess:+.5f}", f"{apart:.2%}", f"{ratio:.2%}"]
        for case, (excess, apart, ratio, *_) in zip(cases, gaps(cases), strict=True)
    ]
    first = table(
        ["data", "−2 log-likelihood, over theirs", "estimates, in errors", "errors"], rows
    )
    cases, rows, misses = [random_case(seed) for seed in range(200)], [], []
    found = np.array(list(gaps(cases)))
    within = (found[:, :3] <= LIMITS).all(axis=1)
    for family in FAMILIES:
        own = np.array([case.family == family for case in cases])
        worst = np.nanmax(found[own], axis=0)
        counts = own.sum(), int(found[own, 3].sum()), within[own].sum()
        rows.append([family, *counts, f"{worst[0]:+.5f}", f"{worst[1]:.2%}", f"{worst[2]:.2%}"])
    header = ["family", "designs", "converged", "within all three", "worst −2 log-likelihood"]
    second = table([*header, "worst estimate", "worst error"], rows)
    for k in np.flatnonzero(~within):
        case, (excess, apart, ratio, _, is_singular) = cases[k], found[k]
        terms = case.formula.partition("w + ")[2].replace("|", "&#124;")
        ratio = "theirs are NaN" if np.isnan(ratio) else f"{ratio:.1%}"
        misses.append(
            [
                k,
                case.family,
                terms,
                "yes" if is_singular else "no",
                f"{excess:+.4f}",
                f"{apart:.1%}",
                ratio,
            ]
        )
    header = [
        "seed outside a limit",
        "family",
        "terms",
        "singular",
        "−2 log-likelihood",
        "estimates",
        "errors",
    ]
    return "\n\n".join([first, second] + [table(header, misses)] * bool(misses))
