"""CCA of the left and right halves of MNIST: the sum of the top 50 correlations."""

from common import table
from components_data import TRAIN, halves, mnist

from kinlearn import RandomizedKernelCCA

SIZES = (250, 1000, 2000)
SETTINGS = [
    {"features": "linear"},
    {"n_features": 1000},
    {"n_features": 1000, "landmarks": "kmeans"},
    {"n_features": 1000, "refine": 3},
    {"n_features": 1000, "refine": 3, "depth": 3},
    {"n_features": 4000, "refine": 3, "depth": 3},
]


def report():
    images = mnist()
    train, tune, test = halves(images[:TRAIN]), halves(images[TRAIN:]), halves(mnist("test"))

    def fitted(**settings):
        return RandomizedKernelCCA(50, random_state=0, **settings).fit(*train)

    by_setting = []
    for settings in SETTINGS:
        model = fitted(**settings)
        name = ", ".join(f"{key}={value!r}" for key, value in settings.items())
        scores = (f"{model.score(*rows):.2f}" for rows in (tune, test))
        by_setting.append([f"`{name}`", *scores])
        print(*by_setting[-1], flush=True)
    by_size = [
        [kind, *(f"{fitted(features=kind, n_features=m).score(*test):.2f}" for m in SIZES)]
        for kind in ("nystroem", "fourier", "fastfood")
    ]
    return "\n\n".join(
        [
            table(["setting", "tuning rows", "test rows"], by_setting),
            table(["test rows, unrefined", *(f"{m:,} features" for m in SIZES)], by_size),
        ]
    )
