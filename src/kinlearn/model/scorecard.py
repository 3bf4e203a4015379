"""Everything that a prediction needs, as plain lists: what each export is written from."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kinlearn._base.memory import require_memory
from kinlearn.model.fitted_table import FittedTable
from kinlearn.model.plain import (
    UNSEEN,
    later_steps,
    level_features,
    plain_coefficients,
    plain_recipe,
)
from kinlearn.tables.column_type import ColumnType
from kinlearn.tables.gap_codes import code_keys, code_values
from kinlearn.tables.matching import JOINT, other_spellings
from kinlearn.tables.text import BLANKS, MISSING, MISSING_TEXT, MISSING_VALUES
from kinlearn.tables.variables import CYCLES
from kinlearn.terms import factors
from kinlearn.terms.coefficients import Coefficients
from kinlearn.terms.curves import Curves
from kinlearn.terms.design import Design
from kinlearn.terms.encodings import NumberEncoding
from kinlearn.terms.formula import Variable
from kinlearn.terms.formula_recipe import FormulaRecipe
from kinlearn.terms.transforms import Step
from kinlearn.trees.forest import Forest

_LARGEST = 1e150


class Input(NamedTuple):
    """A column, or a `part` of a date. A number outside `low` and `high` is unlike training's.

    `codes` has a level's code by each way to write it, with "" for a gap. A date's weekday, month and
    hour are written as positions. A row that lacks an input that `is_required` has no prediction.
    If it `has_rare` values, one that `codes` lacks is no surprise. A number's or a date's
    codes for a gap are in `missing`, both as text and as numbers or days.
    """

    column: str
    part: str
    is_required: bool
    zone: str | None
    low: float
    high: float
    codes: dict[str, int]
    has_rare: bool
    missing: list[float | str]

    @property
    def missing_values(self) -> list[float]:
        return [each for each in self.missing if isinstance(each, float)]


class Factor(NamedTuple):
    """Whether an input has this `level`, or else its value after the `steps`. A gap makes it 0.

    The step "gap" makes it 1 for a gap and 0 otherwise.
    """

    input: int
    level: int | None
    steps: tuple[Step, ...]


class Group(NamedTuple):
    """Each of the `levels` has a code of each of the `inputs`, and (planes, columns) `deviations`."""

    inputs: list[int]
    levels: list[tuple[int, ...]]
    columns: list[int]
    deviations: list[Any]


class Split(NamedTuple):
    """`place` counts through the inputs and then the groups. A child is a split, or a leaf's value.

    With no `threshold`, the codes in `lefts` go left. With one, `lefts` is whether a gap does.
    """

    place: int
    threshold: float | None
    lefts: Any
    left: Any
    right: Any


class Scorecard(NamedTuple):
    """A feature is a product of factors, and `shared` has a row for each plane with the constant last.

    A `kernel` is its name, gamma, degree and coef0, the matrix that standardises the features, and
    its vectors. Coefficients are then those of the similarities to the vectors. For labels, the `link`
    takes `slope` times the scores, plus `shift`. The trees see the inputs of `tree_factors` after
    their steps.
    """

    inputs: list[Input]
    features: list[list[Factor]]
    kernel: Any
    shared: list[list[float]]
    groups: list[Group]
    trees: list[tuple[int, Any]]
    tree_factors: list[Factor]
    paired: bool
    offsets: list[Factor]
    link: str
    labels: list[Any]
    slope: float
    shift: list[float]
    outputs: list[str]
    keep_case: bool
    has_decimal_comma: bool
    gaps: list[str]


class _Inputs:
    def __init__(self, model: FittedTable, recipe: FormulaRecipe) -> None:
        self.model, self.recipe, self.parts = model, recipe, recipe.parts
        self.found: list[Input] = []
        self.places: dict[tuple[str, str], int] = {}
        self.flagged = recipe.encoding.flagged

    def add(
        self, column: str, part: str, is_required: bool, codes: Callable[[], dict[str, int]]
    ) -> int:
        if (column, part) not in self.places:
            low, high, _ = self.model.ranges.get(column, (0, 0, 0))
            is_level = part == "days" and self.model.mixed and self.model.mixed.curves
            ends = (
                (2 * low - high, 2 * high - low)
                if low < high and not is_level
                else (-_LARGEST, _LARGEST)
            )
            own, found = self.model.schema.columns.get(column, ColumnType("unused")), codes()
            missing: list[float | str] = []
            if part in ("category", "id"):
                keys = code_keys(own.missing)
                found = {k: v for k, v in found.items() if k.lower() not in keys} | dict.fromkeys(
                    _cases([*keys, *own.missing]), found[MISSING]
                )
            elif own.missing:
                missing = [*code_values(own), *code_keys(own.missing)]
            self.places[column, part] = len(self.found)
            has_rare = column in self.model.recipe.rare_values()
            self.found.append(
                Input(column, part, is_required, own.zone, *ends, found, has_rare, missing)
            )
        return self.places[column, part]

    def spelled(
        self, levels: dict[str, int], names: list[str], gaps: list[str], gap: int
    ) -> dict[str, int]:
        """A level's own key comes before another spelling of some other level."""
        others = {text: code for key, code in levels.items() for text in other_spellings(key)}
        named = dict(zip(names, levels.values(), strict=True))
        return others | named | dict.fromkeys(_cases(gaps), gap) | levels

    def keys(self, name: str) -> list[str]:
        """A key for each of a category's codes. The last is the gap's."""
        keys, names = self.recipe.spellings[name]
        return [*dict(zip(names, keys, strict=True)).values(), MISSING]

    def _codes(self, name: str) -> dict[str, int]:
        (keys, names), part = self.recipe.spellings[name], self.parts[name][1]
        places = {level: code for code, level in enumerate(dict.fromkeys(names))}
        levels = {key: places[level] for key, level in zip(keys, names, strict=True)}
        if part != "category":
            return {str(k): levels.get(key, -1) for k, key in enumerate(CYCLES[part])} | {
                "": len(places)
            }
        names = [n if n.lower() == key.lower() else key for key, n in zip(keys, names, strict=True)]
        return self.spelled(levels, names, MISSING_TEXT, len(places))

    def factor(self, factor: factors.Factor) -> Factor:
        name, level = factor.variable.column, factor.level
        has_levels = name in self.recipe.spellings
        codes = (lambda: self._codes(name)) if has_levels else dict
        place = self.add(*self.parts[name], name not in self.flagged, codes)
        if level == factors.GAP:
            gap = self.found[place].codes.get("")
            return Factor(place, gap, () if has_levels else (("gap", 0.0, 0.0),))
        return Factor(place, level, (*_functions(factor.variable), *factor.steps))

    def offset(self, variable: Variable) -> Factor:
        return Factor(self.add(variable.column, "number", True, dict), None, _functions(variable))

    def groups(self, coefficients: Coefficients) -> list[Group]:
        groupings = [each for each in self.model.all_groupings if each.columns]
        names: dict[str, dict[str, str]] = {}
        for each in groupings:
            for key, name in zip(each.keys, each.names, strict=True):
                parts = name.split(":", len(each.columns) - 1)
                for column, own, shown in zip(each.columns, key.split(JOINT), parts, strict=True):
                    names.setdefault(column, {})[own] = (
                        shown if shown.lower() == own.lower() else own
                    )
        codes = {column: {key: k for k, key in enumerate(own)} for column, own in names.items()}
        for column, levels in codes.items():
            spelled = self.spelled(levels, list(names[column].values()), BLANKS, -1)
            self.add(column, "id", False, spelled.copy)
        return [
            Group(
                [self.places[column, "id"] for column in each.columns],
                [
                    tuple(codes[c][k] for c, k in zip(each.columns, key.split(JOINT), strict=True))
                    for key in each.keys
                ],
                coefficients.columns[g].tolist(),
                coefficients.deviations[g].tolist(),
            )
            for g, each in enumerate(groupings)
        ]


