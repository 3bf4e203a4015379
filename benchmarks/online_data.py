"""The multilabel text streams."""

import numpy as np
import polars as pl
from common import DATA
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import MultiLabelBinarizer


def rcv1():
    """X, Y and the frame, shuffled. The subsets share some rows: pool them for timing only."""
    frame = pl.read_parquet(DATA / "rcv1v2_subsets.parquet").sample(
        fraction=1, shuffle=True, seed=0
    )
    starts = np.r_[0, frame["indices"].list.len().cum_sum()].astype(np.int32)
    values = frame["values"].explode().to_numpy().astype(np.float64)
    X = sparse.csr_matrix(
        (values, frame["indices"].explode().to_numpy(), starts), (len(frame), 47_236)
    )
    return X.sorted_indices(), MultiLabelBinarizer().fit_transform(frame["topics"].to_list()), frame


def rcv1_parts(frame):
    """Rows to tune on, which are subset 2 less the stories that recur in subset 1; and subset 1."""
    subset, keys = frame["subset"].to_numpy(), frame["indices"].hash()
    unseen = ~keys.is_in(keys.filter(subset == 1).to_list()).to_numpy()
    return np.flatnonzero((subset == 2) & unseen), np.flatnonzero(subset == 1)


def reuters():
    """Word weights are 1 + log(count) at unit length, which needs no look ahead."""
    frame = pl.read_parquet(DATA / "reuters21578_modapte.parquet")
    frame = frame.sample(fraction=1, shuffle=True, seed=0)
    text = frame["title"].fill_null("") + "\n" + frame["body"].fill_null("")
    X = TfidfVectorizer(use_idf=False, sublinear_tf=True).fit_transform(text.to_list())
    return X.sorted_indices(), MultiLabelBinarizer().fit_transform(frame["topics"].to_list()), frame


def write_lines(path, X, Y, bar=""):
    """svmlight with six digits a value; with bar="| ", Vowpal Wabbit's format."""
    with open(path, "w") as file:
        for start, stop, y in zip(X.indptr, X.indptr[1:], Y, strict=False):
            entries = zip(X.indices[start:stop].tolist(), X.data[start:stop].tolist(), strict=True)
            features = " ".join(f"{index}:{value:.6g}" for index, value in entries)
            file.write(f"{','.join(map(str, np.flatnonzero(y)))} {bar}{features}\n")
