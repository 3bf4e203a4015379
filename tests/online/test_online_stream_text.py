"""Sentences in a stream: finding them, weighing their words, and naming those behind a label."""

import numpy as np
import polars as pl
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

import kinlearn
from kinlearn.tables.hashing import hash_words, split_words
from kinlearn.tables.text import holds_sentences

CLUES = {"farm": "wheat", "fuel": "Pétrole", "bank": "loan"}


def letters(n=600, seed=0):
    """One word gives each topic away, and the size says whether a letter is about banks."""
    random = np.random.default_rng(seed)
    topics = random.choice(list(CLUES), n)
    filler = [" ".join(f"w{k}" for k in random.zipf(1.5, 8) % 200) for _ in range(n)]
    return pl.DataFrame(
        {
            "id": np.arange(n) + 1000 * seed,
            "body": [f"The {CLUES[t]}, {words}." for t, words in zip(topics, filler, strict=True)],
            "size": random.normal(size=n) + 2 * (topics == "bank"),
            "label": random.choice(["north", "south"], n),
            "sent": np.datetime64("2024-01-01") + random.integers(300, size=n),
            "topic": topics,
        }
    )


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([f"the parcel came {k} days late" for k in range(50)], True),
        ([f"посылка опоздала на {k} дней" if k % 3 else None for k in range(50)], True),
        ([f"I strongly agree with option {k % 5}" for k in range(500)], False),
        ([f"Ann Smith{k}" for k in range(50)], False),
        ([f"a/b/c/d/e-{k}" for k in range(50)], False),
        ([None, "NA"] * 25, False),
        (list(range(50)), False),
    ],
)
def test_what_counts_as_sentences(cells, expected):
    assert holds_sentences(pl.Series(cells)) == expected


def test_sentences_are_found_and_ids_left_out():
    result, fresh = kinlearn.stream(letters(), "topic"), letters(seed=1)
    recipe = result.model.recipe
    assert (recipe.text, list(recipe.kinds)) == (["body"], ["size", "label", "sent"])
    assert (result.predict(fresh.drop("id"))["prediction"] == fresh["topic"]).mean() > 0.97
    with pytest.warns(UserWarning, match="looks like a row number"):
        named = kinlearn.stream(letters(), "topic", columns="id", categorical="body").model
    assert named.recipe.kinds == {"id": "number", "body": "category"}


def test_words_are_weighed_as_by_tf_idf_of_the_rows_so_far():
    frame = letters(200).select("body", "topic")
    model = kinlearn.stream(frame, "topic", holdout=0).model
    entries, _ = next(model.batches(frame, kinlearn.tables.table.Dialect()))
    ours = model.rows_to_score(entries).matrix().toarray()
    theirs = TfidfVectorizer(sublinear_tf=True).fit_transform(frame["body"]).toarray()
    np.testing.assert_allclose(ours @ ours.T, theirs @ theirs.T, atol=1e-5)


def test_words_are_split_as_they_are_hashed():
    texts = pl.Series(["A_b c—d, e\u0301 ２０ 東京!x", "it's 3.5\t%", "", None])
    for text, words in zip(texts, split_words(texts), strict=True):
        whole = hash_words(pl.Series([text], dtype=pl.String), 20).ids
        assert whole.tolist() == (hash_words(words, 20).ids.tolist() if len(words) else [])


@pytest.mark.parametrize("label", [None, "farm"])
def test_explain_adds_up_to_the_score_and_names_the_rows_own_words(label, tmp_path):
    kinlearn.stream(letters(), "topic", output=(path := tmp_path / "m.npz"))
    fresh = letters(40, 1)
    fresh[0, "body"], fresh[0, "label"] = None, "west"
    parts, predicted = kinlearn.explain(path, fresh, label=label), kinlearn.predict(path, fresh)
    columns = ["baseline", "size", "label (column)", "sent", "words"]
    assert parts.columns == [*columns, "score", "label", "for", "against"]
    assert parts["label"].to_list() == (
        [label] * 40 if label else predicted["prediction"].to_list()
    )
    scores = [predicted[row, f"score_{name}"] for row, name in enumerate(parts["label"])]
    for found in (parts["score"], parts.select(columns).sum_horizontal()):
        np.testing.assert_allclose(found, scores, atol=1e-4)
    assert parts.select("label (column)", "words", "for", "against").row(0) == (0, 0, "", "")
    for topic, row in zip(fresh["topic"][1:], parts[1:].iter_rows(named=True), strict=True):
        side, sign = ("for", "+") if row["label"] == topic else ("against", "-")
        assert row[side].startswith(f"{CLUES[topic].lower()} {sign}")


def test_explain_from_the_command_and_for_svmlight(command, tmp_path):
    (tmp_path / "rows").write_text("1 3:1 9:0.1\n2 5:1 9:0.1\n" * 30)
    kinlearn.stream("rows", output="m.npz")
    assert command("explain", "m.npz", "rows", "--label", "2", "-o", "parts.parquet").status == 0
    parts = pl.read_parquet("parts.parquet")
    assert parts[0, "against"].startswith("3 -") and parts[1, "for"].startswith("5 +")
    np.testing.assert_allclose(
        parts["score"], kinlearn.predict("m.npz", "rows")["score_2"], atol=1e-4
    )
    assert command("explain", "m.npz", "rows", "--plot", "row.svg").status == 0
    assert "no label '7'" in command("explain", "m.npz", "rows", "--label", "7").err


def test_fit_names_stream_for_sentences():
    frame = letters(300).select("body", "size", "topic")
    for rows in (frame, pl.concat([frame, frame[:120]])):  # in the second, sentences recur
        result = kinlearn.fit(rows, "topic", compare=False)
        said = " ".join(result.to_dict()["notes"])
        assert "kinlearn stream --labels topic" in said and "--task" not in said
        assert "left out" in said and "body" not in result.model.columns
    assert "body" in kinlearn.fit(rows, "topic", keep="body", compare=False).model.columns
    with pytest.raises(ValueError, match=r"sentences in 'body'.* kinlearn stream"):
        kinlearn.fit(frame.drop("size"), "topic")
    with pytest.raises(ValueError, match="--label is for a model made by kinlearn stream"):
        kinlearn.explain(result, frame, label="farm")
