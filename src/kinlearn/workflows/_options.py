"""Checks on options that several commands take."""

from collections.abc import Sequence

from kinlearn._base.validation import check_count


def as_list(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def check_seed(seed: int) -> int:
    if check_count("--seed", seed, 0) >= 2**32:
        raise ValueError(f"--seed must be below {2**32}, not {seed}.")
    return seed
