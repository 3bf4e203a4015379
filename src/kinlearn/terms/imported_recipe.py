"""The recipe of a table of coefficients, whose data may have levels that the table does not name."""

from dataclasses import dataclass

import numpy as np

from kinlearn._base.notices import Notice
from kinlearn.tables.tallies import count
from kinlearn.tables.variables import Variable
from kinlearn.terms.formula_recipe import FormulaRecipe
from kinlearn.terms.rare import RareValues


@dataclass
class ImportedRecipe(FormulaRecipe):
    """Like an unseen level, a `rare` one adds nothing. It is no surprise in new rows."""

    rare: dict[str, RareValues]

    _rare_level = FormulaRecipe._new_level

    def rare_values(self) -> dict[str, RareValues]:
        return self.rare

    def apply(self, variables: list[Variable], n_rows: int) -> tuple[np.ndarray, list[Notice]]:
        features, notices = super().apply(variables, n_rows)
        if not self.rare:
            return features, notices
        surprises = self.surprises_in(list(map(count, variables)))
        return features, [each for each in notices if each.topic[-1] not in self.rare] + [
            each for each in surprises if each.topic[-1] in self.rare
        ]
