"""Writing a model as a `Scorecard`."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kinlearn._base.memory import require_memory
from kinlearn.families.labels import flattening
from kinlearn.families.ordinal import Ordinal
from kinlearn.mixed.states import States
from kinlearn.model.fitted_table import FittedTable
from kinlearn.model.scorecard import LARGEST, CardFactor, CardSplit, CardStates, Group, Scorecard
from kinlearn.model.scorecard_inputs import CardInputs
from kinlearn.tables.bands import band_ends, cut_at
from kinlearn.tables.text import MISSING, MISSING_VALUES
from kinlearn.terms.coefficients import Coefficients
from kinlearn.terms.encoding import Encoding
from kinlearn.terms.factors import GAP, Factor, stepped
from kinlearn.terms.inputs import UNKNOWN, CategoryInput, NumberInput
from kinlearn.terms.periods import Periods
from kinlearn.terms.reported import per_unit, unknown_effect
from kinlearn.terms.terms import ALL_ROWS
from kinlearn.terms.transforms import TRANSFORMS
from kinlearn.trees.forest import Forest, TreeColumns, block_codes

_GAP = np.array([np.nan])


class _Writer:
    """Builds a scorecard, whose features are the encoding's in the user's units, and 0 at a gap.

    After them comes one for each filled gap and each unknown level, with what that adds to a score.
    """

    def __init__(self, model: FittedTable) -> None:
        self.model, self.encoding, self.inputs = model, model.encoding, CardInputs(model)
        self.filled = [each for each in model.encoding.numbers if each.gaps == "filled"]
        self.open = [own for own in model.encoding.indicators.values() if own.unknown.any()]
        self.features = [list(map(self.inputs.factor, each)) for each in model.encoding.features]
        self.features += [[self.inputs.factor(Factor(*each.key, GAP))] for each in self.filled]
        self.features += [
            [self.inputs.factor(Factor(*own.category.key, UNKNOWN))] for own in self.open
        ]
        self.offsets = list(map(self.inputs.offset, model.offsets))
        self.shared: list[list[float]] = []
        self.groups: list[Group] = []
        self.states: list[CardStates] = []
        self.trees: list[tuple[int, Any]] = []
        self.tree_factors: list[CardFactor] = []
        self.domains: list[CardFactor] = []
        self.kernel: Any = None
        self.is_paired = False

    def _on_card(self, coef: np.ndarray) -> np.ndarray:
        """The scorecard's coefficients, from coefficients on the design."""
        values = per_unit(self.encoding, coef)
        gaps = np.zeros((*coef.shape[:-1], len(self.filled)))
        places = {each.key: place for place, each in enumerate(self.filled)}
        for k, (factor, *_) in enumerate(self.encoding.features):
            if factor.key in places and factor.level is None:
                own = self.filled[place := places[factor.key]]
                gaps[..., place] += values[..., k] * stepped(own.read(_GAP), factor.steps)[0]
        unknown = (unknown_effect(own, values)[..., None] for own in self.open)
        return np.concatenate([values[..., :-1], gaps, *unknown, values[..., -1:]], axis=-1)

    def _set(self, coefficients: Coefficients, is_paired: bool) -> None:
        size = sum(each.size for each in coefficients.deviations)
        require_memory(8.0 * size, f"Exporting {size:,} coefficients", "use kinlearn predict")
        self.shared, self.groups = coefficients.shared.tolist(), self.inputs.groups(coefficients)
        self.is_paired = is_paired

    def add_linear(self, coefficients: Coefficients, is_paired: bool) -> None:
        self._set(coefficients.mapped(self._on_card), is_paired)

    def add_zeros(self, coefficients: Coefficients, variances: list[float]) -> None:
        self.add_linear(self.model.predictor.coefficients.stacked(coefficients), False)
        pairs = zip(self.groups, variances[self.model.first_named :], strict=True)
        self.groups = [group._replace(zero_variance=variance) for group, variance in pairs]

    def add_kernel(self, planes: Any) -> None:
        kernel, vectors, coefficients, is_paired = planes.expansion(len(self.model.tasks))
        name, gamma, degree, coef0 = ("linear", 1.0, 1, 0.0) if kernel[0] == "linear" else kernel
        scaling = self._on_card(np.eye(self.encoding.width, self.encoding.width + 1)).tolist()
        self.kernel = name, float(gamma), int(degree), float(coef0), scaling, vectors.tolist()
        self._set(coefficients if self.model.task else coefficients.pooled(), is_paired)

    def add_states(self, equation: int, states: States) -> None:
        (time,), term = self.encoding.features[states.term.column], states.term
        own = CardStates(
            None if term.grouping == ALL_ROWS else term.grouping,
            equation,
            self.inputs.factor(time.then(*states.periods.steps)),
            term.kind,
            states.correlation,
            states.variance * self.model.predictor.is_marginal,
            [None if math.isnan(each) else each for each in states.last.tolist()],
            states.values.tolist(),
        )
        self.states.append(own)

    def add_paths(
        self, column: int, periods: Periods, last: int, shared: np.ndarray, own: list[np.ndarray]
    ) -> None:
        """Scores for the periods after the `last`: the `shared` ones, and each grouping's levels' `own`.

        Each period is a feature. A row of any other period is outside the card's domain.
        """
        size = sum(each.size for each in own)
        require_memory(8.0 * size, f"Exporting {size:,} forecasts", "use kinlearn forecast")
        period = self.encoding.features[column][0].then(*periods.steps)
        start, count = len(self.features), len(shared)
        for step in range(1, count + 1):
            self.features.append(
                [self.inputs.factor(period.then(("equals", float(last + step), 0.0)))]
            )
        self.shared[0][-1:-1] = shared.tolist()
        for g, (group, values) in enumerate(zip(self.groups, own, strict=False)):
            pairs = zip(group.deviations, values.tolist(), strict=True)
            self.groups[g] = group._replace(
                columns=[*group.columns, *range(start, start + count)],
                deviations=[[before + more] for (before,), more in pairs],
            )
        ends = ("periods", last + 0.5, 1.0), ("periods", last + count + 0.5, -1.0)
        self.domains += [self.inputs.factor(period.then(end, ("sqrt", 0.0, 0.0))) for end in ends]
        time = self.encoding.features[column][0]
        for span in periods.other_edges(last + 1 + np.arange(count)):
            steps = ("periods", 0.0, 1.0), ("within", *span), ("periods", 0.5, -1.0)
            self.domains.append(self.inputs.factor(time.then(*steps, ("sqrt", 0.0, 0.0))))

    def add_trees(self, columns: TreeColumns, forests: list[Forest]) -> None:
        splits = _Splits(self.encoding, self.inputs, columns)
        self.tree_factors = splits.factors()
        for forest in forests:
            equations = enumerate(forest.equations.tolist())
            self.trees += [(equation, splits.nested(forest, tree)) for tree, equation in equations]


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


