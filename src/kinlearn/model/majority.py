"""A stream's baseline: always predict what each label has mostly been so far."""

from dataclasses import dataclass, field

import numpy as np


@dataclass
class Majority:
    """`lead` is each label's yeses less its noes. The rest count as the learners' `metrics_` do."""

    lead: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    n_rounds: int = 0
    n_answers: int = 0
    n_hits: int = 0
    n_wrong_rounds: int = 0
    n_wrong: int = 0

    def learn(self, Y: np.ndarray) -> None:
        """Predict each row and then count it. `Y` holds 1, 0, or NaN for no answer."""
        yes, no = Y == 1, Y == 0
        n_yes, n_no = np.count_nonzero(yes, axis=0), np.count_nonzero(no, axis=0)
        self.lead = np.pad(self.lead, (0, Y.shape[1] - len(self.lead)))
        # Most labels are too rare to lead at any point, and need no running count.
        close = np.flatnonzero(self.lead + n_yes > 0)
        steps = yes[:, close].astype(np.int64) - no[:, close]
        says_yes = self.lead[close] + np.cumsum(steps, axis=0) - steps > 0
        self.n_rounds += int(np.count_nonzero((yes | no).any(axis=1)))
        self.n_hits += int(np.count_nonzero(says_yes & (steps > 0)))
        wrong = yes
        wrong[:, close] = np.where(says_yes, steps < 0, steps > 0)
        self.n_answers += int(n_yes.sum() + n_no.sum())
        self.n_wrong += int(np.count_nonzero(wrong))
        self.n_wrong_rounds += int(np.count_nonzero(wrong.any(axis=1)))
        self.lead += n_yes - n_no

    @property
    def metrics(self) -> dict[str, float]:
        return {
            "row_error": self.n_wrong_rounds / max(self.n_rounds, 1),
            "label_error": self.n_wrong / max(self.n_answers, 1),
            "f1": 2 * self.n_hits / max(2 * self.n_hits + self.n_wrong, 1),
        }
