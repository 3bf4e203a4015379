"""Scores one row at a time, with only Python's standard library. It is safe from several threads.

A row is a dict of typed values: numbers, text, dates (or those as ISO 8601 text), and None or NaN for
a gap. A clock time or a duration is a `time`, a `timedelta` or a number of seconds.
"""

import math
import re
import unicodedata
import warnings
from datetime import date, datetime, timedelta
from datetime import time as time_of_day
from decimal import Decimal
from itertools import pairwise
from operator import add, itemgetter, mul
from typing import Any
from zoneinfo import ZoneInfo

_EPOCH = datetime(1970, 1, 1)
_WHOLE = re.compile(r"-?\d+\.0")
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]*)\.[0-9]+")
_COMPACT = re.compile(r"(\d{4})-?(\d\d)(\d\d)?(\d{6})?(?:\.0)?")


def tidy(text: str, keep_case: bool) -> str:
    """Levels that differ only by spacing, by case, or as 7 does from 7.0, are one."""
    text = " ".join(unicodedata.normalize("NFC", text).replace("\0", " ").split())
    text = text[:-2] if _WHOLE.fullmatch(text) else text
    return text if keep_case else text.lower()


def without_closing_zeros(text: str) -> str:
    return text.rstrip("0").rstrip(".") if _DECIMAL.fullmatch(text) else text


def _level_text(cell: Any) -> str:
    """A typed value, as a table would spell it."""
    if cell is None or (text := str(cell)) == "<NA>" or cell != cell:
        return ""
    if isinstance(cell, Decimal):
        return format(cell, "f")
    if isinstance(cell, timedelta):
        return repr(cell.total_seconds())
    return text.lower() if text in ("True", "False") else text


def _time(cell: Any, zone: str | None) -> datetime:
    if not isinstance(cell, date):
        cell = str(cell).strip()
        if compact := _COMPACT.fullmatch(cell):  # such as 202401, which stands for its first day
            cell = f"{compact[1]}{compact[2]}{compact[3] or '01'}T{compact[4] or '00'}"
        cell = datetime.fromisoformat(cell)
    if not isinstance(cell, datetime):
        return datetime(cell.year, cell.month, cell.day)
    if cell.tzinfo and zone and zone[0] not in "+-":
        cell = cell.astimezone(ZoneInfo(zone))
    elif cell.tzinfo and zone and not cell.utcoffset() and "+00:00" not in zone:
        # Training had local times with their offset. If it had several, this raises.
        cell = cell.astimezone(datetime.strptime(zone, "%z").tzinfo)
    return cell.replace(tzinfo=None)


def _product(factors: Any, values: list[Any], transforms: Any) -> float:
    product = 1.0
    for place, level, steps in factors:
        if (value := values[place]) is None:
            product *= bool(steps) and steps[0][0] == "gap"
            continue
        for name, first, second in steps:
            if type(first) is not float and isinstance(first, (list, tuple)):  # another factor
                first = _product([first], values, transforms)
            value = transforms[name](value, first, second)
        product *= value if level is None else value == level
    return product


def _with_sets(node: Any) -> Any:
    if isinstance(node, float):
        return node
    place, threshold, lefts, left, right = node
    return (
        place,
        threshold,
        lefts if threshold is not None else set(lefts),
        *map(_with_sets, (left, right)),
    )


