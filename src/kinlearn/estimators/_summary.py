"""A fitted mixed model as text."""

from typing import Any

import polars as pl

from kinlearn.mixed import inference
from kinlearn.mixed.fit import MixedFit


class Summary(str):
    """Text that shows as itself at a prompt."""

    def __repr__(self) -> str:
        return str(self)


def _cell(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else f"{value:.4g}"


def _table(title: str, frame: pl.DataFrame) -> list[str]:
    if frame.is_empty():
        return []
    columns = []
    for column in (each for each in frame if each.null_count() < len(each)):
        cells = [column.name, *map(_cell, column)]
        align = str.ljust if column.dtype == pl.String else str.rjust
        width = max(map(len, cells))
        columns.append([align(cell, width) for cell in cells])
    return ["", title, *("  " + "  ".join(row).rstrip() for row in zip(*columns, strict=True))]


def summarise(fit: MixedFit, formula: str, event: str | None) -> Summary:
    family, parameters = fit.family, inference.own_parameters(fit.family, fit)
    remarks, fit = [*inference.equation_notes(fit), *fit.cautions, *fit.notes], fit.whole
    terms = fit.terms
    method = "REML" if fit.reml else "maximum likelihood"
    method += f" ({fit.approximation})" if fit.approximation else ""
    own = [f"{name} {value:.4g}" for name, value in parameters.items()]
    own += [] if family.has_usual_link else [f"{family.link.name} link"]
    sizes = [
        f"{len(g.values):,} levels of {terms.grouping_name(g.grouping)}" for g in fit.effects.groups
    ]
    if noise := fit.correlated:
        sizes.append(f"noise {noise.term} in {noise.n_series:,} series")
    state = "converged" if fit.converged else "DID NOT CONVERGE"
    ratio = f"; ratio is the {family.ratio}" if family.ratio else ""
    fixed = inference.fixed_effects(fit)
    tested = "std_error" if (fit.inference.widening == 1).all() else "adjusted_error"
    first = dict.fromkeys(["term", "estimate", "std_error", tested, "df"])
    fixed = fixed.select(*first, pl.exclude(*first, "adjusted_error"))
    criteria = f"AIC {fit.aic:.2f}, BIC {fit.bic:.2f}"
    lines = [
        f"Mixed model: {formula}",
        *[f"The event is {event!r}"] * (event is not None),
        ", ".join([f"Family {family.public_name}", *own, f"by {method}"]),
        ", ".join([f"{fit.n_rows:,} rows", *sizes]),
        f"Log-likelihood {fit.log_likelihood:.2f}, {criteria}, {state} in {fit.n_iter} iterations",
        f"Inference: {fit.inference.title}. Tests use {tested} and df.",
        *_table(f"Fixed effects, with 95% intervals{ratio}", fixed),
        *_table(
            "Random effects" if fit.effects.groups or not noise else "Noise",
            inference.variance_components(fit),
        ),
        *_table("Correlations", inference.correlations(fit)),
        *(
            _table("Shares of variance", inference.variance_shares(fit))
            if len(fit.shares) > 1
            else []
        ),
    ]
    return Summary("\n".join(lines + [""] * bool(remarks) + remarks))
