"""Generalised linear models with no grouping, from a data frame, beside glum.

kinlearn's fit includes the standard errors, the likelihood and its dispersion. glum is timed as it
comes, and again with standard errors. Coefficients are compared with a tighter fit of glum's.
"""

from functools import partial

import numpy as np
import pandas as pd
from common import duration, table, times
from glum import GeneralizedLinearRegressor, TweedieDistribution
from mixed_common import draw, processor_time
from sklearn.base import clone

import kinlearn


def policies(family, n, levels):
    """Ten numbers, and three categories with these many levels each, if any."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n, 10))).add_prefix("x")
    scores = X.to_numpy() @ rng.normal(0, 0.15, 10) - 1
    for k in range(3 * bool(levels)):
        codes = rng.integers(levels, size=n)
        X[f"c{k}"], scores = pd.Categorical(codes), scores + rng.normal(0, 0.2, levels)[codes]
    return X, draw(rng, family, scores)


def report():
    rows = []
    for family, power in (("poisson", 1), ("gamma", 2), ("tweedie", 1.5)):
        for n, levels in ((5_000, 0), (200_000, 0), (200_000, 20)):
            X, y = policies(family, n, levels)
            formula = "~ " + " + ".join(name if name[0] == "x" else f"C({name})" for name in X)
            model = kinlearn.MixedRegressor(formula, family)
            kind = TweedieDistribution(power) if family == "tweedie" else family
            peer = GeneralizedLinearRegressor(family=kind, link="log", alpha=0, drop_first=True)
            fits = [partial(each.fit, X, y) for each in (model, peer)]
            fits.append(partial(clone(peer).fit, X, y, store_covariance_matrix=True))
            turns = [[processor_time(fit, 3, 0.3)[0] for fit in fits] for _ in range(4)]
            seconds = np.median(turns[1:], axis=0)
            peer.set_params(gradient_tol=1e-9).fit(X, y)
            gap = np.abs(
                model.fixed_effects_["estimate"].to_numpy() - [peer.intercept_, *peer.coef_]
            )
            leads = [times(each / seconds[0]) for each in seconds[1:]]
            rows.append(
                [
                    family,
                    f"{n:,}",
                    len(gap),
                    *map(duration, seconds[:2]),
                    *leads,
                    f"{gap.max():.0e}",
                ]
            )
    header = [
        "family",
        "rows",
        "coefficients",
        "kinlearn",
        "glum",
        "lead",
        "lead, if glum gives errors",
    ]
    return table([*header, "largest gap in a coefficient"], rows)
