"""Everything that a prediction needs, as plain lists: what each export is written from."""

from typing import Any, NamedTuple

from kinlearn.terms.transforms import Step

LARGEST = 1e100  # a row with a larger number is refused


class CardInput(NamedTuple):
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


class CardFactor(NamedTuple):
    """Whether an input has this `level`, or else its value after the `steps`. A gap makes it 0.

    The step "gap" makes it 1 for a gap and 0 otherwise. A step's first constant may be another factor,
    whose input is then required.
    """

    input: int
    level: int | None
    steps: tuple[Step, ...]


class Group(NamedTuple):
    """Each of the `levels` has a code of each of the `inputs`, and (equations, columns) `deviations`.

    Any `variances` are each level's and then a new one's. A row's mean is taken over their sum.
    `zero_variance` is a new level's, in the log odds of an extra zero.
    If it `is_automatic`, a level that it lacks may be a rare one, and is not called unseen.
    """

    inputs: list[int]
    levels: list[tuple[int, ...]]
    columns: list[int]
    deviations: list[Any]
    variances: list[float]
    zero_variance: float
    is_automatic: bool


class CardStates(NamedTuple):
    """A level of the `group` adds its value to an equation, carried by a `process` to the row's `period`.

    With no group, all rows have the one level. A level with no state has None as its `last` period. A
    row's mean is taken over the `variance`, times the process's share that is unseen.
    """

    group: int | None
    equation: int
    period: CardFactor
    process: str
    correlation: float
    variance: float
    last: list[float | None]
    values: list[float]


class CardSplit(NamedTuple):
    """`place` counts through the inputs and then the groups. A child is a split, or a leaf's value.

    With no `threshold`, the codes in `lefts` go left. With one, `lefts` is whether a gap does.
    """

    place: int
    threshold: float | None
    lefts: Any
    left: Any
    right: Any


class Scorecard(NamedTuple):
    """A feature is a product of factors, and `shared` has a row for each equation with the constant last.

    A `kernel` is its name, gamma, degree and coef0, the matrix that standardises the features, and
    its vectors. Coefficients are then those of the similarities to the vectors. For labels, the `link`
    takes `slope` times the scores, plus `shift`. The trees see the inputs of `tree_factors` after
    their steps. A row is refused if the last step of one of the `domains` cannot be taken. Every row's
    mean is also taken over the `shock_variance`. If it `has_zeros`, a second equation has the log odds
    of an extra zero. With `thresholds`, the link of each, less the score, is the probability of that
    label or an earlier one.
    """

    inputs: list[CardInput]
    features: list[list[CardFactor]]
    kernel: Any
    shared: list[list[float]]
    groups: list[Group]
    states: list[CardStates]
    trees: list[tuple[int, Any]]
    tree_factors: list[CardFactor]
    paired: bool
    offsets: list[CardFactor]
    domains: list[CardFactor]
    link: str
    labels: list[Any]
    slope: float
    shift: list[float]
    outputs: list[str]
    keep_case: bool
    has_decimal_comma: bool
    gaps: list[str]
    threshold: float | None  # the event's probability from which it is the label
    shock_variance: float
    has_zeros: bool
    thresholds: list[float]
    flattening: float  # with a score for each label, they are divided by √(1 + this × the variance)
