"""What `embed` and `relate` say."""

from typing import Any

from kinlearn._base.words import counted
from kinlearn.report.blocks import Blocks, Grid, Line, notes
from kinlearn.report.terminal import printer

LEVEL = 0.05
_MOST_DRIVERS, _LEAST_SHARE = 4, 0.05

_MOST_PAIRS = 30
_CLEAR_ERRORS, _LEAST_GAIN, _MOST_KEPT = 3, 0.01, 0.5


def _opening(headline: str, result: dict[str, Any]) -> Blocks:
    yield Line(headline, "headline")
    yield from notes(result["notes"])
    yield Line()


def _figure(entry: dict[str, Any], name: str) -> str:
    is_tiny = name in ("p_value", "q_value") and entry[name] < 0.001
    return "<0.001" if is_tiny else f"{entry[name]:.3f}"


def describe_embedding(result: dict[str, Any]) -> Blocks:
    yield from _opening(
        f"Embedded {result['n_rows']:,} rows of {counted(len(result['columns']), 'column')}.",
        result,
    )
    yield Grid(["component", "variance"], enumerate(result["explained_variance"], 1))
    yield Line()
    yield from _neighbours_kept(result["neighbours"], result["width"])
    if sizes := result["cluster_sizes"]:
        yield Line()
        yield Line(
            f"The {len(sizes):,} clusters have from {min(sizes):,} to {max(sizes):,} rows.",
            "verdict",
        )
        yield Grid(["cluster", "rows"], ([k, f"{n:,}"] for k, n in enumerate(sizes, 1)))


def _neighbours_kept(kept: dict[str, Any] | None, width: float) -> Blocks:
    if kept is None:
        yield Line(f"There are too few rows to check the components on. The width is {width:g}.")
        return
    yield Line(
        f"At width {width:g}, the components keep {kept['kernel']:.1%} of a held-out row's "
        f"{kept['n_neighbours']} nearest neighbours among {kept['n_fitted']:,} rows. Linear PCA "
        f"keeps {kept['linear']:.1%}, and chance {kept['chance']:.1%}.",
        "verdict",
    )
    gain = kept["kernel"] - kept["linear"]
    if abs(gain) <= max(_CLEAR_ERRORS * kept["difference_error"], _LEAST_GAIN):
        yield Line("There is no clear difference from linear PCA.", "verdict")
    else:
        yield Line(f"That is {'better' if gain > 0 else 'worse'} than linear PCA.", "verdict")
    if kept["kernel"] < _MOST_KEPT:
        yield Line("Most neighbours are lost. More --components would keep more.", "hint")


def describe_pairs(result: dict[str, Any], top: int) -> Blocks:
    pairs = result["pairs"]
    found = sum(pair["q_value"] <= LEVEL for pair in pairs)
    yield from _opening(
        f"{found:,} of {len(pairs):,} pairs of columns are dependent, at a false discovery rate "
        f"of {LEVEL:.0%}.",
        result,
    )
    if len(pairs) > top:
        yield Line(f"The first {top:,}:")
    yield Grid(
        ["column", "with", "RDC", "Pearson", "q-value", "rows"],
        (
            [
                pair["x"],
                pair["y"],
                f"{pair['rdc']:.3f}",
                "" if pair["pearson"] is None else f"{pair['pearson']:+.3f}",
                _figure(pair, "q_value"),
                f"{pair['n_rows']:,}",
            ]
            for pair in pairs[:top]
        ),
    )
    if len(pairs) > top:
        yield Line("--top shows more, and --json has all.", "hint")


def holding_up(components: list[dict[str, Any]]) -> list[int]:
    """The numbers of the significant components, by Bonferroni's rule."""
    return [k for k, c in enumerate(components, 1) if c["p_value"] * len(components) <= LEVEL]


def describe_views(result: dict[str, Any]) -> Blocks:
    components = result["components"]
    real = holding_up(components)
    yield from _opening(
        f"{len(real)} of {len(components)} components hold up on {result['n_held_out']:,} "
        f"held-out rows, of {result['n_rows']:,}.",
        result,
    )
    titles = {
        "correlation": "held-out correlation",
        "tested_correlation": "as tested" if result["split"] == "tasks" else "of changes",
        "p_value": "p-value",
        "training_correlation": "in training",
        "linear_correlation": "linear CCA, held out",
    }
    figures = [name for name in titles if name in components[0]]
    yield Grid(
        ["component", *(titles[name] for name in figures)],
        ([k, *(_figure(c, name) for name in figures)] for k, c in enumerate(components, 1)),
    )
    if real:
        ours, linear = (components[0][name] for name in ("correlation", "linear_correlation"))
        finding = "is as good here" if linear >= ours - 0.02 else "finds less"
        yield Line()
        yield Line(
            f"Linear CCA {finding}: its first component's correlation is {linear:.3f}, against "
            f"{ours:.3f}.",
            "verdict",
        )
    for number in real:
        yield Line()
        yield Line(f"Component {number} is driven by")
        for side in "xy":
            yield Line(f"  {side}: {_drivers(components[number - 1][f'{side}_columns'])}")


def describe_relation(result: dict[str, Any]) -> Blocks:
    return describe_views(result) if result["components"] else describe_pairs(result, _MOST_PAIRS)


def _drivers(shares: dict[str, float]) -> str:
    largest = list(shares.items())[:_MOST_DRIVERS]
    least = _LEAST_SHARE * largest[0][1]
    return ", ".join(f"{name} ({share:.0%})" for name, share in largest if share >= least)


print_embedding, print_pairs = printer(describe_embedding), printer(describe_pairs)
print_views = printer(describe_views)
