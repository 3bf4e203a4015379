"""The options of `fit` that ask for a mixed model, checked against each other and against the table."""

import re
from dataclasses import dataclass, replace
from typing import Any

from kinlearn._base.validation import check_choice, check_number
from kinlearn.datasets.dataset import Dataset
from kinlearn.datasets.roles import Roles
from kinlearn.datasets.sample import Sample
from kinlearn.families.links.table import LINKS, PROBABILITY_LINKS
from kinlearn.families.table import GAUSSIAN, NUMBER_FAMILIES, number_family, usual_family
from kinlearn.model.mixed import MixedModel
from kinlearn.model.table_model import TableModel
from kinlearn.selection.families import possible_families, suggestion
from kinlearn.selection.mixed import Mixed
from kinlearn.selection.shapes import SHAPES, sample_rows
from kinlearn.tables.letter_case import refuse_merged_levels
from kinlearn.tables.table import fold, quoted
from kinlearn.tables.tallies import NumberTally
from kinlearn.terms.encodings import MAX_LEVELS, CategoryEncoding
from kinlearn.terms.formula import Variable, in_formula, parse_formula
from kinlearn.terms.recipe import Recipe
from kinlearn.trees.boosting import lightgbm
from kinlearn.workflows._options import as_name


@dataclass(frozen=True)
class MixedRequest:
    formula: str | None
    link: str | None
    family: str | None
    power: float | None
    exposure: str | None
    weight: str | None
    shape: str | None  # None for linear

    @classmethod
    def of(
        cls,
        formula: Any,
        family: Any,
        link: Any,
        power: Any,
        exposure: Any,
        weight: Any,
        shape: str,
    ) -> "MixedRequest":
        columns = as_name(exposure), as_name(weight)
        family = "binomial" if family is None and link in PROBABILITY_LINKS else family
        return cls(formula, link, family, power, *columns, None if shape == "linear" else shape)

    def __post_init__(self) -> None:
        if self.family is not None:
            check_choice("--family", self.family, ["auto", *NUMBER_FAMILIES])
        if self.link is not None:
            check_choice("--link", self.link, list(LINKS))
            if self.family in (None, "auto"):
                raise ValueError(
                    f"--link {self.link} needs a --family that takes it, and not auto."
                )
            number_family(self.family, link=self.link)  # it refuses a link that it does not take
        if self.shape is not None:
            check_choice("--shape", self.shape, SHAPES)
            if self.formula is not None:
                raise ValueError(
                    "A formula says its own shape: write s(x) for a curve, and leave out --shape."
                )
            if self.shape != "smooth":
                lightgbm()
        if self.power is not None:
            if self.family != "tweedie":
                raise ValueError("--power is for --family tweedie.")
            check_number("--power", self.power, 1.01, 1.99)
        if self.exposure is not None and self.family in ("gaussian", "binomial"):
            raise ValueError(
                f"--exposure multiplies a count or an amount, so it cannot go with --family "
                f"{self.family}: use --weight, or another family."
            )

    @property
    def has_passes(self) -> bool:
        """Whether a fit of numbers needs many passes over the rows."""
        return self.family not in (None, "gaussian") or bool(self.exposure or self.shape)

    def roles(self, roles: Roles, target: str | None) -> Roles:
        formula = None if self.formula is None else parse_formula(self.formula)
        left = formula and formula.response
        if left and target is not None and fold(target) != fold(left.column):
            raise ValueError(
                f"--target is {target!r}, but the formula's target is {left.column!r}."
            )
        if (target := left.column if left else target) is None:
            raise ValueError(
                "Say what to predict: pass --target COLUMN, or a --formula such as 'y ~ x'."
            )
        if formula and roles.tasks:
            terms = " + ".join(f"(1 | {_as_grouping(task)})" for task in roles.tasks)
            raise ValueError(
                f"A formula names its own groupings: add {terms}, and leave out --task."
            )
        offsets = [*(formula.offsets if formula else ())]
        if self.exposure and fold(self.exposure) in (fold(each.column) for each in offsets):
            raise ValueError(
                f"{self.exposure!r} is both the --exposure and in an offset of the formula, so it "
                "would count twice: leave out one of them."
            )
        offsets += [Variable(self.exposure, ("log",))] if self.exposure else []
        # A count that happens to be only 0 or 1 is still a count.
        is_number = (
            self.family not in (None, "auto", "binomial")
            or self.exposure
            or (left and left.functions)
        )
        if is_number and roles.target_type == "label":
            raise ValueError("Labels take --family binomial or none, and no exposure or function.")
        target_type = "number" if is_number else roles.target_type
        return replace(
            roles,
            target=target,
            target_type=target_type,
            weight=self.weight,
            offsets=offsets,
            formula=formula,
            is_gaussian=self.family in (None, "gaussian") and not self.exposure,
        )

    def method_name(self, model: str, kernel: str, roles: Roles) -> str:
        """What `--model` comes to."""
        given = [f"--{name}" for name, value in vars(self).items() if value is not None]
        given += ["more than one grouping"] * (len(roles.ids) > 1)
        if not given and model != "mixed":
            return model
        if model not in ("auto", "mixed") or kernel != "linear":
            other = f"--kernel {kernel}" if kernel != "linear" else f"--model {model}"
            raise ValueError(
                f"{other} cannot go with {(given or ['--model mixed'])[0]}: leave it out."
            )
        return "mixed"

    def method(self, dataset: Dataset) -> tuple[Dataset, Mixed]:
        """The dataset with the family that checks its target, and the method to fit it."""
        _check_groupings(dataset)
        if dataset.classes:
            if dataset.roles.offsets:
                raise ValueError(
                    "An offset needs a target that is a number: pass --target-type number."
                )
            dataset = replace(dataset, family=usual_family(len(dataset.classes), self.link))
            return dataset, Mixed((), self.formula, self.shape or "linear")
        if self.family == "auto" or (self.family is None and self.exposure):
            sample, (tally,) = (
                dataset.uniform_sample(),
                dataset.profile.tallies_for([dataset.roles.target]),
            )
            assert isinstance(tally, NumberTally)
            low, high = (tally.low, tally.high) if sample.target == tally.column else (-1.0, 1.0)
            has_log = any(each.outer == "log" for each in dataset.roles.offsets)
            if has_log and low < 0 and self.exposure:
                raise ValueError(
                    "--exposure needs a target of counts or amounts, and this one is negative."
                )
            choices = possible_families(sample, low, high, has_log)
        else:
            choices = [number_family(self.family or "gaussian", self.power or "auto", self.link)]
        if choices[0].is_quadratic and len(choices) == 1:
            _check_noise(dataset)
        return replace(dataset, family=choices[0] if len(choices) == 1 else GAUSSIAN), Mixed(
            choices, self.formula, self.shape or "linear"
        )


