from typing import Annotated

from typer import Option

import kinlearn
from kinlearn.cli import _shared


def residuals(
    model: _shared.Model,
    data: _shared.Data,
    output: _shared.TableOutput = "-",
    kind: Annotated[
        str,
        Option(
            metavar="response|pearson|deviance|normalized",
            help="response is actual minus fitted. The others are scaled to a variance near 1.",
        ),
    ] = "response",
    encoding: _shared.Encoding = None,
    decimal: _shared.Decimal = None,
    date_order: _shared.DateOrder = None,
    seed: _shared.Seed = 0,
    as_json: _shared.Json = False,
) -> None:
    """Give each row's residual under a formula's model."""
    _shared.write_rows(kinlearn.residuals, locals(), "residuals")
