"""The time from a data frame to means, contrasts and type III tests, beside R's."""

import time
from functools import partial

import numpy as np
from common import duration, table, timed, times
from means_common import METHODS, ours, random_study, real_studies, theirs


def report(n_designs=100):
    real = real_studies()
    studies, rows = real + [random_study(seed) for seed in range(n_designs)], []
    peers = [[each[f"{method}.seconds"][0] for method in METHODS] for each in theirs(studies)]
    ours(real[2], METHODS[0])  # the first fit also loads code
    own = [
        [
            timed(partial(ours, study, m), 1 + 4 * (k < 6), clock=time.process_time)[0]
            for m in METHODS
        ]
        for k, study in enumerate(studies)
    ]
    seconds = np.stack([own, peers], axis=2)  # by study, method and library

    def cells(pairs):
        return [text for a, b in pairs for text in (duration(a), duration(b), times(b / a))]

    for study, each in zip(real, seconds, strict=False):
        rows.append([study.name, f"{len(study.frame):,}", *cells(each)])
    rows.append(
        [
            f"{n_designs} seeded designs, geometric mean",
            "",
            *cells(np.exp(np.log(seconds[6:]).mean(0))),
        ]
    )
    header = ["data", "rows", "Kenward-Roger", "R", "lead", "Satterthwaite", "R", "lead"]
    leads = seconds[..., 1] / seconds[..., 0]
    summary = (
        f"Over all {leads.size} analyses, the lead is {times(np.exp(np.log(leads).mean()))} in the "
        f"geometric mean, and {times(leads.min())} at the least."
    )
    return f"{table(header, rows)}\n\n{summary}"
