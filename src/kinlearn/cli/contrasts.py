from typing import Annotated

from typer import Option

from kinlearn.cli import _findings, _shared


def contrasts(
    model: _shared.Model,
    factor: _findings.Factors,
    by: _findings.By = None,
    against: Annotated[
        list[str] | None,
        Option(metavar="LEVEL", help="Compare with this control alone. Give one for each factor."),
    ] = None,
    adjust: Annotated[
        str,
        Option(
            metavar="tukey|dunnett|holm|bonferroni|none",
            help="How to allow for many comparisons. Against a control, tukey becomes dunnett.",
        ),
    ] = "tukey",
    at: _findings.At = None,
    coverage: _findings.Coverage = 0.95,
    output: _findings.Output = None,
    seed: _shared.Seed = 0,
    as_json: _shared.Json = False,
) -> None:
    """Test the differences between a formula's marginal means."""
    from kinlearn.workflows.findings import find_contrasts

    _findings.run(find_contrasts, locals())
