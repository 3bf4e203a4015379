"""New draws of a fit's random effects. Each function gives what they add to scores, as (rows, draws)."""

import numpy as np

from kinlearn.mixed.fit import GroupEffects
from kinlearn.mixed.states import States, series_and_times
from kinlearn.terms.design import Design
from kinlearn.terms.terms import take_columns


def new_effects(
    group: GroupEffects, design: Design, n_draws: int, random: np.random.Generator
) -> np.ndarray:
    levels, codes = np.unique(design.groupings[group.grouping], return_inverse=True)
    sizes, axes = np.linalg.eigh(group.covariance)  # it may be singular
    columns = take_columns(design.features, group.columns) @ (axes * np.sqrt(sizes.clip(0)))
    draws = (
        each[:, None] * random.normal(size=(len(levels), n_draws))[codes] for each in columns.T
    )
    return sum(draws, np.zeros((len(codes), n_draws)))


def new_states(
    states: States, design: Design, n_draws: int, random: np.random.Generator
) -> np.ndarray:
    series, times = series_and_times(states.term, design)
    cells, codes = np.unique(series + 1j * states.periods.at(times), return_inverse=True)
    follows = np.append(False, np.diff(cells.real) == 0)
    before = np.where(follows, np.roll(cells.imag, 1), np.nan)
    spreads, carried = (
        np.sqrt(states.unseen(cells.imag, before)),
        states.carried(cells.imag, before),
    )
    draws, now = (
        spreads[:, None] * random.normal(size=(len(cells), n_draws)),
        np.flatnonzero(~follows),
    )
    follows = np.append(follows, False)
    while len(now := now[follows[now + 1]] + 1):  # all the series take their next step together
        draws[now] += carried[now, None] * draws[now - 1]
    return draws[codes]