def _cases(texts: list[str]) -> list[str]:
    return [case for text in texts for case in (text, text.upper(), text.title())]


def _functions(variable: Variable) -> tuple[Step, ...]:
    return tuple((name, 0.0, 0.0) for name in variable.functions if name != "C")


def _last_on_the_left(
    standardised: Callable[[float], float], threshold: float, guess: float
) -> float:
    """The largest number that, once standardised, is at most `threshold`. No row then changes sides."""
    step = max(math.ulp(guess), 1e-300)
    while not standardised(guess - step) <= threshold < standardised(guess + step):
        step *= 16
    low, high = guess - step, guess + step
    while low < (middle := (low + high) / 2) < high:
        low, high = (middle, high) if standardised(middle) <= threshold else (low, middle)
    return low


class _Trees:
    """Turns splits on standardised features into splits on the inputs."""

    def __init__(self, model: FittedTable, inputs: _Inputs) -> None:
        assert model.mixed and model.mixed.trees
        self.recipe, self.inputs, self.columns = model.recipe, inputs, model.mixed.trees.columns
        spans = zip(self.recipe.encodings, self.recipe.spans(), strict=True)
        self.owners = [
            (each, j - span.start) for each, span in spans for j in range(span.start, span.stop)
        ]
        self.features = [*self.columns.plain.tolist(), *(start for start, _ in self.columns.blocks)]
        self.values: dict[int, np.ndarray] = {}
        self.thresholds: dict[tuple[int, float], float] = {}

    def factors(self, curves: Curves | None) -> list[Factor]:
        dates = ((self.owners[j][0], j) for j, *_ in (curves.later if curves else ()))
        return [
            Factor(
                self.inputs.places[e.column, e.part], None, later_steps(self.recipe, curves, e, j)
            )
            for e, j in dates
            if isinstance(e, NumberEncoding)
        ]

    def _by_code(self, column: int) -> np.ndarray:
        """A category's value in this column at each code, and last at an unseen level."""
        if column not in self.values:
            encoding = self.owners[self.features[column]][0]
            name = next(
                n for n, p in self.inputs.parts.items() if p == (encoding.column, encoding.part)
            )
            keys = [*self.inputs.keys(name), UNSEEN]
            X = level_features(self.recipe, encoding.column, encoding.part, keys)
            none = (np.zeros(len(X)),) * (max(self.columns.groupings, default=0) + 1)
            self.values[column] = self.columns.of(Design(X, X[:, 0], X[:, 0], none))[:, column]
        return self.values[column]

    def test(self, forest: Forest, split: int) -> tuple[int, float | None, Any]:
        column, threshold = int(forest.columns[split]), float(forest.thresholds[split])
        levels = forest.levels[forest.level_starts[split] : forest.level_starts[split + 1]]
        if column >= len(self.features):
            grouping = self.columns.groupings[column - len(self.features)]
            return len(self.inputs.found) + grouping, None, levels.tolist()
        encoding, is_flag = self.owners[j := self.features[column]]
        place = self.inputs.places[encoding.column, encoding.part]
        if not isinstance(encoding, NumberEncoding):
            values = self._by_code(column)
            is_left = np.isin(values, levels) if self.columns.sizes[column] else values <= threshold
            return place, None, np.append(np.arange(len(values) - 1), -1)[is_left].tolist()
        if is_flag:  # every number goes left, and a gap right
            return place, _LARGEST, False
        origin, centre, scale = (
            encoding.origin,
            float(self.recipe.centre[j]),
            float(self.recipe.scale[j]),
        )
        if (key := (column, threshold)) not in self.thresholds:
            guess = threshold * scale + centre + origin
            self.thresholds[key] = _last_on_the_left(
                lambda x: (x - origin - centre) / scale, threshold, guess
            )
        return place, self.thresholds[key], encoding.fill <= self.thresholds[key]

    def nested(self, forest: Forest, tree: int) -> Any:
        first, nodes = forest.nodes(tree)

        def node(low: int, high: int) -> Any:
            if high - low == 1:
                return float(forest.leaves[tree, low])
            middle = nodes[low, high]
            return Split(
                *self.test(forest, first + middle - 1), node(low, middle), node(middle, high)
            )

        return node(0, len(nodes) + 1)


