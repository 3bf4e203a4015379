"""A stream's two baselines, which see no features: each label's majority, and its last value."""

from dataclasses import dataclass, field

import numpy as np
from numpy import ndarray as Array

from kinlearn._base.compile import compiled
from kinlearn.online import AnswerCounts, choose_labels


@compiled
def _running_leads(signs: Array, lead: Array, before: Array) -> None:
    for t in range(len(signs)):
        labels, out = signs[t], before[t]
        for j in range(len(lead)):
            out[j] = lead[j]
            lead[j] += labels[j]


@compiled
def _running_last(signs: Array, last: Array, before: Array) -> None:
    for t in range(len(signs)):
        labels, out = signs[t], before[t]
        for j in range(len(last)):
            out[j] = last[j]
            last[j] = (labels[j] > 0) | (last[j] & (labels[j] == 0))


@dataclass
class Majority(AnswerCounts):
    """Predicts what each label has mostly been so far. `lead` is its yeses less its noes.

    It chooses labels as the model does, so where every row has one, it gives the commonest.
    """

    lead: Array = field(default_factory=lambda: np.zeros(0, np.int64))

    def learn(self, signs: Array, n_absent: Array, fewest: Array, most: Array) -> None:
        """Predict each row and then count it. A new label was absent from `n_absent` earlier rows."""
        self.lead = np.concatenate([self.lead, -n_absent[len(self.lead) :]])[: signs.shape[1]]
        _running_leads(signs, self.lead, leads := np.empty(signs.shape))
        self.add(choose_labels(leads, fewest, most), signs)


@dataclass
class LastLabels:
    """The last known value of each label. These are one row's labels, so they are never saved."""

    values: Array = field(default_factory=lambda: np.zeros(0, bool))

    def answers(self, signs: Array) -> Array:
        """Predict each row by repeating, and then remember it."""
        self.values = np.pad(self.values, (0, signs.shape[1] - len(self.values)))
        _running_last(signs, self.values, before := np.empty(signs.shape, bool))
        return before
