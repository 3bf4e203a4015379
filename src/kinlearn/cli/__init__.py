"""The `kinlearn` command. Numerics are imported inside each command, so that help is instant."""

import os
import sys
import warnings
from collections import Counter
from copy import copy
from functools import cache, partial
from typing import Annotated, Any

import typer
from typer.core import TyperOption

import kinlearn
from kinlearn.cli import (
    anova,
    backtest,
    contrasts,
    demo,
    diff,
    embed,
    evaluate,
    explain,
    export,
    fit,
    forecast,
    importing,
    means,
    predict,
    relate,
    residuals,
    show,
    simulate,
    stream,
    update,
)
from kinlearn.cli._help import HelpfulCommand, HelpfulGroup


class _Command(HelpfulCommand):
    """A command that refuses a repeated option, of which Typer would silently keep the last value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count > 1 and isinstance(option, TyperOption) and not option.multiple:
                if not option.is_flag:
                    ctx.fail(f"{option.opts[0]} takes one value, but was given {count} times.")
                if option.secondary_opts:
                    ctx.fail(f"Give {option.opts[0]} or {option.secondary_opts[0]}, and only once.")
        return super().parse_args(ctx, args)


app = typer.Typer(
    cls=HelpfulGroup,
    help="Fit, test and refresh models of grouped data, such as shops, patients or policies. Start "
    "with 'kinlearn demo'. 'kinlearn COMMAND --help' gives examples and options.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (
    fit.fit,
    predict.predict,
    forecast.forecast,
    show.show,
    means.means,
    contrasts.contrasts,
    anova.anova,
    residuals.residuals,
    simulate.simulate,
    explain.explain,
    export.export,
    importing.import_model,
    evaluate.evaluate,
    update.update,
    diff.diff,
    backtest.backtest,
    embed.embed,
    relate.relate,
    stream.stream,
    demo.demo,
):
    app.command(_command.__name__.removesuffix("_model"), cls=_Command)(_command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"kinlearn {kinlearn.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


def _complain(kind: str, message: object) -> None:
    from kinlearn.report.terminal import plain

    # Only an indented line, such as the mark under a formula's fault, keeps a line of its own.
    lines = (str(plain(" ".join(line.splitlines()))) for line in str(message).split("\n    "))
    print(f"{kind}: " + "\n    ".join(lines), file=sys.stderr)


def _flush() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        # Python flushes again as it ends, and would print a second complaint.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Bad input ends it with one sentence and status 1."""
    # Typer prepares every command's options, which takes longer than a small job.
    chosen, first = copy(app), (sys.argv[1:] if arguments is None else arguments)[:1]
    own = [each for each in app.registered_commands if each.name in first]
    chosen.registered_commands = own or app.registered_commands
    for channel in (sys.stdout, sys.stderr):
        if hasattr(channel, "reconfigure"):
            channel.reconfigure(errors="replace")
    with warnings.catch_warnings():
        warn_once = cache(partial(_complain, "Warning"))
        warnings.showwarning = lambda message, *_, **__: warn_once(str(message))
        try:
            try:
                chosen(arguments, prog_name="kinlearn")
            finally:
                _flush()
        except BrokenPipeError:  # the reader, such as head, has all that it wants
            pass
        except OSError as error:
            _complain("Error", f"{error.filename}: {error.strerror}." if error.filename else error)
        except ValueError as error:
            _complain("Error", error)
        except MemoryError:
            _complain("Error", "There is not enough memory: use fewer rows or columns.")
    sys.exit(1)