def _band_split(own: CategoryInput, is_left: np.ndarray) -> tuple[float, bool]:
    """The last number of the bands that go left, and whether a gap does. The bands are in order."""
    rights = (
        key for key, left in zip(own.keys, is_left, strict=False) if key != MISSING and not left
    )
    edge = max(next((cut_at(band_ends(key)[0]) for key in rights), 10 * LARGEST), -10 * LARGEST)
    is_gap_left = is_left[own.keys.index(MISSING) if MISSING in own.keys else UNKNOWN]
    return min(math.nextafter(edge, -math.inf), edge - 1e-300), bool(is_gap_left)


class _Splits:
    """Turns the trees' splits on standardised features into splits on the card's inputs."""

    def __init__(self, encoding: Encoding, inputs: CardInputs, columns: TreeColumns) -> None:
        self.encoding, self.inputs, self.columns = encoding, inputs, columns
        self.features = columns.features
        self.values: dict[int, np.ndarray] = {}
        self.thresholds: dict[tuple[int, float], tuple[float, bool]] = {}

    def factors(self) -> list[CardFactor]:
        """The trees' factor for each date. Clipping is left out, since it sends no row the other way."""
        lines = (self.encoding.features[k][0] for k in self.features)
        found = [
            self.inputs.factor(each) for each in lines if each.part == "days" and each.level is None
        ]
        return [
            each._replace(steps=tuple(s for s in each.steps if s[0] != "clip")) for each in found
        ]

    def _by_code(self, column: int) -> np.ndarray:
        """A category's value in this column at each level, and last at an unknown one."""
        if column not in self.values:
            feature = self.features[column]
            own = self.encoding.indicators[self.encoding.features[feature][0].key]
            X = 1.0 * (np.append(own.by_level, -1)[:, None] == own.fitted)
            X[own.category.n_fitted :] = own.unknown
            X -= self.encoding.centre[own.fitted]
            if column < len(self.columns.plain):
                self.values[column] = X[:, own.fitted.tolist().index(feature)]
            else:
                self.values[column] = block_codes(X)
        return self.values[column]

    def _threshold(self, own: NumberInput, feature: int, threshold: float) -> tuple[float, bool]:
        """A split's threshold in the input's units, and whether a gap goes left."""
        if (key := (feature, threshold)) not in self.thresholds:
            centre, scale = (
                float(self.encoding.centre[feature]),
                float(self.encoding.scale[feature]),
            )
            found = _last_on_the_left(
                lambda x: (x - centre) / scale, threshold, threshold * scale + centre
            )
            self.thresholds[key] = found, bool(own.read(_GAP)[0] <= found)
        return self.thresholds[key]

    def _test(self, forest: Forest, split: int) -> tuple[int, float | None, Any]:
        column, threshold = int(forest.columns[split]), float(forest.thresholds[split])
        levels = forest.levels[forest.level_starts[split] : forest.level_starts[split + 1]]
        if column >= len(self.features):
            grouping = self.columns.groupings[column - len(self.features)]
            place = len(self.inputs.found) + grouping - self.inputs.model.first_named
            return place, None, levels.tolist()
        (factor,) = self.encoding.features[self.features[column]]
        own, place = self.encoding.by_key[factor.key], self.inputs.factor(factor).input
        if not isinstance(own, NumberInput):
            values = self._by_code(column)
            is_left = np.isin(values, levels) if self.columns.sizes[column] else values <= threshold
            if own.part == "band":
                return place, *_band_split(own, is_left)
            return place, None, np.append(np.arange(len(values) - 1), UNKNOWN)[is_left].tolist()
        if factor.level == GAP:  # every number goes left, and a gap right
            return place, LARGEST, False
        return place, *self._threshold(own, self.features[column], threshold)

    def nested(self, forest: Forest, tree: int) -> Any:
        first, nodes = forest.nodes(tree)

        def node(low: int, high: int) -> Any:
            if high - low == 1:
                return float(forest.leaves[tree, low])
            middle = nodes[low, high]
            test = self._test(forest, first + middle - 1)
            return CardSplit(*test, node(low, middle), node(middle, high))

        return node(0, len(nodes) + 1)


