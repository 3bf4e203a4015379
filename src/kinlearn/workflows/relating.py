"""`kinlearn relate`: which columns depend on which, in pairs or as two views."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from kinlearn._base.validation import check_count
from kinlearn.components import RandomizedKernelCCA
from kinlearn.evaluation.progress import Listener, Progress
from kinlearn.storage.atomic import PathLike
from kinlearn.storage.models import check_model_output, save
from kinlearn.storage.read import read_table
from kinlearn.tabular.components import RelationModel, features_of
from kinlearn.tabular.recipe import Recipe
from kinlearn.tabular.table import Dialect, Table, fold, listing
from kinlearn.tabular.variables import Variable, read_columns
from kinlearn.workflows._options import as_list, check_seed
from kinlearn.workflows.pairing import rank_pairs

_FEWEST_ROWS, _MOST_HELD_OUT = 30, 10_000


@dataclass(frozen=True)
class RelateResult:
    """`pairs` of columns, strongest first; or, for two views, their `components` and a `model`."""

    n_rows: int
    notes: list[str]
    pairs: list[dict[str, Any]] | None = None
    components: list[dict[str, Any]] | None = None
    n_held_out: int | None = None
    model: RelationModel | None = None

    def to_dict(self) -> dict[str, Any]:
        """What `kinlearn relate --json` prints."""
        return {name: value for name, value in vars(self).items() if name != "model"}


def relate(
    data: Any,
    x: str | Sequence[str] = (),
    y: str | Sequence[str] = (),
    *,
    components: int = 3,
    n_features: int = 1000,
    refine: int = 0,
    drop: str | Sequence[str] = (),
    categorical: str | Sequence[str] = (),
    keep_case: bool = False,
    encoding: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    seed: int = 0,
    save_model: PathLike | None = None,
    progress: Listener | None = None,
) -> RelateResult:
    """Rank all pairs of a table's columns by `rdc`, or fit CCA between the columns `x` and `y`.

    `data` is a path or a data frame, and the other arguments are the options of `kinlearn relate`.
    In `x` and `y`, a * stands for any text. The CCA is fitted on some rows and judged on the rest,
    and that same fit is the model, so its components are the ones reported.
    """
    x, y, drop, categorical = map(as_list, (x, y, drop, categorical))
    if bool(x) != bool(y):
        raise ValueError("--x and --y go together: give both, or neither to rank pairs of columns.")
    check_count("--components", components)
    if components > check_count("--n-features", n_features):
        raise ValueError(f"--components must be at most --n-features, which is {n_features:,}.")
    check_count("--refine", refine, 0)
    check_seed(seed)
    if save_model is not None:
        if not x:
            raise ValueError("--save-model needs --x and --y: a ranking of pairs is not a model.")
        check_model_output(save_model, [data])
    named = [name for name in (*x, *y) if "*" not in name] + drop + categorical
    table = read_table(data, named, Dialect(encoding, decimal, date_order))
    dropped, n_rows = {table.column(name).name for name in drop}, table.frame.height
    names = [name for name in table.frame.columns if name not in dropped]
    if not x:
        variables, notes = read_columns(table, names, categorical, keep_case)
        pairs, more = rank_pairs(table, variables, seed, Progress(progress, 2))
        return RelateResult(n_rows, [*table.notes, *notes, *more], pairs)

    x, y = (_matching(table, names, option, given) for option, given in (("--x", x), ("--y", y)))
    if both := [name for name in x if name in y]:
        raise ValueError(f"--x and --y both have {listing(both)}, which would match itself.")
    if n_rows < _FEWEST_ROWS:
        raise ValueError(
            f"{table.name} has {n_rows} rows; relating two views needs {_FEWEST_ROWS}."
        )
    variables, notes = read_columns(table, x + y, categorical, keep_case)
    views = [[v for v in variables if v.column in side] for side in map(set, (x, y))]
    estimator = RandomizedKernelCCA(
        components, n_features=n_features, refine=refine, random_state=seed
    )
    meter = Progress(progress, 2)
    result = _relate_views(table, views, estimator, keep_case, [*table.notes, *notes], meter)
    if save_model is not None:
        save(result.model, save_model)
    meter.finish()
    return result


def _matching(table: Table, names: list[str], option: str, patterns: list[str]) -> list[str]:
    found = []
    for pattern in patterns:
        if "*" in pattern and pattern not in names:
            only_stars = fold(pattern).replace("[", "[[]").replace("?", "[?]")
            matches = [name for name in names if fnmatchcase(fold(name), only_stars)]
            if not matches:
                raise ValueError(f"{table.name} has no column like {pattern!r}, given in {option}.")
        elif (matches := [table.column(pattern).name])[0] not in names:
            raise ValueError(f"{pattern!r} is in both {option} and --drop.")
        found += matches
    return list(dict.fromkeys(found))


def _relate_views(
    table: Table,
    views: list[list[Variable]],
    estimator: RandomizedKernelCCA,
    keep_case: bool,
    notes: list[str],
    meter: Progress,
) -> RelateResult:
    n_rows, seed = table.frame.height, estimator.random_state
    order = np.random.default_rng(seed).permutation(n_rows)
    held, train = map(np.sort, np.split(order, [min(n_rows // 4, _MOST_HELD_OUT)]))
    recipes = [Recipe.learn(variables, train) for variables in views]
    for option, recipe, variables in zip(("--x", "--y"), recipes, views, strict=True):
        if not recipe.encodings:
            raise ValueError(
                f"{table.name}: {option} has no column of numbers, dates or categories that varies."
            )
        notes = notes + [f"{option}: {note}" for note in recipe.describe(variables)]
    X, Y = (features_of(*view, n_rows) for view in zip(recipes, views, strict=True))
    meter.begin("Fitting the two views")
    estimator.fit(X[train], Y[train])
    linear = RandomizedKernelCCA(estimator.n_components, features="linear", random_state=seed)
    linear.fit(X[train], Y[train])
    meter.begin("Testing on held-out rows")
    tested = X[held], Y[held]
    figures = {
        "correlation": estimator.correlations(*tested),
        "p_value": estimator.permutation_test(*tested, random_state=seed),
        "training_correlation": estimator.correlations_,
        "linear_correlation": linear.correlations(*tested),
    }
    components = []
    for k in range(estimator.n_components):
        shares = estimator.input_importances(*tested, component=k)
        drivers = zip(("x_columns", "y_columns"), map(_by_column, recipes, shares), strict=True)
        components.append({name: float(v[k]) for name, v in figures.items()} | dict(drivers))
    model = RelationModel(recipes[0], recipes[1], keep_case, estimator, notes)
    return RelateResult(n_rows, notes, None, components, len(held), model)


def _by_column(recipe: Recipe, shares: np.ndarray) -> dict[str, float]:
    """Features' shares added up by column, the largest first."""
    totals = dict.fromkeys(recipe.kinds(), 0.0)
    owners = [encoding.column for encoding in recipe.encodings for _ in encoding.names()]
    for column, share in zip(owners, shares.tolist(), strict=True):
        totals[column] += share
    return dict(sorted(totals.items(), key=lambda item: -item[1]))
