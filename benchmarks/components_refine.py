"""What `refine` and `depth` do for CCA on data other than MNIST."""

import numpy as np
from common import mean_and_error, read, table
from sklearn.preprocessing import StandardScaler

from kinlearn import RandomizedKernelCCA

SETTINGS = {
    "linear": {"features": "linear"},
    "plain": {},
    "`refine=3`": {"refine": 3},
    "`refine=3, depth=3`": {"refine": 3, "depth": 3},
}
SPLITS = 3


def view_pairs():
    """Each pair's two views, and how many components to sum."""
    mfeat, yeast, letter = map(read, ("mfeat.csv.gz", "yeast.csv.gz", "letter.csv"))
    letter = letter.drop("letter").unique(maintain_order=True).head(8000)
    random = np.random.default_rng(0)
    X, Y = random.normal(size=(2, 4000, 20))
    Y[:, 0] = X[:, 0] * X[:, 1] + 0.3 * Y[:, 0]
    Y[:, 1] = np.sin(2 * X[:, 2]) + 0.3 * Y[:, 1]
    return {
        "mfeat, `fou` and `kar`": (mfeat.select("^fou_.*$"), mfeat.select("^kar_.*$"), 10),
        "yeast, features and labels": (
            yeast.drop("^label_.*$", "split"),
            yeast.select("^label_.*$"),
            5,
        ),
        "letter, first and last 8 columns": (letter[:, :8], letter[:, 8:], 10),
        "synthetic, 5 of 40 columns related": (X, Y, 2),
    }


def report():
    rows = []
    for name, (*views, count) in view_pairs().items():
        scores = np.zeros((len(SETTINGS), SPLITS))
        for seed in range(SPLITS):
            is_train = np.random.default_rng(seed).random(len(views[0])) < 0.7
            arrays = [np.asarray(view, float) for view in views]
            X, Y = (StandardScaler().fit(a[is_train]).transform(a) for a in arrays)
            for place, settings in enumerate(SETTINGS.values()):
                model = RandomizedKernelCCA(count, n_features=500, random_state=seed, **settings)
                model.fit(X[is_train], Y[is_train])
                scores[place, seed] = model.score(X[~is_train], Y[~is_train])
        rows.append([name, count, *(mean_and_error(row, 2) for row in scores)])
    return table(["views", "components", *SETTINGS], rows)