def _as_grouping(task: str) -> str:
    """A formula nests and crosses groupings with the same signs as --task."""
    return re.sub(r"[^/:]+", lambda name: in_formula(name[0]), task)


def _check_groupings(dataset: Dataset) -> None:
    for grouping in dataset.groupings:
        if grouping.columns and len(grouping.keys) == 1:
            own = (each for each in dataset.profile.tallies if each.column == grouping.name)
            refuse_merged_levels(dataset.profile.source.name, own)
            raise ValueError(
                f"The grouping {grouping.name!r} has only one level, so its variance cannot be "
                "identified: leave it out."
            )


def _check_noise(dataset: Dataset) -> None:
    for grouping in dataset.groupings:
        if grouping.columns and grouping.rows.max() == 1:
            raise ValueError(
                f"The grouping {grouping.name!r} has a level for every row, so it cannot be "
                "identified apart from the noise: leave it out."
            )


def hints(
    dataset: Dataset, recipe: Recipe, sample: Sample, family: str | None, model: str
) -> list[str]:
    """The options that would suit this table better, of those that can go with the ones given."""
    roles, may_be_mixed = dataset.roles, model in ("auto", "mixed")
    has_function = bool(dataset.response.functions)  # a family would be for log(y), and not y
    is_plain = not (sample.classes or roles.offsets or has_function) and family is None
    found = list(filter(None, [suggestion(sample.y)])) if is_plain and may_be_mixed else []
    logs = [each for each in roles.offsets if each.outer == "log"]
    is_gaussian = family is None and roles.is_gaussian and not has_function
    if logs and is_gaussian and not sample.classes and sample.y.min() >= 0:
        is_whole = (sample.y == sample.y.round()).all()
        apt = "poisson" if is_whole else "gamma" if sample.y.min() > 0 else "tweedie"
        found.append(
            f"With no --family the model is Gaussian, so {logs[0]} is added to the target itself. "
            f"To multiply by {logs[0].inner}, as an exposure does, pass --family {apt} or auto."
        )
    takes_task = not roles.formula and (may_be_mixed or not roles.tasks)
    for each in recipe.encodings:
        if isinstance(each, CategoryEncoding) and len(each.keys) == MAX_LEVELS and each.rare:
            task = quoted(each.column, in_list=True)
            found.append(
                f"{each.column} has {len(each.keys) + len(each.rare):,} levels, cut to {MAX_LEVELS}"
                + (f": add --task {task} to give each its own effect." if takes_task else ".")
            )
    return found


def fit_notes(model: TableModel, method: Mixed, is_whole: bool) -> list[str]:
    assert isinstance(model.estimator, MixedModel)
    notes = list(dict.fromkeys(note for fit in model.estimator.fits for note in fit.notes))
    if not method.formula:  # a straight curve, or a slope that does not vary, is no news
        notes = [note for note in notes if "as zero" not in note or "Intercept" in note]
    if method.shape == "auto":
        notes.append(f"Validation chose the shape {model.estimator.shape}.")
    if (
        model.estimator.trees
        and not is_whole
        and (most := sample_rows(model.recipe.width)) < model.task_rows.sum()
    ):
        notes.append(f"The trees were grown on a sample of about {most:,} rows.")
    if len(method.choices) > 1:
        chosen = model.predictor.family.name
        others = ", ".join(family.name for family in method.choices if family.name != chosen)
        notes.append(f"Held-out rows chose the family {chosen} over {others}.")
    return notes
