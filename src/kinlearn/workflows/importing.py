"""`kinlearn import`: a model from a table of coefficients that another tool made."""

import re
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl
import scipy

from kinlearn._base.files import PathLike
from kinlearn._base.validation import check_choice
from kinlearn.datasets.dataset import Dataset, read_dataset, read_new_rows
from kinlearn.datasets.roles import Roles
from kinlearn.datasets.sample import Sample
from kinlearn.evaluation.metrics import summarise
from kinlearn.families.family import Family
from kinlearn.families.links.table import LINKS, PROBABILITY_LINKS
from kinlearn.families.table import (
    BINOMIAL,
    GAUSSIAN,
    NUMBER_FAMILIES,
    number_family,
    usual_family,
)
from kinlearn.mixed.fit import MixedFit
from kinlearn.mixed.solver import fit_mixed
from kinlearn.model.calibration import Calibration
from kinlearn.model.description import MIXED, Description
from kinlearn.model.distributions import distributions_of
from kinlearn.model.parts import Linear
from kinlearn.model.predictor import Predictor
from kinlearn.model.spellings import kept_spellings
from kinlearn.model.table_model import TableModel
from kinlearn.selection.tuning import quietly
from kinlearn.storage.models import check_model_output, save
from kinlearn.tables.inputs import is_path
from kinlearn.tables.ranges import ranges_of
from kinlearn.tables.source import open_source
from kinlearn.tables.table import Dialect, Table, fold, listing
from kinlearn.terms.coefficient_table import (
    VARIANCE,
    TermEntry,
    check_count,
    read_entries,
    table_encoding,
)
from kinlearn.terms.design import Design
from kinlearn.terms.directions import (
    broken_directions,
    directions_of,
    given_signs,
    refuse_several_labels,
)
from kinlearn.terms.factors import with_operands
from kinlearn.terms.formula import parse_formula
from kinlearn.terms.formula_variables import FormulaVariable
from kinlearn.terms.from_formula import with_spreads
from kinlearn.terms.level_order import LevelOrders
from kinlearn.terms.term_names import Part, TermReader
from kinlearn.terms.terms import Terms
from kinlearn.terms.transforms import ARITHMETIC, PLAIN_CALLS
from kinlearn.transfer.sources import Source, read_source
from kinlearn.workflows._options import as_codes, as_label, as_list, as_name, as_threshold
from kinlearn.workflows.imported_entries import (
    given_coefficients,
    given_level_variances,
    given_shock_variance,
    given_thresholds,
)
from kinlearn.workflows.imported_fits import check_against, fit_offsets, label_places
from kinlearn.workflows.mixed_request import MixedRequest

# The terms that state a rule and are not coefficients, such as offset(log(years)).
_RULE = re.compile(
    r"(offset|fill|missing|link|family|event|threshold|case|increasing|decreasing|ordinal threshold"
    r"|zero inflation)\((.+)\)",
    re.S,
)


