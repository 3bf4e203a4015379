import gc
import multiprocessing
import sys
from typing import NamedTuple

import pytest

from kinlearn._base.threads import Workers
from kinlearn.cli import main

# Each of these folders runs whole in one process, and in this order. So each family's loops are
# compiled once, later tests find them in the disk cache, and only one Dask cluster is started.
FIRST = [
    "transfer",
    "mixed",
    "multitask",
    "online",
    "scaling",
    "components",
    "forecasts",
    "production",
]
DASK = {
    "distributed.worker.multiprocessing-method": "forkserver"
    if sys.platform == "linux"
    else "spawn",
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.gil.enabled": False,
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    def folder(item):
        return "scaling" if "shared_client" in item.fixturenames else item.path.parent.name

    items.sort(key=lambda item: [*FIRST, folder(item)].index(folder(item)))
    for item in items:
        group = folder(item) if folder(item) in FIRST else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))


def pytest_configure():
    # Importing and compiling make millions of objects, which the collector would keep visiting.
    gc.set_threshold(50_000, 20, 20)


def pytest_collection_finish():
    gc.freeze()


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Run the command line in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def shared_work(monkeypatch):
    """The number of items in each job that is offered to threads. Which thread takes one is chance."""
    sizes, plain = [], Workers.map

    def watched(workers, function, items):
        sizes.extend([len(items)] * (workers.count > 1 and len(items) > 1))
        return plain(workers, function, items)

    monkeypatch.setattr(Workers, "map", watched)
    return sizes


@pytest.fixture
def few_folds(monkeypatch):
    """Compare on one held-out quarter, as a larger table would, and tune on two folds, not five."""
    monkeypatch.setattr("kinlearn.evaluation.comparison._AMPLE_ROWS", 0)
    monkeypatch.setattr("kinlearn.selection.splits._INNER_FOLDS", (2, 2))


@pytest.fixture(scope="session")
def shared_client():
    import dask
    from distributed import Client
    from distributed.utils import get_mp_context

    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "set_as_default": False}
    with dask.config.set(DASK):
        get_mp_context()  # it sets its own list of modules, which is replaced here
        # Workers are forked with these imported, so one that a test kills is soon replaced.
        modules = ["distributed", "dask.dataframe", "kinlearn.components", "kinlearn.transfer"]
        multiprocessing.set_forkserver_preload([*modules, "pytest"])
        client = Client(n_workers=2, threads_per_worker=1, processes=True, **settings)
    with client:
        yield client


@pytest.fixture
def cluster(shared_client):
    """Dask runs on two worker processes, which the tests share."""
    import dask

    with dask.config.set(scheduler=shared_client):
        yield shared_client


@pytest.fixture
def restarting_cluster(shared_client):
    """The same, for a test that kills a worker. Its successor could not inherit a client as a setting."""
    import dask

    with dask.config.set(DASK), shared_client.as_current():
        yield shared_client
        shared_client.wait_for_workers(2, timeout=60)
