"""Advice names the cause, applies to the case, and can be pasted into a shell."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import kinlearn
from kinlearn.tables.tallies import MAX_LEVELS


@pytest.fixture
def genes():
    rng, row = np.random.default_rng(0), np.arange(120)
    y, x = row % 3 + rng.normal(0, 0.3, 120), rng.normal(size=120)
    return pl.DataFrame({"gene": ["AA", "Aa", "aa"] * 40, "x": x, "y": y, "site": row // 12})


@pytest.mark.parametrize(
    "run",
    [
        lambda t, **o: kinlearn.fit(t, formula="y ~ gene + (1 | site)", compare=False, **o),
        lambda t, **o: kinlearn.fit(t, "gene", model="ridge", compare=False, **o),
        lambda t, **o: kinlearn.embed(t.select("gene"), n_features=10, **o),
        lambda t, **o: kinlearn.relate(t, x="gene", y="y", components=1, n_features=10, **o),
    ],
)
def test_levels_that_merge_into_one_name_the_way_out(run, genes):
    with pytest.raises(ValueError, match=r"'gene' differ only by letter case.*--keep-case"):
        run(genes)
    assert run(genes, keep_case=True).model.keep_case


def test_a_feature_that_merges_into_nothing_names_the_way_out(genes):
    assert "--keep-case" in " ".join(kinlearn.fit(genes, "y", compare=False).model.notes)


def test_a_constant_is_not_blamed_on_case(genes):
    with pytest.raises(ValueError, match="nothing to learn"):
        kinlearn.fit(genes.with_columns(gene=pl.lit("AA")), "gene")


@pytest.mark.parametrize("options", [[], ["--report", "r.html"]])
def test_an_update_offers_a_report_only_if_it_writes_none(options, genes, command):
    kinlearn.fit(genes, "y", drop="gene", compare=False, output="m.npz")
    genes.with_columns(y=pl.col("y") + 5 * pl.col("x")).write_csv("new.csv")
    status, out, _ = command("update", "m.npz", "new.csv", "-o", "n.npz", "--no-compare", *options)
    assert status == 0 and ("pass --report" in out) == (not options)
    assert not options or "pass --report" not in Path("r.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"formula": "y ~ x", "compare": True}, "write s(x)"),
        ({"target": "y", "model": "lasso"}, "--shape auto in place of --model."),
    ],
)
def test_curves_are_offered_in_a_way_that_the_fit_would_accept(options, advice, few_folds):
    x, noise = np.random.default_rng(0).normal(size=(2, 400))
    result = kinlearn.fit(pl.DataFrame({"x": x, "y": abs(x) + 0.1 * noise}), **options)
    assert advice in " ".join(result.comparison.verdict)


def test_a_kernel_for_a_number_is_not_blamed_on_the_model(genes):
    with pytest.raises(ValueError, match="labels: leave out --kernel, or"):
        kinlearn.fit(genes, "y", kernel="rbf")


def test_a_grouping_that_merges_into_one_level_names_the_way_out(genes):
    with pytest.raises(ValueError, match=r"'gene' differ only by letter case.*--keep-case"):
        kinlearn.fit(genes, formula="y ~ x + (1 | gene)", compare=False)


def test_an_advised_grouping_can_be_pasted_into_the_formula(genes):
    table = genes.rename({"site": "Site ID"})
    with pytest.raises(ValueError, match=r"add \(1 \| `Site ID`\),"):
        kinlearn.fit(table, formula="y ~ x", task="Site ID")
    assert kinlearn.fit(table, formula="y ~ x + (1 | `Site ID`)", compare=False).model.groupings


def test_hints_are_quoted_and_go_with_the_options_given():
    rng, row = np.random.default_rng(0), np.arange(3 * (MAX_LEVELS + 20))
    towns = [f"town {k}" for k in row // 3]
    table = pl.DataFrame({"Town, county": towns, "g": row % 3, "y": rng.poisson(0.7, len(row))})

    def notes(**options):
        return " ".join(kinlearn.fit(table, "y", "g", compare=False, **options).model.notes)

    assert """--task '"Town, county"'""" in (found := notes()) and "--family poisson" in found
    assert "cut to" in (found := notes(model="ridge")) and "--" not in found.split("cut to")[1]
    assert "--family" not in found


def test_levels_that_merge_within_another_grouping_name_the_way_out(genes):
    notes = kinlearn.fit(genes, "y", "site/gene", compare=False).model.notes
    assert any("site:gene" in note and "--keep-case" in note for note in notes)
