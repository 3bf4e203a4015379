"""A scorecard as an ONNX model, in double precision."""

from functools import partial, reduce
from typing import Any

import numpy as np

from kinlearn._base.expressions import Expression, Primitives
from kinlearn.exports.calendar import DAYS, POSITIONS
from kinlearn.families.links.link import Link
from kinlearn.families.links.logit import Logit
from kinlearn.families.links.probability import ProbabilityLink
from kinlearn.families.links.table import LINKS
from kinlearn.mixed.states import PROCESSES
from kinlearn.model.runtime import without_closing_zeros
from kinlearn.model.scorecard import (
    LARGEST,
    CardFactor,
    CardInput,
    CardSplit,
    CardStates,
    Scorecard,
)
from kinlearn.terms.transforms import TRANSFORMS

_OPSETS = {"": 21, "ai.onnx.ml": 5}
_IR_VERSION = 10
_NODE_FIELDS = "featureids modes splits missing_value_tracks_true "
_NODE_FIELDS += "truenodeids trueleafs falsenodeids falseleafs"
_AT_MOST, _MEMBER = 0, 6  # the modes of a tree's node
_OPERATORS = {"subtract": "Sub", "multiply": "Mul", "divide": "Div", "negative": "Neg"}
_OPERATORS |= {"power": "Pow"} | {
    name: name.title()
    for name in ["add", "greater", "equal", "where", "abs", "floor", "exp", "log", "sqrt", "sin"]
}

# A number such as 202401 as 20240101, and one such as 20240131120000 with its time as a fraction.
_COMPACT = Expression(
    "floor(x / 1e6) + (floor(x % 1e6 / 1e4) * 3600 + floor(x % 1e4 / 100) * 60 + x % 100) / 86400"
    " if x > 1e13 else (x if abs(x - 199956.5) > 9956 else 100 * x + 1)"
)
_POSITIVE = Expression("x if x > 0 else 0")
_MONTH, _DAY = Expression("(floor(x % 1e4 / 100) + 9) % 12"), Expression("x % 100")
_YEAR = Expression("floor(x / 1e4) - floor(month / 10)")


