"""`fit --shape auto` beside tuned LightGBM, CatBoost and GPBoost and the linear model, on real tables."""

import os
import time
import warnings

import numpy as np
import shapes_peers as peers
from common import duration, table
from scipy.stats import rankdata
from shapes_cases import CASES, LOSSES, divide

import kinlearn

SPLITS = int(os.environ.get("KINLEARN_SPLITS", 3))
RIVALS = ("LightGBM", "CatBoost", "GPBoost")


def ours(case, train, test, shape):
    family = "poisson" if case.loss == "poisson" else None
    options = {"split": case.split, "family": family, "shape": shape, "compare": False}
    result = kinlearn.fit(train, "y", case.tasks, **options)
    values = result.predict(test)["probability_1" if case.loss == "binary" else "prediction"]
    return values.to_numpy(), result.model.description.shape or "linear"


def measure(name):
    """For each split: the losses of auto, of the linear model and of the rivals; two times; the shape."""
    case, losses, seconds, shapes = CASES[name](), [], [], set()
    for seed in range(SPLITS):
        train, test = divide(case, case.frame, 0.25, seed)
        start = time.process_time()
        auto, shape = ours(case, train, test, "auto")
        middle = time.process_time()
        found = [auto, None, peers.lightgbm(case, train, test)]
        seconds.append([middle - start, time.process_time() - middle])
        found[1] = ours(case, train, test, "linear")[0]
        found += [peers.cached(peer, name, case, seed) for peer in (peers.catboost, peers.gpboost)]
        y, loss = test["y"].to_numpy(), LOSSES[case.loss]
        losses.append([np.nan if values is None else loss(y, values) for values in found])
        shapes.add(shape)
    return len(case.frame), np.array(losses), np.mean(seconds, axis=0), shapes


def ratios_of(losses):
    """The loss of auto over each model's, on the splits that the model has, or 0 if it has none."""
    return losses[:, 0] @ ~np.isnan(losses) / np.maximum(np.nansum(losses, axis=0), 1e-300)


def row(name, n_rows, losses, seconds, shapes):
    """The lead over the best rival is clear if it is two standard errors over the splits."""
    over = ratios_of(losses)
    gaps = losses[:, 2 + over[2:].argmax()] - losses[:, 0]
    is_clear = abs(gaps.mean()) > 2 * gaps.std(ddof=1) / len(gaps) ** 0.5
    best, ratios = (
        f"{over[2:].max():.3f}",
        [f"{each:.3f}" if each else "none" for each in over[1:]],
    )
    sizes = [name, f"{n_rows:,}", ", ".join(sorted(shapes)), f"{losses[:, 0].mean():.4g}"]
    times = [duration(seconds[0]), f"{seconds[0] / seconds[1]:.1f}"]
    return [*sizes, *ratios, f"**{best}**" if is_clear else best, *times]


def written(results):
    ratios = [np.delete(ratios_of(each[1]), 1) for each in results.values()]
    ranks = np.mean([rankdata(-each) for each in ratios if each.all()], axis=0)
    header = ["table", "rows", "shape chosen", "loss", "over linear's", *(f"{r}'s" for r in RIVALS)]
    lines = [row(name, *each) for name, each in results.items()]
    order = ", ".join(f"{n} {rank:.2f}" for n, rank in zip(("`auto`", *RIVALS), ranks, strict=True))
    return (
        table([*header, "the best's", "time", "over LightGBM's"], lines)
        + f"\n\nMean ranks, where all four have a result: {order}."
    )


def report():
    warnings.simplefilter("ignore")
    for name in ("School", "Landmine"):  # compile first
        warm = CASES[name]()
        ours(warm, warm.frame[:900], warm.frame[:5], "auto")
    return written({name: measure(name) for name in CASES})
