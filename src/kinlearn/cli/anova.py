from typing import Annotated

from typer import Argument

from kinlearn.cli import _findings, _shared


def anova(
    model: _shared.Model,
    other: Annotated[
        str | None,
        Argument(metavar="[MODEL2]", help="A larger or smaller model to test it against."),
    ] = None,
    output: _findings.Output = None,
    seed: _shared.Seed = 0,
    as_json: _shared.Json = False,
) -> None:
    """Test each term of a formula, or one model against another."""
    from kinlearn.workflows.findings import find_tests

    _findings.run(find_tests, locals())
