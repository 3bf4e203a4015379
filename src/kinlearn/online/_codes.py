"""Many classes through an error-correcting output code, with a loss shared by its bits."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state, column_or_1d

from kinlearn._base.memory import require_memory
from kinlearn._base.validation import check_choice, check_count
from kinlearn.online._classifier import OnlineClassifier, class_places, first_classes, target_array
from kinlearn.online._learner import documented

_DRAWS = 100
_DRAWING_WORK = 2e9  # multiply-adds spent on comparing random codes
_DECODED_CELLS = 2**22


def code_distance(code: np.ndarray) -> int:
    """The fewest bits in which two words differ."""
    words = code.astype(np.float32)
    agreement = words @ words.T
    np.fill_diagonal(agreement, -np.inf)
    return int(code.shape[1] - agreement.max()) // 2


def hadamard_code(n_classes: int, n_bits: int) -> np.ndarray:
    """Rows of Sylvester's matrix without its constant column, then their negatives if need be."""
    order = 1 << n_bits.bit_length()
    if n_bits < order - 1 or n_classes > 2 * order:  # negatives could then coincide with rows
        order = max(order, 1 << (n_classes - 1).bit_length())
    # Powers of two first: these columns alone tell the rows apart.
    columns = np.array(sorted(range(1, order), key=lambda c: (c.bit_count() > 1, -c))[:n_bits])
    rows = np.arange(n_classes)[:, None]
    odd = (np.bitwise_count(rows & columns) + (rows >= order)) % 2
    return 1 - 2 * odd.astype(np.int8)


def random_code(n_classes: int, n_bits: int, random: np.random.RandomState) -> np.ndarray:
    """Of several draws of distinct words, the one with the greatest distance."""

    def draw() -> np.ndarray:
        words: dict[bytes, np.ndarray] = {}
        while len(words) < n_classes:
            batch = 2 * random.randint(2, size=(n_classes, n_bits)).astype(np.int8) - 1
            words |= {word.tobytes(): word for word in batch}
        return np.array(list(words.values())[:n_classes])

    draws = int(np.clip(_DRAWING_WORK / (n_classes**2 * n_bits), 1, _DRAWS))
    return max((draw() for _ in range(draws)), key=code_distance)


