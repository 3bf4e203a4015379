"""Local Dask clusters that hold a benchmark's rows."""

import dask
import dask.array as da
import numpy as np
from distributed import Client, wait


def start(stack, count):
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "set_as_default": False}
    return stack.enter_context(Client(n_workers=count, threads_per_worker=1, **settings))


def on_workers(client, call, arrays, n_partitions):
    """`call` of the arrays, of whose rows the workers hold equal shares."""
    workers = list(client.nthreads())

    def keep(k, block):
        future = client.scatter(block, workers=[workers[k % len(workers)]], hash=False)
        return da.from_delayed(future, block.shape, block.dtype)

    with client.as_current():
        blocks = [[keep(*pair) for pair in enumerate(np.split(a, n_partitions))] for a in arrays]
        kept = client.persist([da.concatenate(each) for each in blocks])
        wait(kept)

    def run():
        with dask.config.set(scheduler=client):
            return call(*kept)

    return run
