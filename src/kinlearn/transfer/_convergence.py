"""The warning of a fit that stopped short."""

from kinlearn._base.notices import warn_unconverged


def warn_if_short(gap: float, tol: float) -> None:
    if not gap <= tol:
        warn_unconverged(
            f"The fit stopped at a relative duality gap of {gap:.2g}, above {tol:g}, so it may "
            "fall short of the best. Leave out columns that nearly repeat others, or in Python "
            "raise max_iter, tol or alpha.",
            stacklevel=3,
        )
