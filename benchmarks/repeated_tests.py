"""Kenward-Roger tests under correlated noise, beside R's mmrm.

If mmrm is in an R of its own, KINLEARN_MMRM_RSCRIPT names that one's Rscript.
"""

import os
import warnings

import numpy as np
from common import table, times
from mixed_common import processor_time
from repeated_common import Pair, geometric_mean, theirs
from repeated_noise import blues, trial

import kinlearn


def pair(frame, fixed, kind):
    method = "method = 'Kenward-Roger', vcov = 'Kenward-Roger-Linear'"
    call = f"mmrm({fixed} + {kind}(visit | g), d, {method})"
    return Pair(kind, frame, {"formula": fixed, "residual": f"{kind}(t | g)"}, call)


def gaps(each, seconds, errors, freedom, joint):
    model = kinlearn.MixedRegressor(**each.options)
    spent = processor_time(lambda: model.fit(each.frame), 3)[0]
    ours = (
        *model.fixed_effects_.select("adjusted_error", "df"),
        *kinlearn.anova(model).select("statistic", "df").row(-1),
    )
    pairs = zip(ours, (errors, freedom, *joint), strict=True)
    return *(np.abs(np.asarray(a) / b - 1).max() for a, b in pairs), seconds[0] / spent


def report(n_designs=10):
    warnings.simplefilter("ignore")
    rows, program = [], os.environ.get("KINLEARN_MMRM_RSCRIPT", "Rscript")
    for kind in ("us", "cs", "ar1"):
        pairs = [pair(blues(), "value ~ before + treatment * visit", kind)]
        for rng in map(np.random.default_rng, range(n_designs)):
            frame = trial(rng, int(20 * 15 ** rng.random()), rng.integers(3, 7), kind)
            pairs.append(pair(frame, "y ~ before + arm * visit", kind))
        peers = theirs(pairs, 1, "repeated_mmrm.R", program)
        found = np.array([gaps(each, *peer) for each, peer in zip(pairs, peers, strict=True)])
        worst, leads = (f"{each:.2%}" for each in found[:, :-1].max(axis=0)), found[:, -1]
        rows.append([kind, len(pairs), *worst, times(geometric_mean(leads)), times(leads.min())])
    header = [
        "noise",
        "trials",
        "errors",
        "their degrees of freedom",
        "F",
        "its degrees of freedom",
    ]
    return table([*header, "lead", "least lead"], rows)
