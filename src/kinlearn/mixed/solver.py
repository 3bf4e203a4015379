"""Fitting a mixed model to a design, with no formula and no estimator."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

from kinlearn._base.batches import Batches, unless_none
from kinlearn._base.memory import fits_in_memory, require_memory
from kinlearn._base.notices import warn_unconverged
from kinlearn._base.partitioned import PartitionedArray
from kinlearn._base.threads import blas_threads
from kinlearn._base.validation import check_choice, is_sparse
from kinlearn.families.distributional import Distributional
from kinlearn.families.family import Family
from kinlearn.families.ordinal import Ordinal
from kinlearn.families.table import FAMILIES, GAUSSIAN
from kinlearn.mixed._block_diagonal import BlockDiagonal
from kinlearn.mixed._cells import Cells
from kinlearn.mixed._cholesky import Pattern
from kinlearn.mixed._class_system import ClassSystem
from kinlearn.mixed._correlated import CorrelatedModel
from kinlearn.mixed._gaussian import GaussianModel
from kinlearn.mixed._iterative import Probing
from kinlearn.mixed._joint import JointBatch, JointModel, rescaled_layout
from kinlearn.mixed._laplace import LaplaceModel
from kinlearn.mixed._laplace_check import CheckedModel
from kinlearn.mixed._layout import EffectLayout, plan
from kinlearn.mixed._noise import CHEAPER_TERMS, check_noise
from kinlearn.mixed._offsets import check_offset
from kinlearn.mixed._quadrature import QuadratureModel, check_points, obstacle
from kinlearn.mixed._results import NO_ROWS, finish
from kinlearn.mixed._row_space_fit import fit_in_row_space, suits_row_space
from kinlearn.mixed._rows import SolverBatch
from kinlearn.mixed._series import SeriesRows
from kinlearn.mixed._system import Factoriser
from kinlearn.mixed.equation_fits import with_thresholds
from kinlearn.mixed.fit import MixedFit
from kinlearn.mixed.inference import check_quadrature
from kinlearn.mixed.small_samples import CHOICES
from kinlearn.mixed.survey import Survey, survey, used_columns, used_groupings
from kinlearn.terms.design import Design
from kinlearn.terms.equations import JointTerms
from kinlearn.terms.terms import Terms, TiedTerm

_BATCH_VALUES, _MANY_COLUMNS = 2**24, 50
_RUN_ROWS, _WORK_PER_SUM = 2**15, 20
_LARGEST_DENSE = 6_000  # factorising and inverting this many effects takes some seconds


def fit_mixed(
    rows: Design | PartitionedArray,
    terms: Terms,
    family: Family = GAUSSIAN,
    *,
    reml: bool = True,
    inference: str = "auto",
    quadrature: int | str = "auto",
    solver: str = "auto",
    tol: float = 1e-6,
    max_iter: int = 200,
    is_fold: bool = False,
) -> MixedFit:
    """Learn a mixed model's variances, coefficients and group effects.

    The terms choose the factorisation. If every feature is shrunk, and one grouping at most has an
    intercept and independent slopes, it is the row-space form, which takes thousands of slopes.
    Any other model takes the sparse form.

    Parameters
    ----------
    rows : Design, or a PartitionedArray of them
        Weights are precisions, or trials for a binomial family. Rows of weight 0 are left out. A
        Gaussian fit reads partitions three times, and any other a few times in each iteration.
    terms : Terms
    family : Family
        Its own parameters, such as a dispersion, are learned. One with several scores needs
        `JointTerms`, and gives a fit for `by_equation` to divide.
    reml : bool
        For the Gaussian family. The others maximise the likelihood.
    inference : {"auto", "kenward-roger", "satterthwaite", "wald"}
        The method of tests and intervals. Only a formula's terms have them, and not in a fold.
    quadrature : "auto" or int
        The number of points for each effect of a level, for families other than the Gaussian. 1 is
        Laplace's approximation, and so is "auto" unless the terms are a formula's.
    solver : {"auto", "exact", "iterative"}
        The last two ask for the sparse form. There "auto" is exact unless more than about 6,000
        effects of crossed groupings fill in.
    tol : float
        Stop when Newton's step promises to lower −2 log-likelihood by less than this.
    max_iter : int
        Of the sparse form. The other stops once its predictions have settled.
    is_fold : bool
        A validation fold has only to predict, so it is not refused for what its fewer rows cannot
        identify. A slope that is constant in it is left out.

    Returns
    -------
    MixedFit

    Warns
    -----
    ConvergenceWarning
        If the fit did not converge. Its other `cautions` are for the caller to pass on.
    """
    if family.has_one_score == isinstance(terms, JointTerms):
        raise ValueError("The terms need an equation for each of the family's scores.")
    check_choice("solver", solver, ["auto", "exact", "iterative"])
    check_choice("inference", inference, CHOICES)
    quadrature = check_quadrature("quadrature", quadrature)
    if inference == "kenward-roger" and not (reml and family.is_quadratic):
        fault = "REML, and not maximum likelihood" if family.is_quadratic else "a Gaussian model"
        raise ValueError(f"Kenward-Roger inference needs {fault}: use auto or satterthwaite.")
    if terms.residual and not family.is_quadratic:
        raise ValueError(
            f"Correlated noise is for the gaussian family, and not {family.public_name}. Put "
            "ar1(t | g) or (1 | g) in the formula."
        )
    n_features, reml = getattr(rows, "like", rows).shape[1], reml and family.is_quadratic
    if solver == "auto" and not terms.in_time and suits_row_space(terms, is_fold):
        (fit,) = fit_in_row_space(_positive(rows), n_features, terms, family, reml, tol, is_fold)
    else:
        options = inference, quadrature, solver, tol, max_iter, is_fold
        fit = _fit_sparse(rows, terms, family, reml, *options)
    _warn_unless_converged(fit)
    return fit


def fit_classes(
    rows: Design | PartitionedArray,
    terms: Terms,
    n_classes: int,
    *,
    tol: float = 1e-6,
    is_fold: bool = False,
) -> tuple[MixedFit, ...]:
    """The multinomial model in which every class has these `terms`, and all have the same variances.

    It gives a fit for each class, and no likelihood. It is for shrunk and independent effects, and
    costs about as much as one score's model for each class. The arguments are as in `fit_mixed`.
    """
    family, n_features = FAMILIES["multinomial"], getattr(rows, "like", rows).shape[1]
    if suits_row_space(terms, True):
        problem = _positive(rows), n_features, terms, family
        fits = fit_in_row_space(*problem, False, tol, is_fold, n_classes)
    else:
        batches, factoriser, *_ = _prepared(rows, terms, family, "auto", is_fold)
        fits = ClassSystem(batches.persist(), factoriser, n_classes).fit(n_features, tol, is_fold)
    _warn_unless_converged(fits[0])
    return fits


def _warn_unless_converged(fit: MixedFit) -> None:
    if not fit.converged:
        reason = fit.cautions[0] if fit.cautions else "Raise max_iter, or try a simpler model."
        message = f"The mixed model did not converge in {fit.n_iter} iterations. {reason}"
        warn_unconverged(message, stacklevel=3)


def _fit_sparse(
    rows: Design | PartitionedArray,
    terms: Terms,
    family: Family,
    reml: bool,
    inference: str,
    quadrature: int | str,
    solver: str,
    tol: float,
    max_iter: int,
    is_fold: bool,
) -> MixedFit:
    batches, factoriser, cells, series, cautions = _prepared(rows, terms, family, solver, is_fold)
    like: Any = getattr(rows, "like", rows)
    method = inference if terms.written_as and not is_fold else None
    with blas_threads(None if factoriser.is_exact else 1):  # the iterative solver has its own
        if series:
            correlated = CorrelatedModel(series, factoriser, reml, method)
            solution = correlated.fit(tol, max_iter)
        elif family.is_quadratic:
            solution = GaussianModel(batches, factoriser, reml, method).fit(tol, max_iter)
        else:
            model = _approximation(factoriser.layout, quadrature, is_fold)
            solution = model(batches.persist(), factoriser, family, method).fit(tol, max_iter)
    fit = finish(solution, like.shape[1], reml, factoriser.is_exact)
    fit = correlated.with_noise(fit) if series else fit
    fit = cells.with_last_states(fit, solution, factoriser) if terms.in_time else fit
    if isinstance(family, Ordinal) and terms.written_as and solution.errors is not None:
        fit = with_thresholds(fit, solution.errors)
    # A caution that explains a failure to converge stays first.
    return fit.with_cautions(cautions)


def _prepared(
    rows: Design | PartitionedArray, terms: Terms, family: Family, solver: str, is_fold: bool
) -> tuple[Batches[Any], Factoriser, Cells, SeriesRows | None, tuple[str, ...]]:
    """The rows in the solver's basis, how to factorise them, their cells and series, and cautions."""
    if any(isinstance(term, TiedTerm) for term in terms.groups):
        raise ValueError("Only the row-space form can give a category's slopes one variance.")
    n_shrunk, is_joint = sum(map(len, terms.shrunk)), isinstance(terms, JointTerms)
    n_used = max(len(used_columns(terms)), len(terms.fixed) + n_shrunk)
    require_memory(10.0 * n_used**2, f"A mixed model of {n_used:,} columns", "use fewer of them")
    width = 2 * (n_used + sum(len(term.columns) for term in terms.groups)) + 16
    if isinstance(terms, JointTerms):  # for each row's squares of curvatures and leverages
        width += len(terms.prefixes) * (8 * len(terms.prefixes) + n_shrunk)
    # A Gaussian fit reads its rows only three times, so it need not hold a second copy of many columns.
    designs, is_held = _batches(rows, width, family.is_quadratic and n_used > _MANY_COLUMNS)
    like: Any = getattr(rows, "like", rows)
    cells = Cells.of(designs, terms, len(like.groupings), is_fold)
    if terms.in_time:
        designs, terms = designs.map(partial(unless_none, cells.added_to)), cells.as_groupings()
        designs = Batches.of(designs.collect()) if is_held else designs
    if series := SeriesRows.of(designs, terms, is_fold) if terms.residual else None:
        designs, is_held, solver = Batches.of([series.design]), False, "exact"
    whole = designs.collect()[0] if is_held else None
    if whole and len(used := used_groupings(terms)) <= 1 and (terms.n_levels or not used):
        designs = _in_runs(whole, sum(terms.n_levels[g] for g in used) * width / 2, width)
    found = designs.map(partial(unless_none, partial(survey, terms, family))).reduce(Survey.merge)
    if found is None:
        raise ValueError(NO_ROWS)
    layout = replace(plan(terms, found, is_fold, cells.priors), is_convex=family.is_convex)
    is_gaussian = (family.base if isinstance(family, Distributional) else family).is_quadratic
    if is_gaussian and terms.written_as and not is_fold:
        check_noise(designs, layout)
    cautions = () if is_gaussian else check_offset(found.offset, layout.checksum, terms, family)
    layout, kind = rescaled_layout(layout, family), JointBatch if is_joint else SolverBatch
    factoriser = _factoriser(layout, solver, family)
    if whole and len(designs) == 1 and not family.is_quadratic:
        designs = _in_runs(
            whole, layout.n_entries + layout.size * len(layout.shared.columns), width
        )
    batches: Batches[Any] = designs.map(partial(unless_none, partial(kind, layout)))
    if is_held:
        batches = Batches.held(batches.collect())
    return batches, factoriser, cells, series, cautions