class Scorer:
    """`card` is a scorecard as plain lists and dicts. `transforms` and `link` are dicts of functions."""

    def __init__(self, card: dict[str, Any], transforms: Any, link: Any) -> None:
        self.transforms, self.mean = transforms, link["mean"]
        self.complement, self.marginal = link.get("complement"), link["marginal"]
        self.without_zeros = link.get("zeros")  # the chance that a row is no extra zero
        self.card, self.n_features = card, len(card["features"])
        self._named: set[str] = set()
        self.columns = [each[0] for each in card["inputs"]]
        # A number within its range needs no more reading. Nothing lies within the others' range,
        # nor within that of a number that has codes for a gap.
        self.ranges = [
            (place, *((low, high) if part == "number" and not missing else (1, 0)))
            for place, (_, part, _, _, low, high, _, _, missing) in enumerate(card["inputs"])
        ]
        self.plain: list[tuple[int, int]] = []
        self.gaps: list[tuple[int, int]] = []
        self.products = []
        self.by_level: dict[int, dict[int, list[Any]]] = {}
        for j, factors in enumerate(card["features"]):
            if indicators := [each for each in factors if each[1] is not None]:
                own = self.by_level.setdefault(indicators[0][0], {}).setdefault(
                    indicators[0][1], []
                )
                own.append((j, [each for each in factors if each is not indicators[0]]))
            elif len(factors) == 1 and [step[0] for step in factors[0][2]] in ([], ["gap"]):
                (self.gaps if factors[0][2] else self.plain).append((j, factors[0][0]))
            else:
                self.products.append((j, factors))
        # For one place, itemgetter gives a bare code and not a tuple, so the keys are made by it too.
        self.keys = [
            (
                itemgetter(*places),
                {itemgetter(*range(len(places)))(key): k for k, key in enumerate(keys)},
            )
            for places, keys, *_ in card["groups"]
        ]
        self.deviations = [(p, g[2], g[3]) for p, g in enumerate(card["groups"], len(self.columns))]
        self.variances = [
            (p, g[4]) for p, g in enumerate(card["groups"], len(self.columns)) if g[4]
        ]
        self.n_given = sum(not is_automatic for *_, is_automatic in card["groups"])
        self.equations: list[Any] = []
        # If every coefficient varies with the first grouping, each level has whole equations, and the
        # last are those of an unseen level.
        if self.deviations and len(self.deviations[0][1]) == len(card["shared"][0]):
            for own in self.deviations.pop(0)[2]:
                self.equations.append(
                    [[*map(add, *pair)] for pair in zip(card["shared"], own, strict=True)]
                )
            self.equations.append(card["shared"])
        self.blank = dict.fromkeys(card["outputs"])
        self.trees = [(equation, _with_sets(root)) for equation, root in card["trees"]]

    def _number(
        self, cell: Any, column: str, part: str, zone: str | None, missing: list[Any]
    ) -> Any:
        """Of a cell that is not a plain number. A date's weekday, month or hour is a position."""
        try:
            if cell is None or str(cell).strip().lower() in self.card["gaps"]:
                return None
            if missing and isinstance(cell, str) and tidy(cell, False) in missing:
                return None
            if part != "number":
                time = _time(cell, zone)
                days = (time - _EPOCH) // time.resolution / 86_400e6
                positions = {"weekday": time.weekday(), "month": time.month - 1, "hour": time.hour}
                return None if days in missing else positions.get(part, days)
            if isinstance(cell, time_of_day):
                cell = datetime.combine(_EPOCH, cell, None) - _EPOCH
            if not (isinstance(cell, str) and self.card["has_decimal_comma"]):
                number = cell.total_seconds() if hasattr(cell, "total_seconds") else float(cell)
                return None if number in missing else number
        except (TypeError, ValueError):
            pass
        wanted = "a number" if part == "number" else "a date, or text such as 2024-01-31"
        if part == "number" and ":" in str(cell):
            wanted += " (for a clock time or a duration, its seconds)"
        raise ValueError(f"{column!r} must be {wanted}, not {cell!r}.")

    def _value(self, value: Any, details: Any) -> tuple[Any, bool]:
        """An input's number or code, and whether that is a gap."""
        column, part, _, zone, low, high, codes, has_rare, missing = details
        if part in ("category", "id"):
            if type(value) is int:
                value = str(value)
            elif type(value) is not str:
                value = _level_text(value)
            if (code := codes.get(value)) is None:
                key = tidy(value, self.card["keep_case"])
                code = codes[key] if key in codes else codes.get(without_closing_zeros(key), -1)
                if code < 0 and part == "category" and not has_rare:
                    # Python keeps each distinct warning for good, so only the first values are named.
                    if len(self._named) < 100:
                        self._named.add(value)
                    shown = f": {str(value)[:60]!r}" * (value in self._named)
                    message = f"{column!r} has a value that training did not{shown}."
                    warnings.warn(message, stacklevel=4)
            return code, code == codes[""]
        value = self._number(value, column, part, zone, missing)
        if codes:
            return codes["" if value is None else str(value)], value is None
        if value is not None and not low <= value <= high:
            if not abs(value) <= 1e100:
                raise ValueError(f"{column!r} is infinite or too large to use.")
            warnings.warn(f"{column!r} is far outside its range in training.", stacklevel=4)
        return value, value is None

    def _read(self, row: Any) -> tuple[list[Any], bool]:
        """Each input's number or code, and whether the row has all that it must."""
        try:
            values, is_complete = [row[column] for column in self.columns], True
        except KeyError as error:
            raise ValueError(f"The row has no {error}; for a gap, pass None.") from None
        for place, low, high in self.ranges:
            value = values[place]
            if (type(value) is float or type(value) is int) and low <= value <= high:
                continue
            details = self.card["inputs"][place]
            values[place], is_gap = self._value(value, details)
            if is_gap and details[2]:
                is_complete = False
        return values, is_complete

    def _features(self, values: list[Any]) -> list[float]:
        x = [0.0] * self.n_features + [1.0]
        for j, place in self.plain:
            x[j] = values[place] or 0.0
        for j, place in self.gaps:
            x[j] = values[place] is None
        for j, factors in self.products:
            x[j] = _product(factors, values, self.transforms)
        for place, by_code in self.by_level.items():
            for j, others in by_code.get(values[place], ()):
                x[j] = _product(others, values, self.transforms) if others else 1.0
        if not self.card["kernel"]:
            return x
        name, gamma, degree, coef0, scaling, vectors = self.card["kernel"]
        point = [sum(map(mul, x, row)) for row in scaling]
        if name == "rbf":
            return [math.exp(-gamma * math.dist(point, each) ** 2) for each in vectors] + [1.0]
        return [(gamma * sum(map(mul, point, each)) + coef0) ** degree for each in vectors] + [1.0]

    def _scores(self, values: list[Any]) -> list[float]:
        x = self._features(values)
        equations = (
            self.equations[values[len(self.columns)]] if self.equations else self.card["shared"]
        )
        scores = [sum(map(mul, x, equation)) for equation in equations]
        for place, columns, deviations in self.deviations:
            if (level := values[place]) >= 0:
                own = [x[j] for j in columns]
                for k, deviation in enumerate(deviations[level]):
                    scores[k] += sum(map(mul, own, deviation))
        for factor in self.card["tree_factors"]:
            if values[factor[0]] is not None:
                values = [
                    *values[: factor[0]],
                    _product([factor], values, self.transforms),
                    *values[factor[0] + 1 :],
                ]
        for equation, node in self.trees:
            while not isinstance(node, float):
                place, threshold, lefts, left, right = node
                if threshold is None:
                    node = left if values[place] in lefts else right
                else:  # here `lefts` says where a gap goes
                    is_left = lefts if values[place] is None else values[place] <= threshold
                    node = left if is_left else right
            scores[equation] += node
        if self.card["paired"]:
            return [abs(a) - abs(b) for a, b in zip(scores[::2], scores[1::2], strict=True)]
        return scores

    def _add_states(self, values: list[Any], scores: list[float]) -> float:
        """Returns the variance that they leave."""
        unseen = 0.0
        for group, equation, period, name, rho, variance, ends, states in self.card["states"]:
            level = 0 if group is None else values[len(self.columns) + group]
            now, last, carried = _product([period], values, self.transforms), 0.0, 0.0
            if level >= 0 and ends[level] is not None:
                carried = self.transforms[name](now, rho, last := ends[level])
                scores[equation] += states[level] * carried
            unseen += variance * self.transforms[name + " unseen"](now, carried, last)
        return unseen

    def predict(self, row: Any) -> dict[str, Any]:
        """`prediction`; for labels `score` and each `probability_<label>`; with groups `unseen_task`."""
        card, (values, is_complete) = self.card, self._read(row)
        for key_of, levels in self.keys:
            values.append(levels.get(key_of(values), -1))
        labels, outputs = card["labels"], self.blank.copy()
        if self.n_given:
            outputs["unseen_task"] = -1 in values[len(self.columns) :][: self.n_given]
        if not is_complete:
            return outputs
        problem = "The row has a value whose log, square root, power or ratio cannot be taken."
        try:
            for factor in card["domains"]:
                if factor[2][0][0] == "periods":
                    problem = "The row is outside the periods whose forecasts the model holds."
                _product([factor], values, self.transforms)
            scores, offset, is_idle = self._scores(values), 0.0, False
            for place, _, steps in card["offsets"]:
                inner = _product([(place, None, steps[:-1])], values, self.transforms)
                if steps and steps[-1][0] == "log" and inner == 0:
                    is_idle = True
                else:
                    offset += _product([(place, None, steps)], values, self.transforms)
        except (ValueError, OverflowError):
            raise ValueError(problem) from None
        scores[0] += offset  # a model with an offset has no calibration
        unknown = card["shock_variance"]
        if card["states"]:
            unknown += self._add_states(values, scores)
        if self.variances:
            unknown += sum(own[values[p]] for p, own in self.variances)
        if unknown and card["flattening"]:
            scores = [each / math.sqrt(1 + card["flattening"] * unknown) for each in scores]
        elif unknown and not card["thresholds"]:
            scores[0] = self.marginal(scores[0], unknown)
        if labels:
            outputs.update(zip(card["outputs"], self._of_labels(scores, unknown), strict=True))
            return outputs
        mean = 0.0 if is_idle else self.mean(scores[0])
        if card["has_zeros"]:
            codes = zip(card["groups"], values[len(self.columns) :], strict=True)
            mean *= self.without_zeros(scores[1], sum(g[5] for g, code in codes if code < 0))
        outputs[card["outputs"][0]] = mean
        return outputs

    def _of_labels(self, scores: list[float], unknown: float) -> tuple[Any, ...]:
        """The label, the score, and each label's probability."""
        card, labels = self.card, self.card["labels"]
        if card["thresholds"]:
            gaps = [self.marginal(each - scores[0], unknown) for each in card["thresholds"]]
            earlier = [0.0, *map(self.mean, gaps)]
            shares = [*(max(b - a, 0.0) for a, b in pairwise(earlier)), self.complement(gaps[-1])]
            return labels[shares.index(max(shares))], scores[0], *shares
        pairs = zip(scores, card["shift"], strict=True)
        calibrated = [card["slope"] * score + shift for score, shift in pairs]
        if len(labels) == 2:
            shares = [self.complement(calibrated[0]), self.mean(calibrated[0])]
            least = card["threshold"]
            is_event = shares[1] > shares[0] if least is None else shares[1] >= least
            return labels[is_event], scores[0], *shares
        best = calibrated.index(top := max(calibrated))
        odds = [math.exp(each - top) for each in calibrated]
        return labels[best], scores[best], *(each / sum(odds) for each in odds)
