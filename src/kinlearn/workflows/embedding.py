"""`kinlearn embed`: nonlinear components, and optionally clusters, for each row of a table."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from types import ModuleType
from typing import Any

import numpy as np
import polars as pl

from kinlearn._base.batches import Batches
from kinlearn._base.files import PathLike, all_or_none
from kinlearn._base.partitioned import PartitionedArray, row_draws
from kinlearn._base.progress import Listener, Progress
from kinlearn._base.validation import check_count, check_number
from kinlearn.components import RandomizedKernelPCA, RandomizedSpectralClustering
from kinlearn.components._spectral import KMEANS_ROWS
from kinlearn.kernels.width import median_gamma
from kinlearn.model.components import EmbeddingModel
from kinlearn.report.components import describe_embedding
from kinlearn.storage.models import check_model_output
from kinlearn.tables.letter_case import refuse_merged_levels
from kinlearn.tables.profile import TableProfile
from kinlearn.tables.table import Dialect
from kinlearn.tables.write import check_table_output, write_table
from kinlearn.terms.automatic import automatic_encoding
from kinlearn.terms.remarks import describe, fills_gaps
from kinlearn.workflows._options import (
    as_list,
    check_components,
    check_device,
    check_seed,
    on_device,
)
from kinlearn.workflows.predicting import predict
from kinlearn.workflows.reporting import check_report, finish
from kinlearn.workflows.resources import Resources, announce_reading
from kinlearn.workflows.results import ModelResult

_SAMPLE_ROWS = 5000


@dataclass(frozen=True, repr=False)
class EmbedResult(ModelResult):
    """The model, and a `sample` of about 5,000 rows of the `embedding`, or all if there are fewer."""

    model: EmbeddingModel
    n_rows: int
    cluster_sizes: list[int] | None
    sample: pl.DataFrame
    _all_rows: Callable[[], pl.DataFrame] = field(repr=False)

    @cached_property
    def embedding(self) -> pl.DataFrame:
        """One row for each of the table's. A large table's are not kept, but computed again."""
        return self._all_rows()

    _describe = describe_embedding

    def to_dict(self) -> dict[str, Any]:
        """What `kinlearn embed --json` prints."""
        return {
            "n_rows": self.n_rows,
            "columns": self.model.columns,
            "gamma": self.model.estimator.gamma_,
            "explained_variance": self.model.estimator.explained_variance_.tolist(),
            "cluster_sizes": self.cluster_sizes,
            "notes": self.model.notes,
        }

    def _page(self, pages: ModuleType) -> Any:
        return pages.embed_page(self.to_dict(), self.sample)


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
    report: PathLike | None = None,
    out_of_core: bool | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    n_jobs: int | None = None,
    device: str | None = None,
    progress: Listener | None = None,
) -> EmbedResult:
    """Kernel PCA of a table's columns, and spectral clustering if `clusters` is given.

    `data` is a path or a data frame, and the other arguments are the options of `kinlearn embed`.
    `width` is the kernel's, as a multiple of the median distance between rows.
    """
    check_components(components, n_features)
    if clusters is not None:
        check_count("--clusters", clusters, 2)
    check_number("--width", width, 1e-6, 1e6)
    check_seed(seed)
    check_table_output(output, [data])
    check_model_output(save_model, [data])
    check_report(report, [data, output, save_model])
    resources, meter = Resources(out_of_core, scheduler, workers, n_jobs), Progress(progress, 4)
    check_device(device, resources)
    drop, categorical = as_list(drop), as_list(categorical)
    dialect = Dialect(encoding, decimal, date_order)
    with resources.running(data, meter):
        source = resources.open(data, [*drop, *categorical], dialect, drop, uses_all=True)
        announce_reading(source, meter)
        profile = TableProfile.of_columns(
            source, source.preview.others(drop), categorical, keep_case, seed
        )
        encoded, n_rows = automatic_encoding(profile.tallies), profile.n_rows
        if not encoded.inputs:
            refuse_merged_levels(source.name, profile.tallies)
            raise ValueError(
                f"{source.name} has no column of numbers, dates or categories that varies."
            )
        if clusters is not None and clusters > n_rows:
            raise ValueError(
                f"{source.name} has {n_rows:,} rows, too few for {clusters:,} clusters."
            )

        meter.plan(2 + bool(clusters))
        meter.begin("Finding components")
        X = profile.features(encoded.encode, encoded.width)
        gamma = median_gamma(X, np.random.default_rng(seed)) / width**2
        settings: dict[str, Any] = {"n_features": n_features, "gamma": gamma, "random_state": seed}
        X = on_device(X, device)
        estimator, clustering = RandomizedKernelPCA(components, **settings).fit(X), None
        if clusters is not None:
            meter.begin("Finding clusters")
            clustering = RandomizedSpectralClustering(clusters, **settings).fit(X)
        meter.begin("Embedding the rows")
        notes = [
            *profile.notes,
            *describe(encoded, profile.schema.kinds),
            *profile.batch_notes(fills_gaps(encoded)),
        ]
        if clusters is not None and n_rows > KMEANS_ROWS:
            notes.append(f"The clusters' centres are those of a sample of {KMEANS_ROWS:,} rows.")
        model = EmbeddingModel(encoded, keep_case, estimator, clustering, notes, profile.schema)
        again = partial(
            predict, model, data, encoding=encoding, decimal=decimal, date_order=date_order
        )
        with all_or_none():
            result = _embed_rows(model, X, output, again)
            finish(result, save_model, report, meter)
    return result


def _embed_rows(
    model: EmbeddingModel, X: Any, output: PathLike | None, again: Callable[[], pl.DataFrame]
) -> EmbedResult:
    is_large, n_rows = isinstance(X, PartitionedArray), X.shape[0]
    batches = (
        X.map(model.describe_rows, None).batches
        if is_large
        else Batches.of([X]).map(model.describe_rows)
    )
    sizes, samples = np.zeros(model.clustering.n_clusters if model.clustering else 0, int), []

    def frames() -> Iterator[pl.DataFrame]:
        start = 0
        for frame in (frame for frame in batches if frame is not None):
            if len(sizes):
                sizes[:] += np.bincount(frame["cluster"].to_numpy() - 1, minlength=len(sizes))
            draws = row_draws(0, start, len(frame))
            samples.append(frame.filter(draws < _SAMPLE_ROWS / n_rows))
            start += len(frame)
            yield frame

    held = None if is_large and output is not None else pl.concat(frames())
    if output is not None:
        write_table(frames() if held is None else held, output)
    all_rows = again if held is None else held.clone
    return EmbedResult(model, n_rows, sizes.tolist() or None, pl.concat(samples), all_rows)
