"""The options of `fit` that ask for a mixed model, checked against each other and against the table."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kinlearn._base.validation import check_choice, check_number
from kinlearn.datasets.dataset import Dataset
from kinlearn.datasets.roles import Roles
from kinlearn.datasets.sample import Sample
from kinlearn.families.links.table import LINKS, PROBABILITY_LINKS
from kinlearn.families.table import FAMILIES, NUMBER_FAMILIES, SEVERAL_LABELS, number_family
from kinlearn.mixed.inference import check_quadrature
from kinlearn.mixed.small_samples import CHOICES
from kinlearn.selection.families import suggestion
from kinlearn.selection.method import Method
from kinlearn.selection.methods import candidates
from kinlearn.selection.mixed import Mixed
from kinlearn.selection.shapes import SHAPES
from kinlearn.tables.table import fold, listing, quoted
from kinlearn.tables.tallies import MAX_LEVELS, NumberTally
from kinlearn.terms.encoding import Encoding
from kinlearn.terms.formula import parse_formula, with_residual
from kinlearn.terms.formula_variables import FormulaVariable
from kinlearn.terms.inputs import Direction
from kinlearn.terms.level_order import unused_labels
from kinlearn.terms.tokens import in_formula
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
    solver: dict[str, Any] | None = None  # a formula's options for `fit_mixed`
    residual: str | None = None

    @classmethod
    def of(
        cls,
        formula: Any,
        family: Any,
        link: Any,
        power: Any,
        exposure: Any,
        weight: Any,
        shape: str | None,
    ) -> "MixedRequest":
        columns = as_name(exposure), as_name(weight)
        left = None if formula is None else parse_formula(formula).response
        if left and (left.is_test or left.trials) and family in (None, "auto"):
            family = "binomial"
        family = "binomial" if family is None and link in PROBABILITY_LINKS else family
        return cls(formula, link, family, power, *columns, None if shape == "linear" else shape)

    def tested_by(self, reml: Any, inference: Any) -> "MixedRequest":
        if not isinstance(reml, bool | np.bool_):
            raise ValueError(f"reml must be True or False, not {reml!r}.")
        if check_choice("--inference", inference, CHOICES) == "auto" and reml:
            return self
        if self.formula is None:
            raise ValueError(
                f"{'--inference' if reml else '--ml'} is for the tests of a --formula. Any other "
                "model has shrunk effects, and no tests."
            )
        return replace(self, solver={"reml": bool(reml), "inference": inference})

    def integrated_by(self, quadrature: Any) -> "MixedRequest":
        is_text = isinstance(quadrature, str) and quadrature.isdecimal()
        points = check_quadrature("--quadrature", int(quadrature) if is_text else quadrature)
        if points == "auto":
            return self
        if self.formula is None:
            raise ValueError(
                "--quadrature is for a --formula. Any other model has shrunk effects, which "
                "quadrature cannot integrate out."
            )
        return replace(self, solver={**(self.solver or {}), "quadrature": points})

    def with_noise(self, residual: str, compare: bool) -> "MixedRequest":
        if self.formula is None:
            raise ValueError("--residual is for a --formula, such as 'y ~ arm * visit'.")
        if self.family not in (None, "gaussian") or self.exposure:
            raise ValueError(
                "--residual is for the gaussian family. For any other, put ar1(t | g) or (1 | g) in "
                "the formula."
            )
        if compare:
            raise ValueError(
                "--compare judges predictions, which do not use a series' correlated noise. Compare "
                "models with a --residual by their AIC, or with kinlearn anova."
            )
        return replace(self, residual=residual, family="gaussian")

    def __post_init__(self) -> None:
        if self.family is not None:
            check_choice("--family", self.family, ["auto", *NUMBER_FAMILIES, *SEVERAL_LABELS])
        if self.link is not None:
            check_choice("--link", self.link, list(LINKS))
            if self.family in (None, "auto"):
                raise ValueError(
                    f"--link {self.link} needs a --family that takes it, and not auto."
                )
            is_label = self.family in SEVERAL_LABELS
            family = FAMILIES[self.family] if is_label else number_family(self.family)
            family.with_link(self.link)  # it refuses a link that it does not take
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
        takes_exposure = self.family not in ("gaussian", "binomial", "beta", *SEVERAL_LABELS)
        if self.exposure is not None and not takes_exposure:
            raise ValueError(
                f"--exposure multiplies a count or an amount, so it cannot go with --family "
                f"{self.family}: use --weight, or another family."
            )

    def roles(self, roles: Roles, target: str | None) -> Roles:
        formula = None if self.formula is None else parse_formula(self.formula)
        formula = formula and with_residual(formula, self.residual)
        left = formula.response if formula else roles.left_side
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
        if self.exposure and fold(self.exposure) in (fold(c) for o in offsets for c in o.columns):
            raise ValueError(
                f"{self.exposure!r} is both the --exposure and in an offset of the formula, so it "
                "would count twice: leave out one of them."
            )
        offsets += [FormulaVariable(self.exposure, ("log",))] if self.exposure else []
        # A count that happens to be only 0 or 1 is still a count.
        is_number = (
            self.family not in (None, "auto", "binomial", *SEVERAL_LABELS)
            or self.exposure
            or (left and left.functions)
            or (formula and formula.others)
        )
        if self.family in SEVERAL_LABELS and roles.target_type == "number":
            raise ValueError(f"--family {self.family} is for labels: leave out --target-type.")
        target_type = "label" if self.family in SEVERAL_LABELS else roles.target_type
        if formula and formula.others and target_type == "label":
            raise ValueError("--zero-inflation and --dispersion are for numbers, and not labels.")
        if is_number and target_type == "label":
            raise ValueError(
                "Labels take --family binomial, multinomial, ordinal or none, and no exposure "
                "or function."
            )
        target_type = "number" if is_number else target_type
        return replace(
            roles,
            target=target,
            target_type=target_type,
            weight=self.weight,
            offsets=offsets,
            formula=formula,
            is_gaussian=self.family in (None, "gaussian") and not self.exposure,
        )

    def methods(self, model: str, kernel: str, roles: Roles) -> list[Method]:
        """The methods that `--model` stands for. Any after the first are only for the comparison."""
        given = [f"--{name}" for name, value in vars(self).items() if value is not None]
        given += [f"--{Direction(sign).word}" for sign in roles.signs.values()]
        given += ["more than one grouping"] * (len(roles.ids) > 1)
        if not given and model != Mixed.name:
            return candidates(model, kernel)
        if model not in ("auto", Mixed.name) or kernel != "linear":
            other = f"--kernel {kernel}" if kernel != "linear" else f"--model {model}"
            raise ValueError(
                f"{other} cannot go with {(given or ['--model mixed'])[0]}: leave it out."
            )
        family = self.family or ("auto" if self.exposure else "gaussian")
        shape, has_formula = self.shape or "linear", self.formula is not None
        return [
            Mixed(family, self.link, self.power or "auto", shape, has_formula, self.solver or {})
        ]

    def check_target(self, dataset: Dataset) -> None:
        if dataset.classes and dataset.roles.offsets:
            raise ValueError(
                "An offset needs a target that is a number: pass --target-type number."
            )
        (tally,) = dataset.profile.tallies_for([dataset.roles.target])
        is_negative = isinstance(tally, NumberTally) and (
            tally.low < 0 or dataset.response.functions
        )
        if self.exposure and self.family in (None, "auto") and is_negative:
            raise ValueError(
                "--exposure needs a target of counts or amounts, and this one is negative."
            )


def _as_grouping(task: str) -> str:
    """A formula nests and crosses groupings with the same signs as --task."""
    return re.sub(r"[^/:]+", lambda name: in_formula(name[0]), task)


def _order_notes(roles: Roles, labels: list[str], family: str | None, is_open: bool) -> list[str]:
    notes = []
    if unused := unused_labels(labels, roles.order, roles.keep_case):
        notes.append(f"No row has {listing(unused)}, so the model never predicts such a label.")
    if family is None and is_open and len(labels) > 2:
        notes.append("The model does not use the labels' order: for that, pass --family ordinal.")
    return notes


def hints(
    dataset: Dataset, encoding: Encoding, sample: Sample, family: str | None, model: str
) -> list[str]:
    """Advice on options that would suit this table better, and can go with the ones given."""
    roles, may_be_mixed = dataset.roles, model in ("auto", Mixed.name)
    has_function = bool(dataset.response.functions)  # a family would be for log(y), and not y
    is_plain = not (sample.classes or roles.offsets or has_function) and family is None
    found = list(filter(None, [suggestion(sample.y)])) if is_plain and may_be_mixed else []
    if roles.order and sample.classes:
        found += _order_notes(roles, sample.classes, family, may_be_mixed)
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
    for each in encoding.categories:
        if len(each.keys) == MAX_LEVELS and each.rare:
            task = quoted(each.column, in_list=True)
            is_task = takes_task and each.column not in dataset.sentences
            found.append(
                f"{each.column} has {MAX_LEVELS + each.rare.count:,} levels, cut to {MAX_LEVELS}"
                + (f": add --task {task} to give each its own effect." if is_task else ".")
            )
    return found + dataset.advice_on_sentences()
