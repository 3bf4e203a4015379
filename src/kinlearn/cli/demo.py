from typing import Annotated

from typer import Option

import kinlearn
from kinlearn.cli import _shared


def demo(
    folder: Annotated[
        str, Option(metavar="DIR", help="Where to write the demo's files.")
    ] = "kinlearn-demo",
    seed: _shared.Seed = 0,
    as_json: _shared.Json = False,
) -> None:
    """Run fit and predict on New York's flights."""
    from kinlearn.report import terminal

    console = _shared.console()
    console.quiet = as_json
    terminal.say(
        console,
        "Will a flight that is leaving New York arrive over 15 minutes late? One task per destination.",
    )

    def announce(command: str) -> None:
        terminal.say(console)
        terminal.say(console, f"$ {command}", "bold cyan")

    with _shared.progress_bar() as progress:
        result = kinlearn.demo(
            folder,
            seed=seed,
            progress=progress,
            on_command=announce,
            on_fit=lambda fitted: terminal.print_fit(console, fitted.to_dict()),
        )
    rows = result.predictions
    terminal.say(console, f"Wrote {len(rows):,} predictions. The first:")
    terminal.print_table(console, rows.columns, rows.head(5).rows())
    terminal.say(console)
    terminal.say(
        console,
        "Repeat these two commands on your own file; 'kinlearn show MODEL' lists the coefficients.",
    )
    if as_json:
        _shared.print_json(
            {"commands": result.commands, "fit": result.fit.to_dict(), "n_predictions": len(rows)}
        )
