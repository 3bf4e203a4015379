from typing import Annotated

from typer import Option

import kinlearn
from kinlearn.cli import _shared


def simulate(
    model: _shared.Model,
    data: _shared.Data,
    output: _shared.TableOutput = "-",
    draws: Annotated[int, Option(metavar="N", help="How many targets to draw for each row.")] = 1,
    groups: Annotated[
        str,
        Option(metavar="new|fitted", help="Draw the random effects anew, or keep the estimates."),
    ] = "new",
    encoding: _shared.Encoding = None,
    decimal: _shared.Decimal = None,
    date_order: _shared.DateOrder = None,
    seed: _shared.Seed = 0,
    as_json: _shared.Json = False,
) -> None:
    """Draw new targets for a table's rows from a formula's model."""
    _shared.write_rows(kinlearn.simulate, locals(), "draws")
