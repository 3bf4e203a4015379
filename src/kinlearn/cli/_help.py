"""What `--help` shows: examples, and the options and the commands grouped by purpose.

It uses Click's plain formatter. Typer's panels are slow to load, and their frames fill the screen.
"""

from typing import Any, NamedTuple

from typer.core import TyperCommand, TyperGroup


class HelpPage(NamedTuple):
    """A command's `main` options, which come first and in this order, and its examples."""

    main: str
    examples: list[str]


PAGES = {
    "Fit a model, and use it": {
        "fit": HelpPage(
            "--target --task --formula --family --output",
            [
                "sales.csv --target sales --task shop -o model.npz",
                "trial.csv --formula 'pain ~ arm + (1 | patient)' -o model.npz",
                "daily.csv --target sales --task shop --horizon 14 -o model.npz",
            ],
        ),
        "predict": HelpPage(
            "--output --coverage --groups", ["model.npz new.csv -o predictions.csv"]
        ),
        "forecast": HelpPage(
            "--output --horizon --future --totals --coverage",
            ["model.npz --horizon 7 -o forecast.csv"],
        ),
        "show": HelpPage("--task --rank", ["model.npz", "model.npz --rank shop"]),
        "explain": HelpPage(
            "--output --reasons --plot --row --label", ["model.npz new.csv --reasons 3 -o why.csv"]
        ),
        "demo": HelpPage("--folder", ["--folder flights"]),
    },
    "Test a formula's effects": {
        "means": HelpPage("--by --at --scale --coverage", ["model.npz arm --by week"]),
        "contrasts": HelpPage(
            "--against --by --adjust --at --coverage", ["model.npz arm --against placebo"]
        ),
        "anova": HelpPage("--output", ["model.npz", "smaller.npz larger.npz"]),
        "residuals": HelpPage(
            "--output --kind", ["model.npz trial.csv --kind pearson -o errors.csv"]
        ),
        "simulate": HelpPage(
            "--output --draws --groups", ["model.npz trial.csv --draws 20 -o draws.csv"]
        ),
    },
    "Keep a model up to date": {
        "evaluate": HelpPage(
            "--by --against --fail-on --tolerance --coverage --cluster",
            ["model.npz june.csv --by region --report june.html"],
        ),
        "update": HelpPage(
            "--output --max-changes --by --report",
            ["may.npz june.csv --max-changes 5 -o june.npz"],
        ),
        "diff": HelpPage("", ["may.npz june.npz"]),
        "backtest": HelpPage(
            "--target --task --time --batch-size --horizon",
            ["sales.csv --target sales --task shop --time date"],
        ),
    },
    "Exchange models with other tools": {
        "export": HelpPage(
            "--to --output --dialect --table --layout --prediction-column --check",
            ["model.npz --to sql --table sales -o sales.sql", "model.npz --to table -o terms.csv"],
        ),
        "import": HelpPage(
            "--target --family --output",
            ["rates.csv claims.csv --target n --family poisson -o model.npz"],
        ),
    },
    "Explore a table, or learn from a stream": {
        "embed": HelpPage(
            "--output --components --clusters", ["shops.csv --clusters 3 -o embedding.csv"]
        ),
        "relate": HelpPage(
            "--x --y --top --components --task",
            ["shops.csv", "people.csv --x 'diet_*' --y 'blood_*'"],
        ),
        "stream": HelpPage(
            "--labels --text --output --resume --checkpoint-every",
            ["news.csv --labels topics --text story -o model.npz"],
        ),
    },
}

# An option that is not among a command's main ones goes under the heading that lists it here.
SECTIONS = {
    "Limits on what changes": (
        "--max-changes --shared-changes --freeze --hold-intercepts --max-step --keep-sign"
    ),
    "The kind of model": (
        "--formula --horizon --shape --bands --increasing --decreasing --model --kernel --landmarks "
        "--width --n-features --refine"
    ),
    "The target": (
        "--family --exposure --weight --link --power --target-type --positive --threshold --order"
    ),
    "With a formula": "--residual --zero-inflation --dispersion --inference --ml --quadrature",
    "Learning": "--norm --metric --update -C --average --bits --holdout",
    "The columns": (
        "--columns --drop --keep --categorical --base --missing --keep-wild --keep-case "
        "--label-separator"
    ),
    "Time and validation": "--time --split --compare --no-compare",
    "Reading the file": "--encoding --decimal --date-order",
    "Large tables and speed": "--out-of-core --workers --scheduler --n-jobs --device",
    "Results": "--output --save-model --report --json",
    "Other options": "--seed --help",
}


class HelpfulCommand(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*(str(each.metavar) for each in self._arguments()), "[OPTIONS]"]

    def _arguments(self) -> list[Any]:
        return [each for each in self.params if each.param_type_name == "argument"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        page = next(pages[self.name] for pages in PAGES.values() if self.name in pages)
        with formatter.section("Examples" if page.examples[1:] else "Example"):
            for example in page.examples:  # never wrapped, so that it can be pasted
                formatter.write(f"  kinlearn {self.name} {example}\n")
        _write(formatter, "Arguments", [(each.metavar, each.help) for each in self._arguments()])
        left = [each for each in self.get_params(ctx) if each.param_type_name == "option"]
        for title, flags in ({"Main options": page.main} | SECTIONS).items():
            own = [each for flag in flags.split() for each in left if flag in each.opts]
            left = [each for each in left if each not in own]
            _write(formatter, title, [each.get_help_record(ctx) for each in own])


class HelpfulGroup(TyperGroup):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for title, pages in PAGES.items():
            names = [name for name in pages if name in self.commands]
            _write(formatter, title, [(n.ljust(width), self.commands[n].help) for n in names])
        _write(formatter, "Options", [each.get_help_record(ctx) for each in self.get_params(ctx)])


def _write(formatter: Any, title: str, rows: list[Any]) -> None:
    if rows:
        with formatter.section(title):
            formatter.write_dl(rows, col_max=24)
