"""Refusing work that memory cannot hold, before it starts."""

import sys

import psutil

from kinlearn._base import cgroups

# Below this, asking the system costs more than the allocation.
_SMALL = 2**26


def available_bytes() -> int:
    """Free memory, within the address-space and container limits where there are any."""
    room = psutil.virtual_memory().available
    if sys.platform == "linux":
        process = psutil.Process()
        address_space = process.rlimit(psutil.RLIMIT_AS)[0]
        if address_space != psutil.RLIM_INFINITY:
            room = min(room, address_space - process.memory_info().vms)
        room = min(room, cgroups.free_memory())
    return int(max(room, 0))


def fits_in_memory(n_floats: float) -> bool:
    return 8 * n_floats < _SMALL or 8 * n_floats < 0.9 * available_bytes()


def require_memory(n_floats: float, what: str, advice: str) -> None:
    if not fits_in_memory(n_floats):
        raise ValueError(
            f"{what} needs {8 * n_floats / 1e9:,.1f} GB of memory and only "
            f"{available_bytes() / 1e9:,.1f} GB is free: {advice}."
        )
