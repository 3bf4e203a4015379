"""The cache of compiled loops, and the private parts of Numba that it relies on."""

import errno
import importlib
import sys

import numpy as np
import pytest
from numba.core.caching import IndexDataCacheFile

from kinlearn._base import compile as compiling
from kinlearn._base import progress

HEADER = "from kinlearn._base.compile import compiled, helper\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    """A loop that calls, through a second file, a helper of a third. As if in a new process."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "outer.py").write_text(
        f"{HEADER}from middle import middle\n@compiled\ndef loop(x): return middle(x[1:])"
    )
    (tmp_path / "middle.py").write_text(
        f"{HEADER}from inner import inner\n@helper\ndef middle(x): return inner(x[0])"
    )

    def forget():
        for name in ("outer", "middle", "inner"):
            sys.modules.pop(name, None)
        compiling._fingerprint.cache_clear()
        importlib.invalidate_caches()

    def load(factor):
        (tmp_path / "inner.py").write_text(f"{HEADER}@helper\ndef inner(x): return {factor} * x")
        forget()
        return importlib.import_module("outer").loop

    yield load
    forget()


def test_the_cache_is_used_until_any_callee_changes(load):
    for factor, hits in (2, 0), (2, 1), (30, 0):
        loop = load(factor)
        assert loop(np.ones(2)) == factor
        assert sum(loop.stats.cache_hits.values()) == hits


def test_the_program_says_once_that_it_compiles(load, capsys, monkeypatch):
    def said(factor, is_program=True):
        monkeypatch.setattr(progress, "_announces_compiling", is_program)
        assert load(factor)(np.ones(2)) == factor
        return capsys.readouterr()

    line = "Compiling a solver for this machine. It is kept, so this happens only once.\n"
    assert said(2) == ("", line)  # though three loops were compiled
    assert said(2) == said(30, is_program=False) == ("", "")


def test_a_loop_that_cannot_be_kept_says_so(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_announces_compiling", True)
    assert compiling.compiled(eval("lambda x: 2 * x"))(2) == 4  # it has no file to be kept beside
    assert "set NUMBA_CACHE_DIR" in capsys.readouterr().err


def test_a_full_disk_only_costs_time(load, monkeypatch):
    refused = []

    def full(*arguments):
        refused.append(arguments)
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(IndexDataCacheFile, "_save_data", full)
        assert load(2)(np.ones(2)) == 2 and refused
    assert load(2)(np.ones(2)) == 2


def test_loops_run_without_numbas_runtime():
    """With it, each slice would cost an atomic reference count, and this would compile."""
    with pytest.raises(Exception, match="NRT"):
        compiling.compiled(lambda n: np.empty(n))(1)
