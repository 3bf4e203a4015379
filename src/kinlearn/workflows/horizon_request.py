"""`--horizon`: the options that go with it, and reading a table as a panel."""

from dataclasses import dataclass, replace

from kinlearn._base.validation import check_count
from kinlearn.datasets.dataset import read_dataset
from kinlearn.datasets.roles import Roles
from kinlearn.families.table import SEVERAL_LABELS
from kinlearn.selection.forecasting import Forecasting
from kinlearn.selection.split_request import NO_TIME, Split
from kinlearn.tables.source import TableSource
from kinlearn.workflows.mixed_request import MixedRequest


@dataclass(frozen=True)
class HorizonRequest:
    """`shape` is None if none was given. `others` flags the given options that it must refuse."""

    horizon: int
    mixed: MixedRequest
    shape: str | None
    split: Split
    others: dict[str, bool]

    def __post_init__(self) -> None:
        check_count("--horizon", self.horizon)
        mixed = self.mixed
        if mixed.formula is not None:
            raise ValueError(
                "--horizon chooses the model itself. With a formula, add ar1() or rw() to it, and "
                "give --horizon to kinlearn forecast instead."
            )
        refused = {
            f"--{name}": getattr(mixed, name) is not None for name in ("link", "power", "weight")
        }
        refused |= {f"--split {self.split.kind}": self.split.kind not in ("auto", "time")}
        refused |= {
            "--time none": self.split.time == NO_TIME,
            f"--family {mixed.family}": mixed.family in ("binomial", "beta", *SEVERAL_LABELS),
        }
        for name in (name for name, is_given in (refused | self.others).items() if is_given):
            raise ValueError(f"{name} cannot go with --horizon: leave one of them out.")

    def roles(self, roles: Roles) -> Roles:
        """The roles for reading a panel. Its target is a number, even if it is only 0 or 1."""
        if roles.target_type == "label" or roles.positive is not None:
            raise ValueError("--horizon forecasts numbers: for labels, leave it out.")
        if roles.signs or roles.bands:
            raise ValueError("--bands, --increasing and --decreasing cannot go with --horizon.")
        return replace(roles, target_type="number", is_gaussian=False, has_series=True)

    def read(self, source: TableSource, roles: Roles, seed: int) -> Forecasting:
        settled = self.split.settled(source, roles.found_in(source.preview))
        if settled.column is None:
            raise ValueError(f"--horizon needs a time, but in {source.name} {settled.reason}.")
        dataset = read_dataset(source, replace(roles, time=settled.column), seed)
        self.mixed.check_target(dataset)
        return Forecasting.of(
            dataset, self.horizon, self.mixed.family or "auto", self.shape or "auto"
        )
