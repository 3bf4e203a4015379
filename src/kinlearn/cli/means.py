from typing import Annotated

from typer import Option

from kinlearn.cli import _findings, _shared


def means(
    model: _shared.Model,
    factor: _findings.Factors,
    by: _findings.By = None,
    scale: Annotated[
        str,
        Option(
            metavar="link|response",
            help="link is the model's scale, such as log odds. response is the target's own.",
        ),
    ] = "link",
    at: _findings.At = None,
    coverage: _findings.Coverage = 0.95,
    output: _findings.Output = None,
    seed: _shared.Seed = 0,
    as_json: _shared.Json = False,
) -> None:
    """Give the adjusted (marginal) mean at each level of a factor."""
    from kinlearn.workflows.findings import find_means

    _findings.run(find_means, locals())
