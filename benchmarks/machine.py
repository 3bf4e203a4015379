"""What the figures were measured on."""

import os
import platform
from importlib.metadata import version
from pathlib import Path

import numpy  # noqa: F401  (loads the BLAS that is reported)
from threadpoolctl import threadpool_info

PACKAGES = ["numpy", "scipy", "numba", "scikit-learn", "clarabel", "gpboost", "skglm"]


def report():
    processor = (
        Path("/proc/cpuinfo").read_text().split("model name")[1].splitlines()[0].strip("\t: ")
    )
    blas = threadpool_info()[0]
    packages = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    return (
        f"Measured on {os.cpu_count()} virtual cores of an {processor}, with Python "
        f"{platform.python_version()}, {blas['internal_api']} ({blas['architecture']} kernels), "
        f"{packages}."
    )
