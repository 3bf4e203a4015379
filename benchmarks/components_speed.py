"""The speed of the randomized components, beside peers at equal accuracy."""

import tempfile
import tracemalloc
from functools import partial

import numpy as np
import polars as pl
from common import duration, in_turns, read, table, timed, times
from components_data import TRAIN, halves, mnist
from sklearn.cluster import KMeans, SpectralClustering
from sklearn.decomposition import PCA, KernelPCA
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale

import kinlearn
from kinlearn.kernels.moments import row_blocks

CCA_ROWS, PCA_ROWS, LETTER_ROWS, FASTFOOD_INPUTS, SCALE_ROWS = TRAIN, 20_000, 20_000, 4096, 50_000
FEATURES, PCA_FEATURES, CLUSTER_FEATURES = 1000, 1000, 500
EMBED_ROWS = 500_000


def first_and_later(run, budget=6.0):
    first, _ = timed(run, repeats=1)
    seconds, result = timed(run, budget=budget)
    return seconds, f"{duration(seconds)} (first call {duration(first)})", result


def numpy_cca(views, gammas):
    """scikit-learn's Nystroem, then CCA in float64. Returns each view's map and weights."""
    maps = [Nystroem(gamma=g, n_components=FEATURES, random_state=0) for g in gammas]
    features = [m.fit_transform(view) for m, view in zip(maps, views, strict=True)]
    factors = []
    for Z in features:
        Z -= Z.mean(axis=0)
        factors.append(np.linalg.cholesky(Z.T @ Z + 1e-3 * np.eye(FEATURES)))
    cross = np.linalg.solve(factors[0], features[0].T @ features[1])
    left, _, right = np.linalg.svd(np.linalg.solve(factors[1], cross.T).T)
    vectors = left[:, :50], right[:50].T
    return maps, [np.linalg.solve(f.T, v) for f, v in zip(factors, vectors, strict=True)]


def bare_products(views):
    """The float32 products of a fit: rows by landmarks, and the features by themselves."""
    features = np.random.default_rng(0).random((4096, 2 * FEATURES), np.float32)
    for block in row_blocks(len(views[0])):
        for view in views:
            rows = len(view[block] @ view[:FEATURES].T)
        features[:rows].T @ features[:rows]


def cca():
    images = mnist()
    views, tune = halves(images[:CCA_ROWS]), halves(images[TRAIN:])
    model = kinlearn.RandomizedKernelCCA(50, n_features=FEATURES, random_state=0)
    ours, shown, _ = first_and_later(lambda: model.fit(*views))
    gammas = [kinlearn.RandomFeatures(1, random_state=0).fit(view).gamma_ for view in views]
    doubles = [view.astype(np.float64) for view in views]
    theirs, (maps, weights) = timed(lambda: numpy_cca(doubles, gammas), budget=6)
    A, B = (m.transform(v.astype(float)) @ w for m, v, w in zip(maps, tune, weights, strict=True))
    score = sum(np.corrcoef(a, b)[0, 1] for a, b in zip(A.T, B.T, strict=True))
    paired, bare = in_turns(lambda: model.fit(*views), lambda: bare_products(views), turns=5)
    accuracy = f"correlation {model.score(*tune):.2f} against {score:.2f}"
    peer = f"`Nystroem` and NumPy: {duration(theirs)}"
    return [
        ["CCA", shown, peer, times(theirs / ours), accuracy],
        [
            "CCA",
            duration(paired),
            f"bare products: {duration(bare)}",
            f"{bare / paired:.0%}",
            "",
        ],
    ]


def captured_variance(X, gamma, scores):
    """The variance of the exact kernel along the training rows' component `scores`."""
    basis = np.linalg.qr(scores - scores.mean(axis=0))[0].astype(X.dtype)
    parts = (rbf_kernel(X[b], X, gamma=gamma) @ basis * basis[b] for b in row_blocks(len(X)))
    return sum(float(part.sum()) for part in parts)


def pca():
    X = mnist()[:PCA_ROWS]
    model = kinlearn.RandomizedKernelPCA(10, n_features=PCA_FEATURES, random_state=0)
    ours, shown, _ = first_and_later(lambda: model.fit(X), 3)
    peers = {}
    for solver in ("arpack", "randomized"):  # the dense solver is cubic in rows
        peer = KernelPCA(10, kernel="rbf", gamma=model.gamma_, eigen_solver=solver, random_state=0)
        peers[solver] = timed(lambda peer=peer: peer.fit(X).eigenvalues_.sum(), repeats=1)
    solver, (theirs, variance) = min(peers.items(), key=lambda item: item[1][0])
    own = model.explained_variance_.sum() * (len(X) - 1) / variance
    exact = captured_variance(X, model.gamma_, model.transform(X)) / variance
    accuracy = f"{own:.2%} of the variance ({exact:.2%} under the exact kernel)"
    peer = f"`KernelPCA`, {solver}: {duration(theirs)}"
    features = Nystroem(gamma=model.gamma_, n_components=PCA_FEATURES, random_state=0)
    pipeline = make_pipeline(features, PCA(10, random_state=0))
    piped, _ = timed(lambda: pipeline.fit(X), budget=6)
    share = pipeline[1].explained_variance_.sum() * (len(X) - 1) / variance
    both = f"{own:.2%} of the variance against {share:.2%}"
    return [
        ["PCA", shown, peer, times(theirs / ours), accuracy],
        ["PCA", duration(ours), f"`Nystroem`, `PCA`: {duration(piped)}", times(piped / ours), both],
    ]


