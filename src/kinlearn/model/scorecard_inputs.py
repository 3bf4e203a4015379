"""A scorecard's inputs: how an export reads each column, and finds each level and group."""

from kinlearn.model.fitted_table import FittedTable
from kinlearn.model.scorecard import LARGEST, CardFactor, CardInput, Group
from kinlearn.model.spellings import spelled_codes
from kinlearn.tables.bands import band_ends, cut_at
from kinlearn.tables.column_type import ColumnType
from kinlearn.tables.gap_codes import code_keys, code_values
from kinlearn.tables.matching import JOINT
from kinlearn.tables.text import BLANKS, MISSING, MISSING_TEXT
from kinlearn.tables.variables import CYCLES
from kinlearn.terms.coefficients import Coefficients
from kinlearn.terms.factors import GAP, Factor, with_operands
from kinlearn.terms.formula_variables import FormulaVariable
from kinlearn.terms.inputs import UNKNOWN, CategoryInput, Key, NumberInput

_OF_NUMBERS = ("value", "band")
_GAP_STEPS = (("gap", 0.0, 0.0),)


class CardInputs:
    """Builds a scorecard's inputs. A category's codes are its levels; a required one's gap comes last."""

    def __init__(self, model: FittedTable) -> None:
        self.model, self.encoding = model, model.encoding
        self.found: list[CardInput] = []
        self.places: dict[Key, int] = {}
        for each in self.encoding.inputs:
            if isinstance(each, NumberInput) or each.part in _OF_NUMBERS:
                self._add(self._key(each.key), each.is_required, {})
            else:
                self._add(each.key, each.is_required, self._codes(each), bool(each.rare))

    def _key(self, key: Key) -> Key:
        """A number whose values or bands are levels is read as a number."""
        column, part = key
        if part not in _OF_NUMBERS:
            return key
        return column, "days" if self.encoding.kinds[column] == "date" else "number"

    def _add(
        self, key: Key, is_required: bool, codes: dict[str, int], has_rare: bool = False
    ) -> int:
        if key not in self.places:
            (column, part), missing = key, list[float | str]()
            low, high, _ = self.model.ranges.get(column, (0, 0, 0))
            is_level = part == "days" and not self.encoding.has_trends
            ends = 2 * low - high, 2 * high - low
            ends = ends if low < high and not is_level else (-LARGEST, LARGEST)
            own = self.model.schema.columns.get(column, ColumnType("unused"))
            if own.missing and part not in ("category", "id"):
                missing = [*code_values(own), *code_keys(own.missing)]
            self.places[key] = len(self.found)
            self.found.append(
                CardInput(*key, is_required, own.zone, *ends, codes, has_rare, missing)
            )
        return self.places[key]

    def factor(self, factor: Factor) -> CardFactor:
        return self._number(factor) if factor.steps else self._start(factor)

    def _number(self, factor: Factor) -> CardFactor:
        """The factor as steps alone, so that a level's indicator can take part in arithmetic."""
        place, level, steps = self._start(factor)
        steps = steps if level is None else (("equals", float(level), 0.0),)
        return CardFactor(place, None, (*steps, *with_operands(factor.steps, self._number)))

    def _start(self, factor: Factor) -> CardFactor:
        """What the factor is before its own steps."""
        own, place = self.encoding.by_key[factor.key], self.places[self._key(factor.key)]
        if isinstance(own, CategoryInput):
            if own.part == "band":
                if factor.level == UNKNOWN or (key := own.keys[factor.level or 0]) == MISSING:
                    return CardFactor(place, None, _GAP_STEPS)  # no other value is in no band
                ends = map(cut_at, band_ends(key))
                low, high = (min(max(end, -10 * LARGEST), 10 * LARGEST) for end in ends)
                return CardFactor(place, None, (("within", low, high),))
            if own.part != "value":
                return CardFactor(place, factor.level, ())
            return CardFactor(place, None, (("equals", float(own.labels[factor.level or 0]), 0.0),))
        if factor.level == GAP:
            return CardFactor(place, None, _GAP_STEPS)
        since = (("since", own.origin, 0.0),) * bool(own.origin)
        return CardFactor(place, None, (*since, *own.holding_steps))

    def offset(self, variable: FormulaVariable) -> CardFactor:
        place = self._add((variable.column, "number"), True, {})
        return CardFactor(place, None, with_operands(variable.steps, self.offset))

    def groups(self, coefficients: Coefficients) -> list[Group]:
        groupings, variances = self.model.named_groupings, self.model.predictor.level_variances
        names: dict[str, dict[str, str]] = {}
        for each in groupings:
            for key, name in zip(each.keys, each.names, strict=True):
                parts = name.split(":", len(each.columns) - 1)
                for column, own, shown in zip(each.columns, key.split(JOINT), parts, strict=True):
                    names.setdefault(column, {})[own] = shown
        codes = {column: {key: k for k, key in enumerate(own)} for column, own in names.items()}
        for column, levels in codes.items():
            gap = levels.get(MISSING, UNKNOWN)
            spelled = self._spelled(column, levels, list(names[column].values()), BLANKS, gap)
            self._add((column, "id"), False, spelled)
        return [
            Group(
                [self.places[column, "id"] for column in each.columns],
                [
                    tuple(codes[c][k] for c, k in zip(each.columns, key.split(JOINT), strict=True))
                    for key in each.keys
                ],
                coefficients.columns[g].tolist(),
                coefficients.deviations[g].tolist(),
                variances[g].tolist() if variances else [],
                0.0,
                each.is_automatic,
            )
            for g, each in enumerate(groupings, self.model.first_named)
        ]

    def _codes(self, own: CategoryInput) -> dict[str, int]:
        levels = dict(zip(own.keys, own.levels, strict=True))
        gap = len(own.labels) if own.is_required else levels.get(MISSING, UNKNOWN)
        if own.part in CYCLES:
            cycle = enumerate(CYCLES[own.part])
            return {str(k): levels.get(key, UNKNOWN) for k, key in cycle} | {MISSING: gap}
        gaps = BLANKS if own.is_literal else MISSING_TEXT
        return self._spelled(own.column, levels, own.labels, gaps, gap)

    def _spelled(
        self, column: str, levels: dict[str, int], names: list[str], gaps: list[str], gap: int
    ) -> dict[str, int]:
        model = self.model
        codes = model.schema.columns.get(column, ColumnType("unused")).missing
        texts = [*names, *model.spellings.get(column, ()), *codes]
        return spelled_codes(levels, [*gaps, *code_keys(codes)], gap, texts, model.keep_case)
