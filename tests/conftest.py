from typing import NamedTuple

import pytest

from kinlearn.cli import main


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


@pytest.fixture(scope="session")
def shared_client():
    from distributed import Client

    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "set_as_default": False}
    with Client(n_workers=2, threads_per_worker=1, processes=True, **settings) as client:
        yield client


@pytest.fixture
def cluster(shared_client):
    """Dask runs on two worker processes, which the tests share."""
    import dask

    shared_client.wait_for_workers(2, timeout=60)
    with dask.config.set(scheduler=shared_client):
        yield shared_client