def _kernel(model: FittedTable, matrix: np.ndarray) -> tuple[Any, Coefficients, bool]:
    scorer: Any = model.predictor.scorer
    (name, gamma, degree, coef0), vectors, coefficients, paired = scorer.expansion(len(model.tasks))
    gamma, degree, coef0 = (1.0, 1, 0.0) if name == "linear" else (gamma, degree, coef0)
    kernel = name, float(gamma), int(degree), float(coef0), matrix.T.tolist(), vectors.tolist()
    return kernel, coefficients if model.task else coefficients.pooled(), paired


def scorecard(model: FittedTable) -> Scorecard:
    predictor, (recipe, matrix) = model.predictor, plain_recipe(model)
    if predictor.is_kernel:
        kernel, coefficients, paired = _kernel(model, matrix)
    else:
        kernel, coefficients = None, plain_coefficients(model, matrix)
        paired = predictor.is_linear and predictor.planes.paired
    size = sum(each.size for each in coefficients.deviations)
    require_memory(8.0 * size, f"Exporting {size:,} coefficients", "use kinlearn predict")
    inputs = _Inputs(model, recipe)
    features = [list(map(inputs.factor, each)) for each in recipe.encoding.features]
    offsets, groups = list(map(inputs.offset, model.offsets)), inputs.groups(coefficients)
    trees, tree_factors = [], []
    if model.mixed and model.mixed.trees:
        converter = _Trees(model, inputs)
        tree_factors = converter.factors(model.mixed.curves)
        for forest in model.mixed.trees.forests:
            trees += [
                (k, converter.nested(forest, t)) for t, k in enumerate(forest.planes.tolist())
            ]
    calibration, classes = predictor.calibration, model.classes or []
    return Scorecard(
        inputs.found,
        features,
        kernel,
        coefficients.shared.tolist(),
        groups,
        trees,
        tree_factors,
        paired,
        offsets,
        predictor.family.link.name,
        model.typed_labels().to_list() if classes else [],
        calibration.slope if calibration else 1.0,
        calibration.shift.tolist() if calibration else [],
        ["prediction", *["score"] * bool(classes), *(f"probability_{label}" for label in classes)],
        model.keep_case,
        any(each.convention == "," for each in model.schema.columns.values()),
        MISSING_VALUES,
    )
