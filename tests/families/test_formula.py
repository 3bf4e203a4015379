"""The parser, and the encoding that it leads to."""

import os
import random
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from kinlearn import MixedRegressor
from kinlearn._base.batches import Batches
from kinlearn.datasets.dataset import read_briefly
from kinlearn.datasets.measures import transformed
from kinlearn.datasets.roles import Roles
from kinlearn.estimators._tables import FormulaRows
from kinlearn.tables import source
from kinlearn.tables.frames import from_columns
from kinlearn.tables.schema import Schema
from kinlearn.tables.table import Dialect
from kinlearn.terms.formula import for_table, parse_formula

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
    formula = replace(for_table(parse_formula(text), "", frame.columns, ["y"]), response=None)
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
        ("y ~ (x + z + g)^2 - z:g", "Intercept x z g[v] x:z x:g[v]"),
        ("y ~ f + factor(f) + x + I(x)", "Intercept f[b] f[c] x"),
        ("y ~ (x + z):g - 1", "x:g[u] x:g[v] z:g[u] z:g[v]"),
        ("~ C(z) + log(sqrt(x))", "Intercept z[2] z[3] z[4] z[9] log(sqrt(x))"),
        ("y ~ `^.*$` + s(x) + offset(log(z))", "Intercept ^.*$ x"),
    ],
)
def test_terms_and_contrasts(formula, expected):
    assert names(formula) == expected


@pytest.mark.parametrize("time", ["0 + factor(t)", "0 + numFactor(t)", "as.factor(t) - 1"])
def test_a_time_may_be_a_factor_as_in_glmmtmb(time):
    assert parse_formula(f"y ~ ar1({time} | g)").bars == parse_formula("y ~ ar1(t | g)").bars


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
        ("y ~ x + tanh(z)", "not one of the functions", "tanh("),
        ("y ~ x + ns(z, 3)", r"write s\(x\)", "ns("),
        ("y ~ I(x - mean(x))", "scale = FALSE", "mean("),
        ("y ~ x + x^2", r"I\(x\^2\)", "x^2"),
        ("y ~ (x + z)^1.5", "whole number", "1.5"),
        ("y ~ x/1000", r"I\(x/1000\)", "1000"),
        ("y ~ x > 5", r"inside I\(\)", ">"),
        ("y ~ I(1 < x < 5)", "cannot be chained", "<"),
        ("y ~ I(2 + 3)", "names no column", "I(2 + 3)"),
        ("y ~ I(x + 1/0)", "has no value", "1/0"),
        ("y ~ I(1/(x - 1))", "meets 1/0", "x"),
        ("y ~ I((x - 2)^0.5)", r"meets \(-1\)\^0.5", "x"),
        ("y ~ exp(100 * x)", "exp meets 300", "x"),
        ("y ~ I(x + 'a')", "only be compared", "x + 'a'"),
        ("y ~ I(x == 'a')", "holds numbers", "x"),
        ("y ~ I(f == 'z')", "no level 'z'; it has 'a', 'b', 'c'", "f"),
        ("y ~ I(f > 'a')", "must hold numbers", "f"),
        ("y ~ I(x * f)", 'g == "a"', "f"),
        ("y ~ poly(z, 5)", "too few distinct values", "z"),
        ("y ~ poly(x, 11)", "from 1 to 10", "11"),
        ("y ~ poly(x, z, degree = 2)", "whole number", "z"),
        ("y ~ log(poly(x, 2))", "a term of its own", "poly("),
        ("y ~ scale(0 * x)", "is constant", "x"),
        ("scale(y) ~ x", r"scale\(y, 50, 10\)", "scale(y)"),
        ("cbind(y) ~ x", "successes and the failures", "cbind(y)"),
        ("y ~ C(f, helmert)", "treatment and sum", "helmert"),
        ("y ~ C(f, ref = b)", "text in quotes", "b"),
        ("y ~ relevel(factor(z), ref = 2)", "a position", "2"),
        ("y ~ C(f, ref='b') + C(f, ref='c'):x", "another base", "C(f, ref='c')"),
        ("y ~ factor(f, levels = c('c', 'a'))", "also has 'b'", "f"),
        ("y ~ factor(f, labels = 1)", "not taken", "labels"),
        ("y ~ s(f, bs = 're')", r"write \(1 \| g\)", "bs"),
        ("y ~ s(x, z, k = 5)", "a surface has none", "s(x, z, k = 5)"),
        ("y ~ . - ff", "did you mean 'f'", "ff"),
        ("y ~ log(.)", "a term of its own", "."),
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


N_FUZZED = int(os.environ.get("KINLEARN_FORMULAS", 2500))


