"""What `means`, `contrasts` and `anova` say."""

from typing import Any

from kinlearn.report.blocks import Blocks, Grid, Line, cell_of, notes

_TITLES = {"std_error": "std. error", "p_value": "p"}
_TITLES |= {"ratio_lower": "ratio lower", "ratio_upper": "ratio upper"}
_FIRST_FIGURES = ("estimate", "statistic")


def describe_finding(finding: dict[str, Any]) -> Blocks:
    rows = next(finding[name] for name in ("means", "contrasts", "tests") if name in finding)
    yield Line(finding["title"], "heading")
    if rows:
        header = [_TITLES.get(name, name) for name in rows[0]]
        yield Grid(header, ([_cell(*each) for each in row.items()] for row in rows))
    else:
        yield Line("The formula has no term but the intercept.")
    yield Line()
    yield Line(f"Inference: {finding['inference']}.")
    yield from notes(filter(None, [*finding["notes"], finding["caution"]]))


def _cell(name: str, value: Any) -> Any:
    return "not estimable" if value is None and name in _FIRST_FIGURES else cell_of(name, value)
