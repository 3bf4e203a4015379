"""The limits of control groups, read from trees like those that Linux shows."""

import numba
import pytest

import kinlearn
from kinlearn._base import cgroups, threads
from kinlearn._base.memory import available_bytes

VERSION_2 = {
    "self": "0::/slice/job/step",
    "slice/memory.max": "9000000",
    "slice/memory.stat": "anon 3000000\nfile 5000000\nshmem 1000000",
    "slice/job/memory.max": "8000000",
    "slice/job/memory.stat": "anon 1000000\nfile 5000000\nshmem 0",
    "slice/job/step/memory.max": "max",
    "slice/cpu.max": "250000 100000",
    "slice/job/step/cpu.max": "max 100000",
    "other/cpu.max": "100000 100000",
}
VERSION_1 = {
    "self": "5:pids:/other\n4:memory:/job/step\n3:cpu,cpuacct:/job\n0::/",
    "memory/memory.limit_in_bytes": "9223372036854771712",
    "memory/job/memory.limit_in_bytes": "7000000",
    "memory/job/memory.stat": "rss 5\ntotal_cache 4000000\ntotal_rss 2000000",
    "cpu,cpuacct/cpu.cfs_quota_us": "-1",
    "cpu,cpuacct/cpu.cfs_period_us": "100000",
    "cpu,cpuacct/job/cpu.cfs_quota_us": "150000",
    "cpu,cpuacct/job/cpu.cfs_period_us": "50000",
}
CONTAINER = {
    "self": "4:memory:/docker/abc\n3:cpu:/docker/abc",
    "memory/memory.limit_in_bytes": "5000000",
    "cpu/cpu.cfs_quota_us": "300000",
    "cpu/cpu.cfs_period_us": "100000",
}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Has 64 CPUs, and the control groups that it is given."""

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    monkeypatch.setattr(cgroups, "_MEMBERSHIP", tmp_path / "self")
    monkeypatch.setattr(cgroups, "_MOUNT", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.delenv("LOKY_MAX_CPU_COUNT", raising=False)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 64)
    monkeypatch.setattr(threads, "usable_cpus", threads.usable_cpus.__wrapped__)
    return write


@pytest.mark.skipif("sys.platform != 'linux'")
@pytest.mark.parametrize("files", [VERSION_2, VERSION_1, CONTAINER])
def test_the_tightest_limit_holds(machine, files, monkeypatch):
    machine(files)
    assert available_bytes() == 5_000_000
    assert threads.usable_cpus() == threads.Workers(None).count == 3
    caps, cap = [], threads.blas_threads
    monkeypatch.setattr(threads, "blas_threads", lambda most: caps.append(most) or cap(most))
    with kinlearn.threads(None):
        assert caps == [3]


def test_without_control_groups_the_machine_is_the_limit(machine):
    assert available_bytes() > 50_000_000 and threads.usable_cpus() == 64
