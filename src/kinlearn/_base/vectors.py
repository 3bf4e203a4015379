"""Operations on vectors for compiled loops, which cannot allocate as NumPy's would."""

import numpy as np

from kinlearn._base.compile import helper


@helper
def total(vector: np.ndarray) -> float:
    result = 0.0
    for i in range(len(vector)):
        result += vector[i]
    return result


@helper
def fill(vector: np.ndarray, value: float) -> None:
    for i in range(len(vector)):
        vector[i] = value


@helper
def dot(left: np.ndarray, right: np.ndarray) -> float:
    result = 0.0
    for i in range(len(left)):
        result += left[i] * right[i]
    return result


@helper
def add(factor: float, vector: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(vector)):
        out[i] += factor * vector[i]