def import_model(
    coefficients: Any,
    data: Any,
    target: str,
    *,
    family: str | None = None,
    link: str | None = None,
    power: float | None = None,
    exposure: str | None = None,
    weight: str | None = None,
    increasing: str | Sequence[str] = (),
    decreasing: str | Sequence[str] = (),
    positive: Any = None,
    threshold: float | None = None,
    missing: Any = (),
    keep_case: bool = False,
    encoding: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    output: PathLike | None = None,
) -> TableModel:
    """A model that predicts as these `coefficients` do, for `predict`, `update` and `export`.

    They are a path or a frame with the columns `term`, and `estimate` or `relativity`; a Series or a
    dict by term; or a fit of scikit-learn's, glum's or statsmodels', which is refused unless the
    model predicts `data` as it does. No coefficient is changed. `data` also shows how the columns are
    written, and how large the noise is. `target` is a column, or a formula's left side such as
    "log(y)" or "cbind(k, n - k)". The rest are as in `fit`.
    """
    check_model_output(output, [coefficients, data])
    if family is not None:
        check_choice("--family", family, NUMBER_FAMILIES)
    dialect = Dialect(encoding, decimal, date_order)
    named = list(filter(None, map(as_name, (target, exposure, weight))))
    left = _left_side(named[0])
    table = (source := open_source(data, named[bool(left) :], dialect)).preview
    if left and fold(named[0]) in map(fold, table.frame.columns):
        left = None
    named[0], family = left.column if left else named[0], _share_family(family, left)
    entries, origin = _entries(coefficients, table, named, dialect)
    variances = [each for each in entries if each.term == VARIANCE]
    entries, rules = _without_rules([each for each in entries if each.term != VARIANCE], table)
    terms = list(dict.fromkeys((e.term, None if e.group else e.level) for e in entries))
    check_count(len(terms))
    link = _link(link, [each.term for each in rules["link"]], origin)
    family = origin.checked_family(family, link) if origin.family else family
    family, power = _stated_family(rules["family"], family, power)
    keep_case = keep_case or bool(rules["case"])
    request = MixedRequest.of(None, family, link, power, exposure, weight, "linear")
    present = set(map(fold, table.frame.columns))  # the target may have another name here
    codes = [f"{e.term}={e.level}" for e in rules["missing"] if fold(e.term) in present]
    roles = Roles("", keep_case=keep_case, missing=[*codes, *as_codes(missing)], keep_wild=True)
    roles = replace(roles, positive=_event(as_label(positive), rules["event"]), left_side=left)
    roles = request.roles(roles, named[0]).found_in(table)
    columns = table.others([] if roles.response.columns[1:] else [roles.target])
    reader = TermReader(roles.with_gaps(table), columns, keep_case, [term for term, _ in terms])
    fills = _fills(rules["fill"], reader)
    encoded, places = table_encoding([reader.read(*each) for each in terms], fills, reader)
    offsets = [_offset(entry, reader) for entry in rules["offset"]]
    if roles.offsets and (others := [each for each in offsets if each not in roles.offsets]):
        warnings.warn(
            f"The table has the offset {others[0]}, and --exposure adds to it. If they are the same, "
            "leave --exposure out.",
            stacklevel=2,
        )
    offsets += fit_offsets(origin, table, request.exposure)
    roles = replace(
        roles,
        tasks=list(dict.fromkeys(entry.group for entry in entries if entry.group)),
        offsets=list(dict.fromkeys([*roles.offsets, *offsets])),
        target_type=_target_type(roles, offsets, rules, entries),
    )
    used = roles.found_in(table)
    known = read_dataset(
        source, replace(roles, drop=table.others([used.target, *used.ids, *used.measures])), 0
    )
    classes = _classes(known, origin, entries)
    if roles.positive and classes and classes != known.classes:
        raise ValueError(f"These coefficients are for {classes[1]!r}, and not {roles.positive!r}.")
    ordinal = given_thresholds(rules["ordinal threshold"], classes, link, keep_case)
    known = replace(known, classes=list(ordinal.labels) if ordinal else classes)
    known = replace(known, family=ordinal or known.family)
    if threshold is None and rules["threshold"]:
        threshold = _level_number(rules["threshold"][0]) or np.nan
    features = dict(zip(terms, places, strict=True))
    groupings, given = given_coefficients(entries, features, encoded.width, known, table)

    rising, falling = ([each.term for each in rules[word]] for word in ("increasing", "decreasing"))
    if signs := given_signs([*as_list(increasing), *rising], [*as_list(decreasing), *falling]):
        refuse_several_labels(known.classes)
        orders = LevelOrders.of(table, list(encoded.kinds), {}, keep_case)
        encoded = replace(encoded, directions=directions_of(encoded, signs, orders))
        for name in broken_directions(encoded, given):
            raise ValueError(
                f"These coefficients are not {encoded.directions[name].word} in {name!r}."
            )

    # The rows are read as the model will read them, and the family follows from their scores.
    kind = ordinal or (usual_family(len(known.classes), link) if known.classes else GAUSSIAN)
    calibration = (
        Calibration.unchanged(len(known.classes)) if known.classes and not ordinal else None
    )
    predictor = Predictor((Linear(given),), kind, calibration)
    unknown = given_level_variances([e for e in variances if e.group], groupings, table)
    shock_variance = given_shock_variance([e for e in variances if not e.group])
    description = Description(MIXED, is_imported=True)
    model = TableModel.of(replace(known, groupings=groupings), encoded, predictor, description)
    dataset = read_new_rows(source, model, None, 0)
    sample, n_levels = dataset.uniform_sample, [len(g.keys) for g in dataset.groupings]
    grown, every = predictor.grown(n_levels, encoded.width), np.arange(len(sample.y))
    batches = (sample.take(every[rows]).design(encoded) for rows in encoded.batches(len(every)))
    scores = np.concatenate(list(map(grown.family_scores, batches)))
    if not known.classes:
        kind = _family(request.family, power, origin, sample, scores).with_link(link)
        kind.check(sample.y, f"The target {sample.target!r}")
    noise = _noise_fit(kind, sample, encoded.width, scores)
    if not known.classes:
        predictor = replace(predictor, family=noise.family, variance=noise.variance)
    if shock_variance and not predictor.family.has_one_score:
        raise ValueError(f"With more than two labels, {VARIANCE} needs a group.")
    pairs = zip(groupings, dataset.groupings, strict=True)
    counted = [replace(own, rows=seen.rows[: len(own.keys)]) for own, seen in pairs]
    model = replace(
        model,
        schema=dataset.profile.schema,
        encoding=with_spreads(encoded, dataset.profile),
        predictor=replace(predictor, level_variances=unknown, shock_variance=shock_variance),
        groupings=counted,
        description=replace(description, fits=(noise,) * len(given.shared)),
        n_rows=dataset.profile.n_rows,
        threshold=as_threshold(threshold, classes),
        ranges=ranges_of(dataset.tallies, encoded.kinds),
        spellings=kept_spellings(dataset.profile.tallies, encoded, groupings, keep_case),
        distributions=distributions_of(dataset.profile, encoded, counted),
    )
    checked = []
    if origin.predict:
        tables = [(table, data)]
        if origin.rows is not None:  # it may be unable to predict new levels, or a file's text
            tables.append((open_source(origin.rows, (), Dialect()).preview, origin.rows))
        checked = check_against(origin, model, tables, places[1:])
    model.notes = _notes(model, sample, scores, source.name, is_guessed=request.family is None)
    model.notes += checked
    if output is not None:
        save(model, output)
    return model


