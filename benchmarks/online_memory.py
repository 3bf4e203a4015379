"""The peak memory of `stream`, with the same rows once and ten times over. Nothing is timed."""

import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl
from common import table
from online_data import rcv1, reuters, write_lines


def peak(path, **settings):
    code = (
        "import common, kinlearn;"
        f"result = kinlearn.stream({str(path)!r}, output={str(path) + '.npz'!r}, **{settings!r});"
        "print(result.n_rows, common.peak_memory())"
    )
    output = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parent)
    return tuple(map(int, output.split()))


def report():
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows"
        write_lines(path, *rcv1()[:2])
        stories = reuters()[2].select(pl.col("topics").list.join(","), "title", "body")
        text = {"labels": "topics", "text": ["title", "body"]}
        for name, header, rows, settings in [
            ("RCV1, svmlight", "", path.read_text(), {}),
            (
                "Reuters, text in CSV",
                "topics,title,body\n",
                stories.write_csv(include_header=False),
                text,
            ),
        ]:
            peaks = []
            for repeats in (1, 1, 10):  # the first run may compile
                path.write_text(header + rows * repeats, "utf-8")
                peaks.append(peak(path, **settings))
            cells = [f"{size / 1e6:.0f} MB for {n_rows:,} rows" for n_rows, size in peaks[1:]]
            lines.append([name, *cells, f"{peaks[2][1] / peaks[1][1]:.2f}"])
    return table(["stream", "once", "ten times over", "ratio"], lines)