def test_fuzzed_formulas_give_a_design_or_a_pointed_error():
    rng, n_valid = random.Random(0), 0
    pieces = [
        *"xzfgxzfg0129()+-*:/|~`,. \n\0é^<>=!&'\"\\",
        "||",
        "(1|g)",
        "+x",
        "==",
        "%in%",
        "pi",
        "1e99",
    ]
    pieces += ["log(", "s(", "C(", "offset(", "I(", "poly(", "scale(", "exp(", "factor(", "cbind("]
    pieces += [",2", ",sum", ",by=g", ",k=3", ",ref='a'", ",raw=T", "TRUE", "'a'", "c("]
    seeds = [
        "y~x*f+(1+x|g/f)",
        "~0+s(x)+offset(log(z))+(x||g)",
        "y~(x+z+g)^2-1",
        "y~I(x^2/z>1&f!='a')*poly(x,2)",
        "log(y+1)~scale(exp(-x),2)+C(f,sum):relevel(g,'v')",
        "cbind(y,z)~.-x+s(x,by=g,k=4)+offset(2*z)",
        "y~factor(z,levels=c(9,1,2,3,4))+I(g%in%c('u'))+(pmax(x,2)|f)+(z|f)",
    ]
    for _ in range(N_FUZZED):
        text = list(rng.choice(seeds))
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(len(text))
            text[start : start + rng.randint(0, 1)] = rng.choices(pieces, k=rng.randint(0, 2))
        try:
            design = design_of("".join(text))
        except ValueError as error:
            assert str(error).endswith("^") or ": column " in str(error), "".join(text)  # or a cell
        else:
            n_valid += 1
            assert np.isfinite(design.features).all(), "".join(text)
    assert n_valid > 100


def drawn_arithmetic(rng, depth):
    """Text in which Python orders the operators as R does."""
    if not depth or rng.random() < 0.15:
        return rng.choice(["x", "z", "x", "z", "2.0", "0.5", "-3.0"])
    left, right = (drawn_arithmetic(rng, depth - 1) for _ in range(2))
    forms = ["{} + {}", "{} - {}", "{} * {}", "{} / {}", "{} ** {}", "-{}", "({})", "({}) * ({})"]
    forms += ["({}) - ({})", "({}) / ({})", "abs({})", "pmax({}, {})", "(1.0 * ({} >= {}))"]
    return rng.choice(forms).format(left, right)


def test_drawn_arithmetic_is_pythons_and_its_name_reads_back():
    rng, n_valid = random.Random(0), 0
    known = {name: FRAME[name].to_numpy() * 1.0 for name in "xz"} | {"pmax": np.maximum}
    table = Schema().reading(dict.fromkeys("xz", "number")).read(from_columns(FRAME.to_dict()))[1]
    for text in (drawn_arithmetic(rng, 4) for _ in range(N_FUZZED // 5)):
        try:
            variable = parse_formula(f"{text} ~ 1").response
            found = transformed(table, variable)
        except ValueError as error:
            assert re.search("no column|no value|cannot be taken", str(error)), text
        else:
            n_valid += 1
            np.testing.assert_allclose(found, eval(text, known), 1e-9, 1e-12, err_msg=text)
            assert parse_formula(f"~ {variable}").terms == ((variable,),), text
    assert n_valid > N_FUZZED / 10


def joined(sign, count):
    return "(" + sign.join(f"v{k}" for k in range(count)) + ")"


@pytest.mark.parametrize(
    ("right", "message"),
    [
        *(
            (each * 5000, "nested too deeply")
            for each in ["(", "log(", "C(", "ar1(", "I(-", "I(x^"]
        ),
        ("I(" + "-" * 5000 + "x)", "nested too deeply"),
        (joined("*", 50), "more than 2,000 terms"),
        (joined("+", 70) + "^2", "more than 2,000 terms"),
        (joined("+", 2000) + "^2000", "too long to expand"),
        (joined(":", 2000), "too long to expand"),
        (joined("/", 2000), "too long to expand"),
        ("+".join([joined("*", 10)] * 2000), "too long to expand"),
        (f"({joined('+', 1000)} | {joined('+', 1000)})", "too long to expand"),
        ("I" + joined("+", 50), "over 40 operations"),
        ("I(x %in% c(" + "1, " * 5000 + "1))", "over 40 operations"),
        ("x + " * 60_000, "over 200,000 characters"),
        ("1" * 100_000 + "x +", "ends where"),
        ('"' + '\\"' * 3000, "is not closed"),
    ],
    ids=lambda each: each[:20],
)
def test_expansion_and_nesting_are_bounded(right, message):
    with pytest.raises(ValueError, match=message):
        parse_formula(f"y ~ {right}")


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