def _left_side(target: str) -> FormulaVariable | None:
    """The target as a function of columns, if it can be read as one."""
    with suppress(ValueError):
        if re.fullmatch(r"[\w.]+\(.+\)", target):
            return parse_formula(f"{target} ~ 1").response
    return None


def _share_family(family: str | None, left: FormulaVariable | None) -> str | None:
    if left and left.trials and family not in (None, "binomial"):
        raise ValueError(f"{left} needs --family binomial, and not {family}.")
    return "binomial" if left and left.trials else family


def _without_rules(
    entries: list[TermEntry], table: Table
) -> tuple[list[TermEntry], dict[str, list[TermEntry]]]:
    """The coefficients, and the rules by their name, each with just what it has in brackets."""
    found, rules, columns = [], defaultdict(list), set(table.frame.columns)
    for entry in entries:
        if entry.term not in columns and (rule := _RULE.fullmatch(entry.term)):
            if rule[1] == "zero inflation":
                raise ValueError(
                    "A table with zero inflation cannot be imported: use its model file."
                )
            is_free = rule[1] == "ordinal threshold"
            if entry.group or not (is_free or entry.estimate == (rule[1] == "offset")):
                number = int(rule[1] == "offset")
                raise ValueError(
                    f"{listing([entry.term])} takes the estimate {number}, and no group."
                )
            if (is_free or rule[1] in ("missing", "event", "threshold")) and not entry.level:
                raise ValueError(f"{listing([entry.term])} needs a level.")
            rules[rule[1]].append(entry._replace(term=rule[2]))
        else:
            found.append(entry)
    check_count(sum(map(len, rules.values())))
    return found, rules


def _stated_family(
    rules: list[TermEntry], family: str | None, power: float | None
) -> tuple[str | None, float | None]:
    """The family and power, which a table may state. A family that the user gives must share its link."""
    for rule in rules:
        check_choice("A table's family", rule.term, NUMBER_FAMILIES)
        family = family or rule.term
        if number_family(family).link != number_family(rule.term).link:
            raise ValueError(f"These coefficients are of the {rule.term} family, and not {family}.")
        if family == rule.term == "tweedie" and power is None:
            power = _level_number(rule)
    return family, power


def _level_number(entry: TermEntry) -> float | None:
    return pl.Series([entry.level], dtype=pl.String).cast(pl.Float64, strict=False)[0]


