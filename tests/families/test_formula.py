"""The parser, and the encoding that it leads to."""

import random
import subprocess
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from kinlearn import MixedRegressor
from kinlearn._base.batches import Batches
from kinlearn.datasets.dataset import read_briefly
from kinlearn.datasets.roles import Roles
from kinlearn.estimators._tables import FormulaRows
from kinlearn.tables import source
from kinlearn.tables.frames import from_columns
from kinlearn.tables.table import Dialect
from kinlearn.terms.formula import parse_formula

FRAME = pl.DataFrame(
    {
        "x": [1.0, 2, 3, 4, 5, 7],
        "z": [2, 1, 4, 3, 9, 4],
        "f": [*"baabcc"],
        "g": [*"uuvvuv"],
        "^.*$": [1.0, 0, 0, 2, 0, 1],
        "y": [3.0, 1, 4, 1, 5, 9],
    }
)

TWICE = pl.concat([FRAME, FRAME.with_columns(pl.col("y") + pl.col("x") % 2 - 0.3)])


def read(text, frame=FRAME):
    formula = replace(parse_formula(text), response=None)
    roles = Roles("y", target_type="number", offsets=formula.offsets, formula=formula)
    return read_briefly(
        FormulaRows(formula, "y", False, False).source(frame, None, None), roles, None
    )


def design_of(formula):
    dataset = read(formula)
    return dataset.design(dataset.encoding())


def later_design(model, frame):
    table = source.open_source(frame, (), Dialect()).preview
    return model.design(model.schema.reading(model.kinds()).read(table)[1])


def names(formula):
    terms = design_of(formula).terms
    return " ".join(map(terms.feature_name, terms.fixed))


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("y ~ x * z", "Intercept x z x:z"),
        ("y ~ x:z + x - 1", "x x:z"),
        ("y ~ x * z - z:x", "Intercept x z"),
        ("y ~ f * x", "Intercept f[b] f[c] x f[b]:x f[c]:x"),
        ("y ~ 0 + f + g", "f[a] f[b] f[c] g[v]"),
        ("y ~ g/x", "Intercept g[v] g[u]:x g[v]:x"),
        ("y ~ f * g", "Intercept f[b] f[c] g[v] f[b]:g[v] f[c]:g[v]"),
        ("y ~ (x + z):g - 1", "x:g[u] x:g[v] z:g[u] z:g[v]"),
        ("~ C(z) + log(sqrt(x))", "Intercept z[2] z[3] z[4] z[9] log(sqrt(x))"),
        ("y ~ `^.*$` + s(x) + offset(log(z))", "Intercept ^.*$ x"),
    ],
)
def test_terms_and_contrasts(formula, expected):
    assert names(formula) == expected


def test_values_of_a_design():
    model = MixedRegressor("y ~ f:x + offset(log(z)) + (0 + z || g/f)").fit(TWICE).model_
    new = pl.DataFrame({"x": [2, 3, None], "z": [1, 2, 1], "f": [*"bcz"], "g": [*"uwu"]})
    design, notices = later_design(model, new)
    np.testing.assert_array_equal(design.features[:2], [[0, 2, 0, 1], [0, 0, 3, 2]])
    assert np.isnan(design.features[2, :3]).all()
    np.testing.assert_array_equal(design.offset, np.log([1, 2, 1]))
    np.testing.assert_array_equal(design.groupings, [[0, -1, 0], [1, -1, -1]])
    assert model.groupings[1].names[:2] == ["u:a", "u:b"]
    assert [notice.n_rows for notice in notices] == [1, 1, 2]
    assert sorted(model.columns) == ["f", "g", "x", "z"]


@pytest.mark.parametrize(
    "cells", [[4, 9, 5, None], [4.0, 9.0, 4.5, float("nan")], ["4", "9", "four", None]]
)
@pytest.mark.parametrize("kind", [pl.UInt8, pl.Float32])
def test_levels_match_across_types(cells, kind):
    model = MixedRegressor("y ~ (1 | z)").fit(TWICE.cast({"z": kind})).model_
    assert later_design(model, pl.DataFrame({"z": cells}))[0].tasks.tolist() == [3, 4, -1, -1]


def test_batches_teach_what_the_whole_does():
    formula = parse_formula("y ~ f * x + (z | g:f)")
    batches = Batches.of([from_columns(each.to_dict()) for each in FRAME.iter_slices(2)])
    dataset = read_briefly(source.TableSource.of(batches), Roles("y", formula=formula), None)
    whole, parts = design_of(formula.text), dataset.design(dataset.encoding()).batches.collect()
    assert [each.terms for each in parts] == [whole.terms] * 3
    np.testing.assert_array_equal(whole.tasks, np.concatenate([each.tasks for each in parts]))


@pytest.mark.parametrize(
    ("formula", "message", "marked"),
    [
        ("y ~ x + exp(z)", "not one of the functions", "exp("),
        ("y ~ __import__('os')", "not one of the functions", "__import__("),
        ("y ~ x + 1 | g", "needs brackets", "|"),
        ("y ~ x + (1 | log(z))", "A grouping is a column", "log(z)"),
        ("y ~ x:s(z)", "joins columns", "x:s(z)"),
        ("y ~ x + (0 | g)", "no effects", "0 |"),
        ("y ~ x + 2", "not a term", "2"),
        ("y ~ x + (1 | gg)", "did you mean 'g'", "gg"),
        ("y ~ x + log(f)", "must hold numbers", "f"),
        ("y ~ log(`^.*$`)", "log meets 0", "^.*$"),
        ("y x", "a ~ after the target", "x"),
    ],
)
def test_errors_point_at_the_term(formula, message, marked):
    with pytest.raises(ValueError, match=message) as error:
        MixedRegressor(formula).fit(FRAME)
    *_, text, marks = str(error.value).splitlines()
    assert text[marks.index("^") : len(marks)] == marked


def test_fuzzed_formulas_give_a_design_or_a_pointed_error():
    rng, n_valid = random.Random(0), 0
    pieces = [*"xzfgxzfg01()+-*:/|~`,. \n\0é", "||", "log(", "s(", "C(", "offset(", "(1|g)", "+x"]
    seeds = ["y~x*f+(1+x|g/f)", "~0+s(x)+offset(log(z))+(x||g)", "y~(x+z):g-1"]
    texts = ["y~" + "(" * 5000, "y~" + "log(" * 5000, "y~" + "*".join(f"v{k}" for k in range(50))]
    for _ in range(2500):
        text = list(rng.choice(seeds))
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(len(text))
            text[start : start + rng.randint(0, 1)] = rng.choices(pieces, k=rng.randint(0, 2))
        texts.append("".join(text))
    for text in texts:
        try:
            parse_formula(text)
            design = design_of(text)
        except ValueError as error:
            assert str(error).endswith("^") or ": column " in str(error), text  # or at a cell
        else:
            n_valid += 1
            assert np.isfinite(design.features).all(), text
    assert n_valid > 100


def test_scoring_needs_neither_scikit_learn_nor_numba():
    modules = "kinlearn.terms.encoding, kinlearn.mixed.inference, kinlearn.families.table"
    code = f"import sys, {modules}; sys.exit('sklearn' in sys.modules or 'numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_compact_design_has_the_same_values():
    frame = FRAME.sample(2100, with_replacement=True, seed=0)
    dataset = read("y ~ x + C(z) * f + g:`^.*$`", frame)
    rows, encoding = dataset.uniform_sample, dataset.encoding()
    dense, compact = (rows.design(encoding, compact=each).features for each in (False, True))
    np.testing.assert_array_equal(compact.toarray(), dense)
