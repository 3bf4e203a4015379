"""A query that scores made-up rows on the user's own engine, and returns those that come out wrong."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import compress
from typing import Any

import numpy as np
import polars as pl

from kinlearn.exports.sql import SqlWriter, value_of
from kinlearn.exports.sql_dialects import ASCII_LOWER, joined
from kinlearn.model.scorecard import LARGEST, CardInput, Scorecard
from kinlearn.model.table_model import TableModel
from kinlearn.terms.transforms import PLAIN_CALLS

_ROWS, _MOST_FAULTS = 120, 20
_UNSEEN = [
    "no such level",
    "İSTANBUL ΟΔΟΣ",
    'O\'Neil \\ "50%" _ ${x}',
    "e\u0301\u3000\t東京 😀",
    "[:a-z:]",
]
_GAPS = [None, "", " ", "NA", "#N/A"]
_ASCII_UPPER = {lower: upper for upper, lower in ASCII_LOWER.items()}


def _levels(each: CardInput, keep_case: bool, rng: np.random.Generator) -> list[Any]:
    """Spellings of the levels to test, the oddest first. The caller adds those of a gap."""
    texts = [
        text for text, code in each.codes.items() if code != each.codes[""] and "\0" not in text
    ]
    # Two spellings of one number in a table would be taken for two levels, so each level has one.
    by_code = {each.codes[text]: text for text in reversed(texts)}
    odd = [text for text in texts if not text.isascii() or "  " in text]
    chosen = [*odd[:30], *(texts[0] for _ in texts[:1]), *by_code.values()]
    chosen = chosen[:30] + [chosen[k] for k in rng.permutation(len(chosen))[:60]]
    padded = [f" {t if keep_case else t.translate(_ASCII_UPPER)}\t" for t in chosen[-10:]]
    return [*chosen, *padded]


def _numbers(each: CardInput, card: Scorecard, span: Any, rng: np.random.Generator) -> list[Any]:
    """Round numbers within training's range. Its ends are some row's own values, and are not used."""
    own = [f for feature in card.features for f in feature if card.inputs[f.input] is each]
    levels = [step[1] for factor in own for step in factor.steps if step[0] == "equals"]
    edges = (step[1] for factor in own for step in factor.steps if step[0] == "within")
    levels += [float(f"{edge:.7g}") for edge in edges if abs(edge) < LARGEST]
    low, high = span
    digits = 3 - int(np.floor(np.log10(high - low or 1.0)))
    drawn = np.round(low + (high - low) * rng.uniform(0.01, 0.99, 40), digits)
    return [*drawn.tolist(), *levels[:40]]


def _times(each: CardInput, span: Any, rng: np.random.Generator) -> list[Any]:
    """Text, with and without offsets, from across training's span and the year after."""
    zone = each.zone or "+09:00"
    offsets = zone.split() if zone[0] in "+-" else ["+05:30", "-08:00"]
    endings = ["", *offsets, *["Z"] * (" " not in zone or "+00:00" in zone)]
    minutes = rng.integers(int(span[0] * 1440), int((span[1] + 366) * 1440), 60).tolist()
    times = [datetime(1970, 1, 1) + timedelta(minutes=k, seconds=k % 60) for k in minutes]
    texts = [
        time.isoformat("T "[k % 2]) + endings[k % len(endings)] for k, time in enumerate(times)
    ]
    return [*texts, *(str(time.date()) for time in times[:10])]