def _target_type(
    roles: Roles,
    offsets: list[FormulaVariable],
    rules: dict[str, list[TermEntry]],
    entries: list[TermEntry],
) -> str | None:
    """The target's type, which its values cannot settle: labels may be numbers, and shares all 0 or 1."""
    if offsets or rules["family"]:
        return "number"
    has_labels = bool(roles.positive or rules["ordinal threshold"])
    has_labels = has_labels or len({entry.equation for entry in entries}) > 2
    return "label" if has_labels else roles.target_type


def _classes(known: Dataset, origin: Source, entries: list[TermEntry]) -> list[str] | None:
    """The labels, in the source's order. Of two, the one that the coefficients are for comes second."""
    classes, keep_case = known.classes, known.roles.keep_case
    if origin.classes:
        if len(origin.classes) != len(classes or ()):
            raise ValueError(
                f"The fit has {len(origin.classes)} labels, and the target {known.roles.target!r} "
                f"{f'has {len(classes)}' if classes else 'is a number'}."
            )
        return classes and [classes[k] for k in label_places(origin.classes, classes, keep_case)]
    named = {each.equation for each in entries}
    labels = sorted(each.removeprefix("score for ") for each in named if each)
    if not classes or len(classes) > 2 or not labels:
        return classes
    place, *others = label_places(labels, classes, keep_case)
    if others:
        raise ValueError(f"Two labels take coefficients for one, and not for {listing(labels)}.")
    return [classes[1 - place], classes[place]]


def _noise_fit(family: Family, sample: Sample, width: int, scores: np.ndarray) -> MixedFit:
    """An intercept-only fit with the imported scores as its offset, which estimates the noise.

    Labels have no noise parameter, so for them two dummy rows are enough.
    """
    if family.has_classes:
        rows = Design(np.zeros((2, width)), np.arange(2.0), np.ones(2))
        return replace(fit_mixed(rows, Terms(), BINOMIAL), family=family)
    features = scipy.sparse.csc_array((len(scores), width))
    with quietly():
        return fit_mixed(
            Design(features, sample.y, sample.weights, offset=scores[:, 0]), Terms(), family
        )


def _fills(entries: list[TermEntry], reader: TermReader) -> dict[str, float]:
    """By column, the value that a gap gets."""
    found = {}
    for entry in entries:
        part, *others = reader.read(entry.term) or (None,)
        value = _level_number(entry)
        if part is None or others or part.steps or value is None or not np.isfinite(value):
            raise ValueError(
                f"fill({entry.term}) must name one column, and have a number as its level."
            )
        found[part.column] = value
    return found


def _entries(
    given: Any, table: Table, named: list[str], dialect: Dialect
) -> tuple[list[TermEntry], Source]:
    """The entries, and what their source says of its family."""
    is_series = hasattr(given, "to_dict") and getattr(given, "ndim", 0) == 1
    if is_series or isinstance(given, Mapping):
        title = (
            "relativity" if str(getattr(given, "name", "")).lower() == "relativity" else "estimate"
        )
        pairs = list(given.items())
        for term, value in (pair for pair in pairs if not isinstance(pair[1], Real | Decimal)):
            raise ValueError(
                f"The term {listing([str(term)])} needs a number, and has a {type(value).__name__}."
            )
        terms, values = [str(term) for term, _ in pairs], [float(value) for _, value in pairs]
        given = pl.DataFrame({"term": terms, title: values})
    elif nw.dependencies.is_pandas_dataframe(given) and given.index.dtype.kind == "O":
        given = given.rename_axis(given.index.name or "term").reset_index()
    if is_path(given) or nw.dependencies.is_into_dataframe(given):
        entries, has_ratios = read_entries(given, replace(dialect, date_order=None))
        return entries, Source(None, link="log" if has_ratios else None)
    origin = read_source(given)
    if not isinstance(coef := origin.coef, dict):
        if np.shape(coef)[-1] != len(columns := table.others(named)):
            raise ValueError(
                "The model has no column names: fit it on a data frame, or pass a table."
            )
        coef = dict(zip(columns, np.transpose(coef), strict=True))
    equations = list(map(str, origin.classes)) if origin.classes and origin.classes[2:] else [None]
    pairs = [("(Intercept)", origin.intercept), *coef.items()]
    if any(np.size(values) != len(equations) for _, values in pairs[1:]):
        raise ValueError("A fit of several targets cannot be imported: fit one of them.")
    entries = [
        TermEntry(str(term), float(value), equation=equation)
        for term, values in pairs
        for equation, value in zip(equations, np.broadcast_to(values, len(equations)), strict=True)
    ]
    for entry in (each for each in entries if not np.isfinite(each.estimate)):
        raise ValueError(f"The fit has no finite coefficient for {listing([entry.term])}.")
    return entries, origin