class _Graph:
    """An ONNX graph being built, in which each value is known by its name.

    Users' text goes only into attributes, and into the names of inputs and outputs.
    """

    def __init__(self, card: Scorecard) -> None:
        import onnx

        self.onnx, self.card = onnx, card
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: dict[str, Any] = {}
        self.taken = {each.column for each in card.inputs} | set(card.outputs)
        self.primitives: Primitives = {
            **{name: partial(self.op, kind) for name, kind in _OPERATORS.items()},
            "clip": lambda x, low, high: self.op("Min", self.op("Max", x, low), high),
            # Runtimes have the sine of a double, but not all the cosine.
            "cos": lambda x: self.op("Sin", self.op("Add", x, np.pi / 2)),
        }
        self.faults: list[str] = []  # the tests for a row that has no prediction
        # The variances that the marginal mean averages over.
        self.variances: list[Any] = list(filter(None, [card.shock_variance]))
        self.values = list(map(self.read, card.inputs))

    def applied(self, formula: Expression, x: str, **others: str) -> str:
        """The formula's value, made NaN where `x` is, since some runtimes' Min and Max drop a NaN."""
        value = formula.write(self.primitives, x=x, **others)
        return self.op("Where", self.op("IsNaN", x), np.nan, value)

    def name(self) -> str:
        name = f"kinlearn_{len(self.taken)}"
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def op(self, kind: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """An input that is not a name becomes a constant: a double, unless it is an array."""
        names, output = [], output or self.name()
        for each in inputs:
            if not isinstance(each, str):
                array = each if isinstance(each, np.ndarray) else np.array(each, np.float64)
                self.constants.append(self.onnx.numpy_helper.from_array(array, each := self.name()))
            names.append(each)
        domain = "ai.onnx.ml" if kind in ("LabelEncoder", "TreeEnsemble") else ""
        self.nodes.append(
            self.onnx.helper.make_node(kind, names, [output], domain=domain, **attributes)
        )
        return output

    def cast(self, x: str, kind: str = "DOUBLE") -> str:
        return self.op("Cast", x, to=getattr(self.onnx.TensorProto, kind))

    def column(self, each: CardInput, is_text: bool) -> str:
        """The column's input, as (rows, 1). One used both as a number and as text needs two inputs."""
        kind = self.onnx.TensorProto.STRING if is_text else self.onnx.TensorProto.DOUBLE
        is_twice = any(
            i.column == each.column and i.part not in ("category", "id") for i in self.card.inputs
        )
        name = f"{each.column} (text)" if is_text and is_twice else each.column
        self.inputs[name] = self.onnx.helper.make_tensor_value_info(name, kind, ["rows"])
        return self.op("Reshape", name, np.array([-1, 1]))

    def days(self, x: str) -> str:
        """Days since 1970. A number such as 202401 or 20240131 is read as a compact date."""
        x = _COMPACT.write(self.primitives, x=x)
        month = _MONTH.write(self.primitives, x=x)
        parts = {
            "year": _YEAR.write(self.primitives, x=x, month=month),
            "month": month,
            "day": _DAY.write(self.primitives, x=x),
        }
        is_compact = self.op("Greater", x, 19_000_000)
        return self.op("Where", is_compact, DAYS.write(self.primitives, **parts), x)

    def code(self, each: CardInput) -> str:
        """A level's code. ONNX matches text exactly, so other cases and trailing zeros are listed."""
        cases = [] if self.card.keep_case else [str.upper, str.title, str.capitalize]
        known = each.codes.items()
        codes = {
            spelled: code
            for case in cases
            for text, code in known
            if (spelled := case(text)).lower() == text.lower()
        }
        for text, code in known:
            zeros = [".0", ".00"] * text.lstrip("-").isdigit()
            zeros = zeros or ["0"] * (without_closing_zeros(text + "0") == text)
            codes |= {text + ending: code for ending in zeros}
            codes |= {text.title(): code} if text in ("true", "false") else {}
        codes |= each.codes
        table: dict[str, Any] = {"keys_strings": list(codes), "values_int64s": list(codes.values())}
        return self.cast(
            self.op("LabelEncoder", self.column(each, True), default_int64=-1, **table)
        )

    def read(self, each: CardInput) -> str:
        """The input's value: a number, or a level's code."""
        if each.part in ("category", "id"):
            return self.code(each)
        x = self.column(each, False)
        self.faults.append(self.op("Greater", self.op("Abs", x), LARGEST))
        x = self.op("Where", self.faults[-1], np.nan, x)
        x = x if each.part == "number" else self.days(x)
        for code in each.missing_values:
            x = self.op("Where", self.op("Equal", x, code), np.nan, x)
        if not each.codes:
            return x
        table, place = np.array([*each.codes.values()], float), x  # a gap's code is last
        for step in POSITIONS[each.part]:
            place = step.write(self.primitives, x=place)
        place = self.op("Where", self.op("Less", self.op("Abs", x), 1e9), place, len(table) - 1)
        return self.op("Gather", table, self.cast(place, "INT64"))

    def stepped(self, factor: CardFactor) -> str:
        x = self.values[factor.input]
        for name, a, b in factor.steps:
            a = self.stepped(a) if isinstance(a, CardFactor) else float(a)
            x = TRANSFORMS[name].formula.write(self.primitives, x=x, a=a, b=float(b))
        return x

    def factor(self, factor: CardFactor) -> str:
        x = self.values[factor.input]
        if factor.level is not None:
            return self.cast(self.op("Equal", x, factor.level))
        is_gap = bool(factor.steps) and factor.steps[0][0] == "gap"
        return self.op("Where", self.op("IsNaN", x), int(is_gap), self.stepped(factor))

    def features(self) -> str:
        """The matrix of features, with a column of ones last."""
        if not self.values:
            raise ValueError(
                "This model uses no column, so ONNX could not tell how many rows there are."
            )
        ones = self.op("Expand", 1, self.op("Shape", self.values[0]))
        products = (
            reduce(lambda a, b: self.op("Mul", a, b), map(self.factor, f))
            for f in self.card.features
        )
        x = self.op("Concat", *products, ones, axis=1)
        if not self.card.kernel:
            return x
        name, gamma, degree, coef0, scaling, vectors = self.card.kernel
        points, vectors = self.op("MatMul", x, np.array(scaling).T), np.array(vectors)
        products_ = self.op("MatMul", points, gamma * vectors.T)
        if name == "rbf":
            squares = self.op(
                "Add", self.op("ReduceSumSquare", points, np.array([1])), (vectors**2).sum(axis=1)
            )
            similar = self.op(
                "Exp", self.op("Sub", self.op("Mul", products_, 2), self.op("Mul", squares, gamma))
            )
        else:
            similar = self.op("Pow", self.op("Add", products_, coef0), degree)
        return self.op("Concat", similar, ones, axis=1)

    def level(self, inputs: list[int], levels: list[tuple[int, ...]]) -> str:
        """Each row's level, or -1. Nested codes are combined a pair at a time, so that none overflows."""
        found, known = (
            self.op("Expand", np.array(0), self.op("Shape", self.values[0])),
            np.zeros(len(levels), int),
        )
        for place, codes in zip(inputs, np.transpose(levels), strict=True):
            keys, first, known = np.unique(known * 2**31 + codes, True, True)
            known = first[known] if place == inputs[-1] else known
            values = first if place == inputs[-1] else np.arange(len(keys))
            pairs = self.op(
                "Add",
                self.op("Mul", found, np.array(2**31)),
                self.cast(self.values[place], "INT64"),
            )
            table = {"keys_int64s": keys.tolist(), "values_int64s": values.tolist()}
            found = self.op("LabelEncoder", pairs, default_int64=-1, **table)
        return found

    def trees(self) -> str:
        nodes: list[Any] = []
        leaves: list[tuple[int, float]] = []
        members: list[float] = []

        def visit(equation: int, node: Any) -> tuple[int, int]:
            """Add the node, and return its number and if it is a leaf.

            Codes are shifted to be positive.
            """
            if not isinstance(node, CardSplit):
                leaves.append((equation, node))
                return len(leaves) - 1, 1
            nodes.append(None)
            place, is_set = len(nodes) - 1, node.threshold is None
            members.extend([*(code + 2 for code in node.lefts or [-2]), np.nan] if is_set else ())
            test = (_MEMBER, 0.0, 0) if is_set else (_AT_MOST, node.threshold, int(node.lefts))
            nodes[place] = (
                node.place,
                *test,
                *visit(equation, node.left),
                *visit(equation, node.right),
            )
            return place, 0

        stumps = (
            (k, n if isinstance(n, CardSplit) else CardSplit(0, 0.0, False, n, n))
            for k, n in self.card.trees
        )
        roots, tensor = [visit(*tree)[0] for tree in stumps], self.onnx.numpy_helper.from_array
        fields: dict[str, Any] = {
            f"nodes_{k}": list(v)
            for k, v in zip(_NODE_FIELDS.split(), zip(*nodes, strict=True), strict=True)
        }
        fields["nodes_modes"] = tensor(np.array(fields["nodes_modes"], np.uint8))
        fields["nodes_splits"] = tensor(np.array(fields["nodes_splits"], float))
        fields |= {"membership_values": tensor(np.array(members, float))} if members else {}
        is_code = [bool(each.codes) for each in self.card.inputs] + [True] * len(self.card.groups)
        stepped = {factor.input: self.stepped(factor) for factor in self.card.tree_factors}
        columns = [stepped.get(place, value) for place, value in enumerate(self.values)]
        return self.op(
            "TreeEnsemble",
            self.op("Add", self.op("Concat", *columns, axis=1), 2.0 * np.array(is_code)),
            n_targets=len(self.card.shared),
            tree_roots=roots,
            leaf_targetids=[equation for equation, _ in leaves],
            leaf_weights=tensor(np.array([value for _, value in leaves])),
            **fields,
        )

    def carried(self, states: CardStates) -> str:
        """The states' scores, (rows, equations). A new level takes the last entry, which has none."""
        level: Any = np.array([[0]])
        if states.group is not None:
            level = self.cast(self.values[len(self.card.inputs) + states.group], "INT64")
        ends = np.array([*states.last, None], float)
        tables = (
            np.nan_to_num(ends, nan=1.0),
            1.0 * ~np.isnan(ends),
            np.array([*states.values, 0.0]),
        )
        last, has_state, value = (self.op("Gather", each, level) for each in tables)
        (carry, unseen), now = PROCESSES[states.process], self.stepped(states.period)
        carried = TRANSFORMS[carry].formula.write(
            self.primitives, x=now, a=states.correlation, b=last
        )
        carried = self.op("Mul", carried, has_state)
        if states.variance:
            share = unseen.write(self.primitives, x=now, a=carried, b=last)
            self.variances.append(self.op("Mul", share, states.variance))
        place = np.eye(len(self.card.shared))[states.equation]
        return self.op("Mul", self.op("Mul", value, carried), place)

    def scores(self) -> str:
        """The scores, as (rows, equations), with NaN for a row that lacks a required value."""
        card, x = self.card, self.features()
        scores = self.op("MatMul", x, np.array(card.shared).T)
        for group in card.groups:
            self.values.append(self.cast(level := self.level(group.inputs, group.levels)))
            if group.columns:
                table = np.array(
                    [*group.deviations, np.zeros((len(card.shared), len(group.columns)))]
                )
                rows = self.op("Gather", table, self.op("Reshape", level, np.array([-1])))
                own = self.op("Gather", x, np.array(group.columns)[None], axis=1)
                added = self.op("ReduceSum", self.op("Mul", rows, own), np.array([2]), keepdims=0)
                scores = self.op("Add", scores, added)
        scores = reduce(partial(self.op, "Add"), map(self.carried, card.states), scores)
        scores = self.op("Add", scores, self.trees()) if card.trees else scores
        if card.paired:
            signs = np.kron(np.eye(len(card.shared) // 2), [[1.0], [-1.0]])
            scores = self.op("MatMul", self.op("Abs", scores), signs)
        for value, each in zip(self.values, card.inputs, strict=False):
            if each.is_required:
                is_gap = (
                    self.op("Equal", value, each.codes[""])
                    if each.codes
                    else self.op("IsNaN", value)
                )
                self.faults.append(is_gap)
        for factor in card.domains:
            is_finite = self.op("Less", self.op("Abs", self.stepped(factor)), np.inf)
            is_gap = self.op("IsNaN", self.values[factor.input])
            self.faults.append(self.op("Not", self.op("Or", is_finite, is_gap)))
        if not self.faults:
            return scores
        return self.op("Where", reduce(partial(self.op, "Or"), self.faults), np.nan, scores)

    def by_level(self, tables: list[list[float]]) -> list[str]:
        """Each row's entry in each group's table that is not empty. A new level takes the last."""
        levels = zip(tables, self.values[len(self.card.inputs) :], strict=True)
        return [
            self.op("Gather", np.array(t), self.cast(level, "INT64")) for t, level in levels if t
        ]

    def averaged(self, link: Link, scores: str, variances: list[Any]) -> str:
        """The marginal scores, if there are any `variances`."""
        if not variances:
            return scores
        variance = reduce(partial(self.op, "Add"), variances, self.op("Identity", 0.0))
        if self.card.flattening:
            spread = self.op("Add", self.op("Mul", variance, self.card.flattening), 1.0)
            return self.op("Div", scores, self.op("Sqrt", spread))
        return self.applied(link.marginal_formula, scores, v=variance)

    def shares(self, link: ProbabilityLink, scores: str) -> str:
        """Each label's probability."""
        if count := len(self.card.thresholds):
            steps = np.eye(count) - np.eye(count, k=1)
            earlier = self.op("MatMul", self.applied(link.mean_formula, scores), steps)
            last = self.op("Gather", scores, np.array([-1]), axis=1)
            both = self.applied(_POSITIVE, earlier), self.applied(link.complement_formula, last)
            return self.op("Concat", *both, axis=1)
        scores = self.op("Add", self.op("Mul", scores, self.card.slope), self.card.shift)
        if len(self.card.labels) > 2:
            return self.op("Softmax", scores, axis=1)
        both = (
            self.applied(link.complement_formula, scores),
            self.applied(link.mean_formula, scores),
        )
        return self.op("Concat", *both, axis=1)

    def outputs(self) -> list[Any]:
        card, scores, kinds = self.card, self.scores(), self.onnx.TensorProto
        link, n_labels, kept = LINKS[card.link], len(card.labels), None

        def output(name: str, x: str, kind: int = kinds.DOUBLE) -> Any:
            flat = self.op("Reshape", x, np.array([-1]), output=name)
            return self.onnx.helper.make_tensor_value_info(flat, kind, ["rows"])

        if card.has_zeros:
            scores, odds = (self.op("Gather", scores, np.array([k]), axis=1) for k in (0, 1))
            tables = [
                [*[0.0] * len(g.levels), g.zero_variance] * bool(g.zero_variance)
                for g in card.groups
            ]
            odds = self.averaged(LINKS["logit"], odds, self.by_level(tables))
            kept = self.applied(Logit.complement_formula, odds)
        idle = []
        for offset in map(self.stepped, card.offsets):
            idle.append(self.op("Equal", offset, -np.inf))  # the log of an exposure of 0
            scores = self.op("Add", scores, self.op("Where", idle[-1], 0, offset))
        scores = self.op("Sub", card.thresholds, scores) if card.thresholds else scores
        variances = self.variances + self.by_level([group.variances for group in card.groups])
        scores = self.averaged(link, scores, variances)
        if not card.labels:
            mean = self.applied(link.mean_formula, scores)
            mean = self.op("Mul", mean, kept) if kept else mean
            for is_idle in idle:
                zero = self.op("Where", self.op("IsNaN", mean), np.nan, 0)
                mean = self.op("Where", is_idle, zero, mean)
            return [output(card.outputs[0], mean)]
        assert isinstance(link, ProbabilityLink)
        shares = self.shares(link, scores)
        # A row with no prediction gets "" or NaN. So whole numbers and Booleans are given as doubles.
        is_text = any(isinstance(each, str) or abs(each) > 2**53 for each in card.labels)
        labels = np.array([*map(str, card.labels), ""] if is_text else [*card.labels, np.nan])
        is_blank = self.op("IsNaN", self.op("ReduceSum", scores, np.array([1])))
        if card.threshold is None:
            best = self.op("ArgMax", shares, axis=1)
        else:
            event = self.op("Gather", shares, np.array([1]), axis=1)
            best = self.cast(self.op("GreaterOrEqual", event, card.threshold), "INT64")
        best = self.op("Where", is_blank, np.array(n_labels), best)
        label = self.op("Gather", labels.astype(object if is_text else float), best)
        found = [output(card.outputs[0], label, kinds.STRING if is_text else kinds.DOUBLE)]
        columns = (self.op("Gather", shares, np.array([k]), axis=1) for k in range(n_labels))
        return found + [output(*pair) for pair in zip(card.outputs[2:], columns, strict=True)]


def onnx_model(card: Scorecard, notes: list[str]) -> bytes:
    """The serialised model, with a (rows,) input for each column: doubles, days since 1970, or text."""
    try:
        from onnx import helper
    except ImportError:
        raise ValueError(
            "--to onnx needs the package onnx: install kinlearn's extra, export."
        ) from None
    for name in {card.outputs[0], *card.outputs[2:]} & {each.column for each in card.inputs}:
        advice = "name another in --prediction-column" if name == card.outputs[0] else "rename it"
        raise ValueError(f"The output {name!r} would clash with the input of that name: {advice}.")
    outputs = (graph := _Graph(card)).outputs()
    body = helper.make_graph(
        graph.nodes, "kinlearn", list(graph.inputs.values()), outputs, graph.constants
    )
    opsets = [helper.make_opsetid(*each) for each in _OPSETS.items()]
    details = {
        "producer_name": "kinlearn",
        "doc_string": " ".join(notes),
        "ir_version": _IR_VERSION,
    }
    return helper.make_model(body, opset_imports=opsets, **details).SerializeToString()