def made_up_rows(model: TableModel, card: Scorecard) -> tuple[pl.DataFrame, int]:
    """Rows that take every path of a query; and how many, at the end, `predict` would refuse."""
    rng, usual, odd = np.random.default_rng(0), {}, dict[str, list[Any]]()
    for each in sorted(card.inputs, key=lambda each: each.part in ("category", "id")):
        name, span = each.column, model.ranges.get(each.column, (2.0, 5.0))[:2]
        if name in usual:  # it is a grouping too, or another part of a date
            continue
        if (panel := model.predictor.panel) and model.timetable and name == model.time:
            later = model.timetable.times_of(panel.record.last + 1 + np.arange(len(panel.means)))
            is_date = model.timetable.is_date
            usual[name] = later.cast(pl.String if is_date else pl.Float64).to_list()
            odd[name] = _GAPS if is_date else [None]
        elif each.part in ("category", "id"):
            usual[name] = _levels(each, card.keep_case, rng) + _UNSEEN
            odd[name] = _GAPS
        elif each.part == "number":
            usual[name], odd[name] = _numbers(each, card, span, rng), [None, *each.missing_values]
        else:
            usual[name], odd[name] = (
                _times(each, span if name in model.ranges else (19e3, 2e4), rng),
                _GAPS,
            )
    rows = [{name: own[k % len(own)] for name, own in usual.items()} for k in range(_ROWS)]
    rows += [
        {n: own[rng.integers(len(own))] for n, own in usual.items()} for _ in range(_ROWS // 2)
    ]
    # A gap in one column may blank the row, so those of a wide table come a few at a time.
    names, step = list(odd), min(len(odd), _MOST_FAULTS)
    for k, cell in ((k, j) for k in range(step) for j in range(len(_GAPS))):
        rows.append(rows[k + cell] | {n: odd[n][cell % len(odd[n])] for n in names[k::step]})
    exposures = [f for f in card.offsets if [step[0] for step in f.steps] == ["log"]]
    domains = {card.inputs[f.input].column for f in card.domains if f.steps[-1][0] == "log"}
    rows += [
        rows[0] | {n: 0.0} for f in exposures if (n := card.inputs[f.input].column) not in domains
    ]
    logged = [f for f in (*card.offsets, *card.domains) if [step[0] for step in f.steps] == ["log"]]
    refused = [(card.inputs[factor.input], -1.5) for factor in logged]
    refused += [(each, 10 * LARGEST) for each in card.inputs if each.part == "number"][:1]
    wrong = [
        rows[0] | {each.column: value}
        for each, value in refused[:_MOST_FAULTS]
        if each.part == "number" and value not in each.missing_values
    ]
    if any(factor.steps[1:] or factor.steps[0][0] not in PLAIN_CALLS for factor in card.domains):
        # Values that are each in range may together be outside a domain, as in log(x - z).
        is_scored = [_has_prediction(model, row) for row in rows]
        wrong += [row for row, is_kept in zip(rows, is_scored, strict=True) if not is_kept]
        rows = list(compress(rows, is_scored))
    columns = {name: [row[name] for row in rows + wrong] for name in usual}
    return pl.DataFrame([pl.Series(name, cells) for name, cells in columns.items()]), len(wrong)


def _has_prediction(model: TableModel, row: dict[str, Any]) -> bool:
    with warnings.catch_warnings(action="ignore"), suppress(ValueError):
        return model.predict_one(row)["prediction"] is not None
    return False


def check_query(model: TableModel, writer: SqlWriter, notes: Sequence[str]) -> str:
    """The query for `--check`. A result must match `predict` to 1e-9, or both must be NULL."""
    card, engine, prefix = writer.card, writer.engine, writer.prefix()
    if not writer.columns:
        raise ValueError("This model uses no column, so --check has nothing to try.")
    rows, n_refused = made_up_rows(model, card)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the rows are meant to be unusual
        found = model.predict(rows[: len(rows) - n_refused])
    outputs = [card.outputs[0], *card.outputs[2:]]
    expected = [found.get_column(name) for name in ["prediction", *outputs[1:]]]
    columns = [*rows, *(each.extend_constant(None, n_refused) for each in expected)]
    plain = [f"c{k}" for k in range(len(columns))]
    cells = zip(*([value_of(cell, engine) for cell in each] for each in columns), strict=True)
    wanted = [f"{prefix}expected{k}" for k in range(len(outputs))]
    names = [*map(engine.name, rows.columns), *wanted]
    typed = (
        f"{engine.as_double(own) if column.dtype.is_float() else own} AS {name}"
        for own, column, name in zip(plain, columns, names, strict=True)
    )
    parts, select = writer.scoring(f"{prefix}rows", prefix)
    differences = []
    for name, want, column in zip(map(engine.name, outputs), wanted, expected, strict=True):
        # A label is checked through its probabilities, since two of them may tie.
        is_far = f" OR ABS({name} - {want}) > 1e-9 * (1 + ABS({want}))" * column.dtype.is_float()
        differences.append(f"({name} IS NULL) <> ({want} IS NULL){is_far}")
    if card.labels:
        is_clear = joined([f"{want} > 0.500001" for want in wanted[1:]], "OR")
        if card.threshold is not None:
            is_clear = f"ABS({wanted[2]} - {card.threshold!r}) > 1e-6"
        differences.append(f"({engine.name(outputs[0])} <> {wanted[0]} AND {is_clear})")
    parts = [
        engine.table(f"{prefix}cells", plain, list(cells)),
        f"{prefix}rows AS (SELECT {', '.join(typed)} FROM {prefix}cells)",
        *parts,
        f"{prefix}scored AS ({select})",
    ]
    purpose = (
        f"This scores {len(rows)} made-up rows, and returns those that disagree with kinlearn."
    )
    select = f"SELECT * FROM {prefix}scored\nWHERE {joined(differences, 'OR')}"
    return writer.finished(parts, select, [*notes, purpose])