def _in_runs(design: Design, n_sums: float, width: int) -> Batches[Design]:
    """Runs of rows that stay in cache, for threads to share. Each adds up `n_sums` numbers of its own.

    They do not depend on the number of threads, so neither does the result.
    """
    n_rows = design.shape[0]
    count = int(min(n_rows / _RUN_ROWS, n_rows * width / (_WORK_PER_SUM * (n_sums + 1))))
    if count < 2:
        return Batches.of([design])
    count -= count % 2
    ends = (n_rows * k // count for k in range(count + 1))
    return Batches.held(design.take(slice(*span)) for span in pairwise(ends))


def _positive(rows: Design | PartitionedArray) -> Design | Batches[Any]:
    found = _batches(rows, 0)[0] if isinstance(rows, PartitionedArray) else _weighted(rows)
    if found is None:
        raise ValueError(NO_ROWS)
    return found


def _approximation(
    layout: EffectLayout, quadrature: int | str, is_fold: bool
) -> Callable[..., LaplaceModel]:
    """How to integrate over the random effects, for a family other than the Gaussian."""
    if isinstance(layout.terms, JointTerms):
        if layout.n_random and quadrature not in (1, "auto"):
            raise ValueError(
                "Quadrature is for a model with one equation, and this has "
                f"{len(layout.terms.prefixes)}: leave quadrature at auto."
            )
        return JointModel
    if (
        quadrature == 1
        or not layout.n_random
        or (quadrature == "auto" and not layout.terms.written_as)
    ):
        return LaplaceModel
    if isinstance(quadrature, int):
        check_points(quadrature, layout)
    elif obstacle(layout):
        return LaplaceModel if is_fold else CheckedModel
    return partial(QuadratureModel, wanted=quadrature)


def _weighted(design: Design) -> Design | None:
    if not (design.weights >= 0).all():
        raise ValueError("Weights must be numbers of 0 or more.")
    if not design.weights.any():
        return None
    return design if design.weights.all() else design.take(design.weights.nonzero()[0])


def _batches(
    rows: Design | PartitionedArray, width: int, saves_memory: bool = False
) -> tuple[Batches[Any], bool]:
    """The rows of positive weight, and whether to hold them in the solver's basis."""
    if isinstance(rows, PartitionedArray):
        return rows.batches.map(partial(unless_none, _weighted)), False
    is_large = saves_memory and not is_sparse(rows.features) and rows.features.size > _BATCH_VALUES
    if fits_in_memory(2.0 * rows.shape[0] * width) and not is_large:
        return Batches.of([_weighted(rows)]), True
    step = max(_BATCH_VALUES // width, 1)
    spans = Batches.of(slice(k, k + step) for k in range(0, rows.shape[0], step))
    return spans.map(rows.take).map(_weighted), False


def _factoriser(layout: EffectLayout, solver: str, family: Family) -> Factoriser:
    widths = [segment.width for segment in layout.segments]
    variances = sum(
        w * (w + 1) // 2 if s.correlated else w
        for w, s in zip(widths, layout.segments, strict=True)
    )
    variances *= not (layout.has_large_covariance and family.is_orthogonal)
    require_memory(
        10.0 * layout.n_entries
        + 6.0 * (layout.size + variances) * (len(layout.shared.columns) + variances),
        f"A mixed model with {layout.n_grouped:,} group effects",
        f"use fewer columns, or {CHEAPER_TERMS}",
    )
    if len(layout.groupings) == 1 and not layout.links:
        return BlockDiagonal(layout)
    pattern = Pattern(layout)
    is_heavy = pattern.cost > _LARGEST_DENSE**3 or not fits_in_memory(pattern.memory)
    is_iterative = is_heavy if solver == "auto" else solver == "iterative"
    can_iterate = len(layout.groupings) > 1 and not layout.links
    return Probing(layout) if is_iterative and can_iterate else pattern.prepare()
