"""Zero inflation, dispersion models, and the beta, ordinal and multinomial families, beside R."""

import numpy as np
from common import table
from equations_common import KINDS, ours, random_case, real_cases, theirs
from mixed_common import Result
from repeated_common import GAPS, Outcome, overall, tally


def outcome(case, peer: Result):
    ours(case)  # the first fit of a kind also loads code
    found, model = ours(case, 5)
    gaps = [
        found.deviance - peer.deviance,
        np.max(np.abs(found.estimates - peer.estimates) / found.errors),
        np.max(np.abs(found.errors / peer.errors - 1)),
    ]
    return Outcome(model, np.array(gaps), found.seconds, peer.seconds)


def report(n_designs=40):
    real = real_cases()
    cases = real + [random_case(seed) for seed in range(n_designs)]
    pairs = list(zip(cases, map(outcome, cases, theirs(cases)), strict=True))
    rows = [[c.name, c.kind, f"{len(c.frame):,}", c.peer, *o.cells] for c, o in pairs[: len(real)]]
    first = table(["data", "model", "rows", "peer", *GAPS, "kinlearn", "theirs", "lead"], rows)
    seeded = {kind: [o for c, o in pairs[len(real) :] if c.kind == kind] for kind in KINDS}
    # glmmTMB has no multinomial family, so its time there is no fair measure.
    timed = overall([o for c, o in pairs if c.kind != "multinomial"])
    return "\n\n".join([first, tally(seeded), f"Leaving out the multinomial: o{timed[1:]}"])
