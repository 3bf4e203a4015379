"""Where a command works: in memory or in batches, on how many threads, and on which Dask cluster."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import kinlearn
from kinlearn._base.batches import watching
from kinlearn._base.progress import Progress
from kinlearn._base.threads import threads, usable_cpus
from kinlearn._base.validation import check_count
from kinlearn.tables.header import MAX_FILE_COLUMNS
from kinlearn.tables.inputs import is_path
from kinlearn.tables.readers import most_bytes, text_size
from kinlearn.tables.schema import MAX_COLUMNS
from kinlearn.tables.source import Batching, TableSource, open_source
from kinlearn.tables.table import Dialect

LARGE_BYTES = 100_000_000
_CONNECT_SECONDS, _WORKER_SECONDS = 3, 30
_LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Resources:
    out_of_core: bool | None = None
    scheduler: str | None = None
    workers: int | None = None
    n_jobs: int | None = None

    def __post_init__(self) -> None:
        if self.workers is not None:
            most = 4 * usable_cpus()
            if check_count("--workers", self.workers) > most:
                raise ValueError(f"--workers must be at most {most} on this machine.")
            if self.scheduler is not None:
                raise ValueError(
                    "--workers starts a cluster and --scheduler joins one: give only one."
                )
        if self.on_dask and self.out_of_core is False:
            raise ValueError("--in-memory cannot go with --workers or --scheduler.")

    @property
    def on_dask(self) -> bool:
        return self.scheduler is not None or self.workers is not None

    def may_hold(self, data: Any) -> bool:
        """Whether a table may be read whole after all, for a model that needs it so."""
        return not (self.out_of_core or self.on_dask) and text_size(data) <= most_bytes()

    def open(
        self,
        data: Any,
        named: Sequence[str],
        dialect: Dialect,
        unencoded: Sequence[str | None],
        uses_all: bool = False,
    ) -> TableSource:
        """The columns `unencoded` will not become features. With `uses_all`, all the others will."""
        in_batches = self.out_of_core or self.on_dask
        if not in_batches and self.out_of_core is None:
            in_batches = text_size(data) > min(LARGE_BYTES, most_bytes())
        batching = Batching(list(filter(None, unencoded)), self.on_dask, self.scheduler is not None)
        limit = MAX_COLUMNS if uses_all else MAX_FILE_COLUMNS
        return open_source(data, named, dialect, batching if in_batches else None, limit)

    @contextmanager
    def running(self, data: Any, meter: Progress) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(threads(self.n_jobs))
            stack.enter_context(watching(meter.advance))
            if self.on_dask:
                stack.enter_context(self._cluster(data))
            yield

    @contextmanager
    def _cluster(self, data: Any) -> Iterator[None]:
        if not find_spec("distributed"):
            raise ValueError("--workers and --scheduler need Dask: install kinlearn's extra, dask.")
        import dask
        from distributed import KilledWorker
        from distributed.client import FutureCancelledError
        from distributed.comm import CommClosedError

        with ExitStack() as stack:
            client = self._join(stack, data) if self.workers is None else self._start(stack)
            stack.enter_context(dask.config.set(scheduler=client))
            try:
                yield
            except KilledWorker as error:
                raise ConnectionError(
                    "Dask's workers died again and again on one batch: give them more memory."
                ) from error
            except (FutureCancelledError, CommClosedError) as error:
                raise ConnectionError("The connection to the Dask scheduler was lost.") from error

    def _start(self, stack: ExitStack) -> Any:
        from distributed import Client, LocalCluster

        cluster = LocalCluster(
            n_workers=self.workers,
            threads_per_worker=1,
            host=_LOOPBACK,
            dashboard_address=f"{_LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,  # an error is reported once, here
            env={"POLARS_MAX_THREADS": "1"},
        )
        return stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))

    def _join(self, stack: ExitStack, data: Any) -> Any:
        from distributed import Client

        where = f"the Dask scheduler at {self.scheduler}"
        try:
            client = Client(self.scheduler or "?:?", timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ConnectionError(
                f"Cannot reach {where}: check that it is running, and that the address is like "
                "tcp://HOST:8786."
            ) from error
        stack.enter_context(client)
        try:
            client.wait_for_workers(1, _WORKER_SECONDS)
        except TimeoutError as error:
            raise ConnectionError(f"No worker has joined {where}.") from error
        path = os.path.abspath(data) if is_path(data) and os.path.exists(data) else os.curdir

        def inspect() -> tuple[Any, bool]:  # local, so that it travels without needing kinlearn
            module = find_spec("kinlearn") and __import__("kinlearn")
            return getattr(module, "__version__", None), os.path.exists(path)

        for worker, (version, sees_data) in client.run(inspect).items():
            if version != kinlearn.__version__:
                raise ValueError(f"The worker {worker} needs kinlearn {kinlearn.__version__}.")
            if not sees_data:
                raise ValueError(f"The worker {worker} cannot see {path}: use a shared disk.")
        return client


def announce_reading(source: TableSource, meter: Progress) -> None:
    if not source.is_whole:
        meter.begin("Reading the table in batches")