def _link(given: str | None, stated: list[str], origin: Source) -> str | None:
    """The link that was asked for, or that the source states. They must agree."""
    stated += [origin.link] if origin.link in PROBABILITY_LINKS else []
    link = given or next(iter(stated), None)
    if others := [each for each in stated if each != link]:
        raise ValueError(f"These coefficients have the {others[0]} link, and not the {link} link.")
    if origin.link == "log" and link in LINKS and not LINKS[link].ratio:
        raise ValueError(f"Relativities multiply, so they cannot go with the {link} link.")
    return link


def _event(given: str | None, rules: list[TermEntry]) -> str | None:
    """The label that was asked for, or that the table states. They must agree."""
    stated = rules[0].level if rules else given
    if given is not None and fold(given) != fold(stated or ""):
        raise ValueError(f"These coefficients are for the label {stated!r}, and not {given!r}.")
    return stated


def _offset(entry: TermEntry, reader: TermReader) -> FormulaVariable:
    part, *others = reader.read(entry.term) or (None,)
    parts = list(part.walk()) if part else []
    is_plain = all(step[0] in ARITHMETIC for each in parts for step in each.steps)
    if part is None or others or not is_plain or any(each.level is not None for each in parts):
        raise ValueError(
            f"offset({entry.term}) must be of one column of numbers, or of arithmetic."
        )
    return _as_variable(part)


def _as_variable(part: Part) -> FormulaVariable:
    steps = with_operands(part.steps, _as_variable)
    return FormulaVariable(part.column, tuple(s[0] if s[0] in PLAIN_CALLS else s for s in steps))


def _family(
    name: str | None, power: Any, origin: Source, sample: Sample, scores: np.ndarray
) -> Family:
    """The family of a numeric target. If none is named and the table is ambiguous, it is refused."""
    y, has_log = sample.y, origin.link == "log" or (sample.offset is not None and name is None)
    by_target = "poisson" if (y == y.round()).all() else "gamma" if y.min() > 0 else "tweedie"
    if name is None and not has_log:
        for other in (by_target, "binomial") if y.min() >= 0 else ():
            with np.errstate(over="ignore"):
                misfit = np.mean((y - number_family(other).mean(scores)) ** 2)
            if misfit < np.mean((y - scores[:, 0]) ** 2):
                raise ValueError(
                    "These coefficients fit the target better on a log scale than as amounts to add: "
                    f"say which they are, with --family {other} or --family gaussian."
                )
    if name == "gaussian" and origin.link == "log":
        raise ValueError("Relativities multiply, so they need --family poisson, gamma or tweedie.")
    name = name or (by_target if has_log else "gaussian")
    return number_family(name, power or origin.settings.get("power") or "auto")


def _notes(
    model: TableModel, sample: Sample, scores: np.ndarray, name: str, is_guessed: bool
) -> list[str]:
    family, rows = model.predictor.family, np.arange(len(sample.y))
    sample, predictions = replace(sample, family=family), family.mean(scores)
    found = summarise(sample, rows, predictions)
    if sample.classes:
        shares = np.bincount(sample.y, minlength=sample.n_classes) / len(rows)
        plain = sample.errors(rows, np.tile(shares, (len(rows), 1))).mean()
        explained = 1 - (found["log_loss"] or 0.0) / plain
    else:
        explained = found.get("r2", found.get("d2")) or 0.0
    if explained < -0.05:
        warnings.warn(
            f"The imported model predicts {name} worse than a constant does: check --family, "
            "--exposure, the columns' units, and which label the coefficients are for.",
            stacklevel=3,
        )
    notes = [f"Imported unchanged. It explains {explained:.1%} of the deviance in {name}."]
    if sample.n_classes == 2 and sample.classes:
        notes.append(f"The coefficients are taken as {family.link.units} of {sample.classes[1]!r}.")
    elif is_guessed and not family.is_quadratic:
        notes.append(f"The family was taken to be {family.public_name}; --family sets another.")
    return notes
