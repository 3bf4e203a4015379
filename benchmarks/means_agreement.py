"""How closely means, contrasts and type III tests agree with emmeans, lmerTest and pbkrtest."""

import numpy as np
from common import table
from means_common import METHODS, ours, random_study, real_studies, theirs

LIMIT = 0.005
KINDS = ["estimates", "errors", "their df", "F", "its df", "Tukey's p, absolute"]


def gaps(study, peer, method):
    """The largest gap of each kind, and the model. It is infinite if only one side has a figure."""
    model, tables = ours(study, method)

    def gap(name, unit=None):
        own, column = name.split(".")
        found, wanted = tables[own][column].to_numpy(), peer[f"{method}.{name}"]
        if len(found) != len(wanted) or (np.isnan(found) != np.isnan(wanted)).any():
            return np.inf
        return np.nanmax(np.abs(found - wanted) / (wanted if unit is None else unit), initial=0.0)

    both = ("means", "contrasts")
    found = [
        max(gap(f"{each}.estimate", peer[f"{method}.{each}.std_error"]) for each in both),
        max(gap(f"{each}.std_error") for each in both),
        max(gap(f"{each}.df") for each in both),
        gap("anova.statistic", np.maximum(peer[f"{method}.anova.statistic"], 1)),
        max(gap("anova.df"), gap("anova.df_term")),
        gap("contrasts.p_value", 1.0),
    ]
    return np.array(found), model


def report(n_designs=100):
    real, seeded = real_studies(), [random_study(seed) for seed in range(n_designs)]
    peers, rows, misses = theirs(real + seeded), [], []
    for method in METHODS:
        results = [gaps(*each, method) for each in zip(real + seeded, peers, strict=True)]
        found = np.array([each for each, _ in results])
        within = (found <= LIMIT).all(axis=1)
        for k, study in enumerate(real):
            rows.append([study.name, method, "yes" if within[k] else "no", *found[k]])
        good = found[len(real) :][within[len(real) :]]
        rows.append(
            ["seeded designs within the limit", method, f"{len(good)} of {n_designs}", *good.max(0)]
        )
        for k in np.flatnonzero(~within):
            study, model = (real + seeded)[k], results[k][1]
            excess = -2 * model.log_likelihood_ - peers[k]["deviance"][0]
            about = study.formula.replace("|", "&#124;"), "yes" if model.result_.notes else "no"
            again = gaps(study, theirs([study], "bobyqa")[0], method)[0].max()
            misses.append([study.name, method, *about, f"{excess:+.4f}", *found[k], again])

    def shown(rows):
        return [[f"{c:.2%}" if isinstance(c, float) else c for c in row] for row in rows]

    header = [
        "outside the limit",
        "method",
        "formula",
        "singular",
        "−2 log-likelihood, over theirs",
    ]
    header += [*KINDS, "largest gap with bobyqa"]
    tables = [table(["data", "method", "within", *KINDS], shown(rows))]
    return "\n\n".join(tables + [table(header, shown(misses))] * bool(misses))
