from typing import Annotated

from typer import Option

from kinlearn.cli import _findings, _shared


def means(
    model: _shared.Model,
    factor: _findings.Factors,
    by: _findings.By = None,
    scale: Annotated[
        str,
        Option(metavar="link|response", help="response undoes the link, or a log of the target."),
    ] = "link",
    at: _findings.At = None,
    coverage: _findings.Coverage = 0.95,
    output: _findings.Output = None,
    seed: _shared.Seed = 0,
    as_json: _shared.Json = False,
) -> None:
    """Give a formula's marginal mean at each level of a factor."""
    from kinlearn.workflows.findings import find_means

    _findings.run(find_means, locals())
