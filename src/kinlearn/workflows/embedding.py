"""`kinlearn embed`: nonlinear components, and optionally clusters, for each row of a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from kinlearn._base.validation import check_count, check_number
from kinlearn.components import RandomizedKernelPCA, RandomizedSpectralClustering
from kinlearn.evaluation.progress import Listener, Progress
from kinlearn.kernels.width import median_gamma
from kinlearn.storage.atomic import PathLike, check_output
from kinlearn.storage.models import check_model_output, save
from kinlearn.storage.read import read_table
from kinlearn.storage.write import check_table_name, write_table
from kinlearn.tabular.components import EmbeddingModel, features_of
from kinlearn.tabular.recipe import Recipe
from kinlearn.tabular.table import Dialect
from kinlearn.tabular.variables import read_columns
from kinlearn.workflows._options import as_list, check_seed


@dataclass(frozen=True)
class EmbedResult:
    """The model, and an `embedding` with one row for each of the table's."""

    model: EmbeddingModel
    embedding: pl.DataFrame

    @property
    def sample(self) -> pl.DataFrame:
        """Up to 5,000 rows of the embedding."""
        return self.embedding.sample(min(self.embedding.height, 5000), seed=0)

    def to_dict(self) -> dict[str, Any]:
        """What `kinlearn embed --json` prints."""
        estimator, clustering, sizes = self.model.estimator, self.model.clustering, None
        if clustering is not None:
            clusters = self.embedding["cluster"].to_numpy()
            sizes = np.bincount(clusters - 1, minlength=clustering.n_clusters).tolist()
        return {
            "n_rows": self.embedding.height,
            "columns": self.model.columns,
            "gamma": estimator.gamma_,
            "explained_variance": estimator.explained_variance_.tolist(),
            "cluster_sizes": sizes,
            "notes": self.model.notes,
        }


def embed(
    data: Any,
    *,
    components: int = 2,
    clusters: int | None = None,
    n_features: int = 1000,
    width: float = 1.0,
    drop: str | Sequence[str] = (),
    categorical: str | Sequence[str] = (),
    keep_case: bool = False,
    encoding: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    seed: int = 0,
    output: PathLike | None = None,
    save_model: PathLike | None = None,
    progress: Listener | None = None,
) -> EmbedResult:
    """Kernel PCA of a table's columns, and spectral clustering if `clusters` is given.

    `data` is a path or a data frame, and the other arguments are the options of `kinlearn embed`.
    `width` is the kernel's, as a multiple of the median distance between rows.
    """
    check_count("--components", components)
    if components > check_count("--n-features", n_features):
        raise ValueError(f"--components must be at most --n-features, which is {n_features:,}.")
    if clusters is not None:
        check_count("--clusters", clusters, 2)
    check_number("--width", width, 1e-6, 1e6)
    check_seed(seed)
    _check_outputs(data, output, save_model)
    drop, categorical = as_list(drop), as_list(categorical)
    table = read_table(data, [*drop, *categorical], Dialect(encoding, decimal, date_order))
    dropped, n_rows = {table.column(name).name for name in drop}, table.frame.height
    names = [name for name in table.frame.columns if name not in dropped]
    variables, notes = read_columns(table, names, categorical, keep_case)
    recipe = Recipe.learn(variables, np.arange(n_rows))
    if not recipe.encodings:
        raise ValueError(f"{table.name} has no column of numbers, dates or categories that varies.")
    if clusters is not None and clusters > n_rows:
        raise ValueError(f"{table.name} has {n_rows:,} rows, too few for {clusters:,} clusters.")

    X, meter = features_of(recipe, variables, n_rows), Progress(progress, 2 + bool(clusters))
    gamma = median_gamma(X, np.random.default_rng(seed)) / width**2
    settings: dict[str, Any] = {"n_features": n_features, "gamma": gamma, "random_state": seed}
    meter.begin("Finding components")
    estimator, clustering = RandomizedKernelPCA(components, **settings).fit(X), None
    if clusters is not None:
        meter.begin("Finding clusters")
        clustering = RandomizedSpectralClustering(clusters, **settings).fit(X)
    meter.begin("Embedding the rows")
    notes = [*table.notes, *notes, *recipe.describe(variables)]
    model = EmbeddingModel(recipe, keep_case, estimator, clustering, notes)
    result = EmbedResult(model, model.describe_rows(X))
    if output is not None:
        write_table(result.embedding, output)
    if save_model is not None:
        save(model, save_model)
    meter.finish()
    return result


def _check_outputs(data: Any, output: PathLike | None, save_model: PathLike | None) -> None:
    if output is not None:
        check_output(output, [data])
        check_table_name(output)
    if save_model is not None:  # its name is no table's, so it cannot be the output's
        check_model_output(save_model, [data])
