"""The results of `embed` and `relate` as terminal text."""

from typing import Any

from rich.console import Console

from kinlearn.report.terminal import print_table, say

_LEVEL, _MOST_DRIVERS, _LEAST_SHARE = 0.05, 4, 0.05


def print_embedding(console: Console, result: dict[str, Any]) -> None:
    variances = result["explained_variance"]
    say(
        console,
        f"Embedded {result['n_rows']:,} rows of {len(result['columns']):,} columns.",
        "bold",
    )
    _print_notes(console, result)
    print_table(console, ["component", "variance"], enumerate(variances, 1))
    if sizes := result["cluster_sizes"]:
        say(console)
        print_table(console, ["cluster", "rows"], ([k, f"{n:,}"] for k, n in enumerate(sizes, 1)))


def print_pairs(console: Console, result: dict[str, Any], most: int) -> None:
    pairs = result["pairs"]
    found = sum(pair["q_value"] <= _LEVEL for pair in pairs)
    say(
        console,
        f"{found:,} of {len(pairs):,} pairs of columns are dependent, at a false discovery rate "
        f"of {_LEVEL:.0%}.",
        "bold",
    )
    _print_notes(console, result)
    print_table(
        console,
        ["column", "with", "RDC", "Pearson", "q-value", "rows"],
        (
            [
                pair["x"],
                pair["y"],
                f"{pair['rdc']:.3f}",
                "" if pair["pearson"] is None else f"{pair['pearson']:+.3f}",
                "<0.001" if pair["q_value"] < 0.001 else f"{pair['q_value']:.3f}",
                f"{pair['n_rows']:,}",
            ]
            for pair in pairs[:most]
        ),
    )
    if len(pairs) > most:
        say(console, f"The first {most:,}; --top shows more, and --json has all.")


def print_views(console: Console, result: dict[str, Any]) -> None:
    components = result["components"]
    real = [c["p_value"] * len(components) <= _LEVEL for c in components]
    say(
        console,
        f"{sum(real)} of {len(components)} components hold up on {result['n_held_out']:,} "
        f"held-out rows, of {result['n_rows']:,}.",
        "bold",
    )
    _print_notes(console, result)
    figures = ("correlation", "p_value", "training_correlation", "linear_correlation")
    print_table(
        console,
        ["component", "held-out correlation", "p-value", "in training", "linear CCA, held out"],
        ([k, *(f"{c[name]:.3f}" for name in figures)] for k, c in enumerate(components, 1)),
    )
    for number, (component, holds) in enumerate(zip(components, real, strict=True), 1):
        if holds:
            say(console)
            say(console, f"Component {number} is driven by")
            for side in "xy":
                say(console, f"  {side}: {_drivers(component[f'{side}_columns'])}")


def _drivers(shares: dict[str, float]) -> str:
    largest = list(shares.items())[:_MOST_DRIVERS]
    least = _LEAST_SHARE * largest[0][1]
    return ", ".join(f"{name} ({share:.0%})" for name, share in largest if share >= least)


def _print_notes(console: Console, result: dict[str, Any]) -> None:
    for note in result["notes"]:
        say(console, f"  {note}")
    say(console)