@dataclass(eq=False, repr=False)
class SharedLossCodeClassifier(OnlineClassifier):
    """Online multiclass learning with an output code (Dekel, Long and Singer, 2007).

    Each class has a word of ±1, each bit is a task, and the prediction is the class whose word has
    the largest product with the tasks' scores. A code of distance d survives fewer than d/2 wrong
    bits, so the default loss is the sum of the r largest hinge losses, with r just under d/2.

    Parameters
    ----------
    code : "random", "hadamard", or an array of (classes, bits)
        An array holds ±1 or 0/1, with a distinct word for each of the sorted classes.
    n_bits : int, optional
        By default 10·log₂(classes) for a random code, and for a Hadamard code one less than the
        first power of two that reaches the number of classes.
    r : int, optional
        By default (d − 1) // 2, and at least 1.
    random_state : int, optional
        Seeds a random code.

    The other parameters are those of `SharedLossClassifier`.

    Attributes
    ----------
    code_, code_distance_, r_ : the words, their distance d, and the r in use
    metrics_ : dict

    Examples
    --------
    >>> import numpy as np
    >>> X, y = np.tile(np.eye(4), (20, 1)), list("abcd") * 20
    >>> model = SharedLossCodeClassifier(code="hadamard", n_bits=15).fit(X, y)
    >>> model.code_distance_, model.r_, model.predict(np.eye(4)).tolist()
    (8, 3, ['a', 'b', 'c', 'd'])
    """

    norm: Any = "r-max"
    _: KW_ONLY
    r: int | None = None
    code: Any = "random"
    n_bits: int | None = None
    update: str = "implicit"
    C: float = 1.0
    horizon: int | None = None
    radius: float | None = None
    task_weight: Any = None
    average: bool = False
    fit_intercept: bool = True
    intercept_scaling: float = 1.0
    random_state: Any = 0

    def _take(self, X: Any, y: Any, classes: Any, afresh: bool) -> Self:
        with self._batch(X, afresh) as rows:
            y = target_array(self, y)
            y = y if y.ndim == 1 else column_or_1d(y, warn=True)
            if not self.__sklearn_is_fitted__():
                self.classes_ = first_classes(y, classes)
                self.code_ = self._make_code(len(self.classes_))
                self.code_distance_, self.n_mistakes_ = code_distance(self.code_), 0
                if not self.code_distance_:
                    raise ValueError("The code gives two classes the same word: use a longer one.")
            places = class_places(y, self.classes_, classes)
            require_memory(1.2 * len(y) * self.code_.shape[1], "This batch", "use partial_fit")
            scores = np.empty((len(y), self.code_.shape[1]))
            self._learn(rows, self.code_[places], record=scores)
            self.n_mistakes_ += int(np.count_nonzero(self._decode(scores) != places))
        return self

    def _make_code(self, n_classes: int) -> np.ndarray:
        require_memory(n_classes**2 / 2, f"A code for {n_classes:,} classes", "use fewer")
        if not isinstance(self.code, str):
            code = np.asarray(self.code)
            is_binary = np.isin(code, (-1, 1)).all() or np.isin(code, (0, 1)).all()
            if code.ndim != 2 or len(code) != n_classes or not code.size or not is_binary:
                raise ValueError(
                    f"code must have a row of ±1 or of 0/1 for each of {n_classes} classes."
                )
            return np.where(code > 0, 1, -1).astype(np.int8)
        is_random = check_choice("code", self.code, ["random", "hadamard"]) == "random"
        fewest = (n_classes - 1).bit_length()
        usual = int(np.ceil(10 * np.log2(n_classes))) if is_random else 2**fewest - 1
        n_bits = usual if self.n_bits is None else check_count("n_bits", self.n_bits)
        if n_bits < fewest:
            raise ValueError(
                f"n_bits={n_bits} is too short to give each of {n_classes} classes its own word: "
                f"that takes {fewest}."
            )
        require_memory(20.0 * n_classes * n_bits, f"A code of {n_bits:,} bits", "lower n_bits")
        if is_random:
            return random_code(n_classes, n_bits, check_random_state(self.random_state))
        return hadamard_code(n_classes, n_bits)

    @property
    def r_(self) -> int | None:
        if self.r is None and isinstance(self.norm, str) and self.norm == "r-max":
            return max((self.code_distance_ - 1) // 2, 1)
        return self.r

    def _rank(self) -> int | None:
        return self.r_

    def _decode(self, scores: np.ndarray) -> np.ndarray:
        size, words = max(_DECODED_CELLS // len(self.code_), 1), self.code_.T.astype(scores.dtype)
        decoded = [(scores[i : i + size] @ words).argmax(1) for i in range(0, len(scores), size)]
        return np.concatenate(decoded)

    @documented("array of shape (rounds, classes), or (rounds,) for two classes")
    def decision_function(self, X: Any) -> np.ndarray:
        """Each word's product with the bits' scores or, for two classes, the second's lead."""
        matches = self._scores(X) @ self.code_.T
        return matches[:, 1] - matches[:, 0] if len(self.code_) == 2 else matches

    @documented("array of shape (rounds,)")
    def predict(self, X: Any) -> np.ndarray:
        """The class whose word best matches the bits' scores."""
        places = self._decode(self._scores(X))
        return self.classes_[places]

    @property
    def metrics_(self) -> dict[str, float]:
        """Tallies of predictions made before each round was learned.

        `row_error` is the share of wrong classes, and `label_error` that of wrong bits.
        """
        metrics = self._metrics()
        return metrics | {"row_error": self.n_mistakes_ / metrics["n_rounds"]}