def clustering():
    frame = read("letter.csv").head(LETTER_ROWS)
    X, y = scale(frame.drop("letter").to_numpy()), frame["letter"].to_numpy()
    model = kinlearn.RandomizedSpectralClustering(
        26, affinity="rbf", n_features=CLUSTER_FEATURES, random_state=0
    )
    ours, shown, labels = first_and_later(lambda: model.fit_predict(X), 3)
    peer = SpectralClustering(26, gamma=model.gamma_, eigen_solver="lobpcg", random_state=0)
    features = Nystroem(gamma=model.gamma_, n_components=CLUSTER_FEATURES, random_state=0)
    pipeline = make_pipeline(features, KMeans(26, random_state=0))
    peers, rows = {"`SpectralClustering`, lobpcg": peer, "`Nystroem`, `KMeans`": pipeline}, []
    for name, each in peers.items():
        theirs, found = timed(lambda each=each: each.fit_predict(X), budget=4)
        indices = [adjusted_rand_score(y, clusters) for clusters in (labels, found)]
        accuracy = "adjusted Rand index {:.3f} against {:.3f}".format(*indices)
        rows.append(
            ["clustering", shown, f"{name}: {duration(theirs)}", times(theirs / ours), accuracy]
        )
    return rows


def embedding():
    """The bare products are those of a float32 fit, and of projecting every row."""
    X = np.random.default_rng(0).standard_normal((EMBED_ROWS, 20), np.float32)
    features = np.random.default_rng(0).random((4096, FEATURES), np.float32)

    def bare():
        for block in row_blocks(len(X)):
            some = features[: len(X[block])]
            for left, right in [(X[block], X[:FEATURES].T)] * 2 + [
                (some.T, some),
                (some, some[:2].T),
            ]:
                left @ right

    with tempfile.TemporaryDirectory() as folder:
        pl.DataFrame(X).write_parquet(path := f"{folder}/rows.parquet")
        run = partial(kinlearn.embed, path, output=f"{folder}/out.parquet", out_of_core=True)
        ours, theirs = in_turns(run, bare, turns=3)
    return [
        [
            "`embed`",
            duration(ours),
            f"bare products: {duration(theirs)}",
            f"{theirs / ours:.0%}",
            "",
        ]
    ]


def fastfood():
    X = np.random.default_rng(0).standard_normal((2000, FASTFOOD_INPUTS), np.float32)
    runs, errors = [], []
    for kind in ("fastfood", "fourier"):
        model = kinlearn.RandomFeatures(FASTFOOD_INPUTS, features=kind, random_state=0).fit(X)
        runs.append(first_and_later(lambda model=model: model.transform(X), 2))
        Z = runs[-1][2][:300]
        errors.append(np.abs(Z @ Z.T - rbf_kernel(X[:300], gamma=model.gamma_)).mean())
    (ours, shown, _), (theirs, _, _) = runs
    accuracy = "kernel error {:.4f} against {:.4f}".format(*errors)
    peer = f"Fourier: {duration(theirs)}"
    return [["Fastfood", shown, peer, times(theirs / ours), accuracy]]


def scaling():
    X, Y = np.random.default_rng(0).standard_normal((2, 10 * SCALE_ROWS, 20), np.float32)
    Y += X**2
    rows = []
    for kind in (kinlearn.RandomizedKernelPCA, kinlearn.RandomizedKernelCCA):
        model, seconds, peaks = kind(5, n_features=500, random_state=0), [], []
        for n in (SCALE_ROWS, 10 * SCALE_ROWS):
            tracemalloc.start()
            model.fit(X[:n], Y[:n])
            peaks.append(f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")
            tracemalloc.stop()
            seconds.append(timed(lambda model=model, n=n: model.fit(X[:n], Y[:n]), budget=2)[0])
        ratio = times(seconds[1] / seconds[0])
        rows.append([f"`{kind.__name__}`", *map(duration, seconds), ratio, ", ".join(peaks)])
    sizes = [f"{n:,} rows" for n in (SCALE_ROWS, 10 * SCALE_ROWS)]
    return table(["", *sizes, "ratio", "working memory"], rows)


def report():
    rows = [*cca(), *pca(), *clustering(), *embedding(), *fastfood()]
    return f"{table(['', 'kinlearn', 'peer', 'speed', 'accuracy'], rows)}\n\n{scaling()}"
