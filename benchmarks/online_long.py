"""L∞ against L1 over 800,000 rounds, the length of the paper's stream. Nothing is timed."""

import numpy as np
from common import mean_and_error, table

from kinlearn import SharedLossClassifier

CHECKPOINTS = (10_000, 100_000, 800_000)
GRID = [4.0**power for power in range(-5, 3)]
BLOCK, WIDTH, LABELS, SEEDS = 10_000, 100, 12, 3


def stream(seed, noise, n_rows):
    """Labels share three directions, and half of their noise. Rows have unit length."""
    rng = np.random.default_rng(seed)
    planes = rng.normal(size=(WIDTH, 3)) @ rng.normal(size=(3, LABELS)) + rng.normal(
        size=(WIDTH, LABELS)
    )
    planes *= WIDTH**0.5 / np.linalg.norm(planes, axis=0)
    for _ in range(n_rows // BLOCK):
        X = rng.normal(size=(BLOCK, WIDTH))
        X /= np.linalg.norm(X, axis=1, keepdims=True)
        errors = (rng.normal(size=(BLOCK, 1)) + rng.normal(size=(BLOCK, LABELS))) / 2**0.5
        yield X, (X @ planes + noise * errors > 0.8).astype(np.int8)


def errors(settings, seed, noise):
    """(checkpoints, settings, 2): rows with a wrong label, and wrong labels, so far."""
    models, found = [SharedLossClassifier(norm=norm, C=C) for norm, C in settings], []
    for count, (X, Y) in enumerate(stream(seed, noise, CHECKPOINTS[-1]), 1):
        metrics = [model.partial_fit(X, Y).metrics_ for model in models]
        if count * BLOCK in CHECKPOINTS:
            found.append([[100 * each["row_error"], 100 * each["label_error"]] for each in metrics])
    return np.array(found)


def report():
    rows = []
    for noise in (0.0, 0.2):
        # Each norm's C is the best for wrong rows, at each length, on a stream of another seed.
        tuned = [
            errors([(norm, C) for C in GRID], 0, noise)[..., 0].argmin(axis=1)
            for norm in (1, np.inf)
        ]
        settings = [
            (norm, GRID[k]) for norm, own in zip((1, np.inf), tuned, strict=True) for k in own
        ]
        runs = np.array([errors(settings, seed, noise) for seed in range(1, SEEDS + 1)])
        for k, length in enumerate(CHECKPOINTS):
            first, second = runs[:, k, k], runs[:, k, len(CHECKPOINTS) + k]
            row = [
                noise,
                f"{length:,}",
                f"{settings[k][1]:.3g}, {settings[len(CHECKPOINTS) + k][1]:.3g}",
            ]
            for measure in range(2):
                row += [
                    f"{first[:, measure].mean():.2f}",
                    mean_and_error((second - first)[:, measure], 3, "+"),
                ]
            rows.append(row)
    header = [
        "noise",
        "rounds",
        "C of L1, L∞",
        "L1's wrong rows, %",
        "L∞ less L1",
        "L1's wrong labels, %",
        "L∞ less L1",
    ]
    return table(header, rows)