def _domains(features: list[list[CardFactor]], offsets: list[CardFactor]) -> list[CardFactor]:
    """The factors cut off at each step that some numbers cannot take, such as a log or a division.

    An exposure's log also takes 0.
    """
    factors = [factor for feature in features for factor in feature]
    for each in offsets:
        is_exposure = bool(each.steps) and each.steps[-1][0] == "log"
        root = each._replace(steps=(*each.steps[:-1], ("sqrt", 0.0, 0.0)))
        factors.append(root if is_exposure else each)
    return list(dict.fromkeys(found for factor in factors for found in _cut_off(factor)))


def _cut_off(factor: CardFactor) -> Iterator[CardFactor]:
    for k, (name, operand, _) in enumerate(factor.steps):
        if isinstance(operand, CardFactor):
            yield from _cut_off(operand)
        if TRANSFORMS[name].has_domain:
            yield factor._replace(steps=factor.steps[: k + 1])


def scorecard(model: FittedTable, prediction: str = "prediction") -> Scorecard:
    """The model as a `Scorecard`. `prediction` is the name of the first output."""
    card, predictor, classes = _Writer(model), model.predictor, model.classes or []
    for part in predictor.parts:
        part.write(card)
    calibration = predictor.calibration
    return Scorecard(
        card.inputs.found,
        card.features,
        card.kernel,
        card.shared,
        card.groups,
        card.states,
        card.trees,
        card.tree_factors,
        card.is_paired,
        card.offsets,
        _domains(card.features, card.offsets) + card.domains,
        predictor.family.link.name,
        model.typed_labels().to_list() if classes else [],
        calibration.slope if calibration else 1.0,
        calibration.shift.tolist() if calibration else [],
        [prediction, *["score"] * bool(classes), *(f"probability_{label}" for label in classes)],
        model.keep_case,
        any(each.convention == "," for each in model.schema.columns.values()),
        MISSING_VALUES,
        model.threshold,
        predictor.shock_variance * predictor.is_marginal,
        predictor.zeros is not None,
        list(predictor.family.thresholds) if isinstance(predictor.family, Ordinal) else [],
        0.0 if predictor.family.has_one_score else flattening(len(classes)),
    )
