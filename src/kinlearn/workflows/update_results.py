"""What `kinlearn update` returns."""

from dataclasses import dataclass, field
from functools import cached_property
from types import ModuleType
from typing import TYPE_CHECKING, Any

import polars as pl

from kinlearn.model.changes import changed_coefficients
from kinlearn.model.table_model import TableModel
from kinlearn.refresh.review import Impact, review_table
from kinlearn.refresh.verdict import Decision, Experience
from kinlearn.report.changes import describe_update
from kinlearn.report.review import update_sheets
from kinlearn.terms.reported import ReportedTerms
from kinlearn.workflows.diffing import Diff
from kinlearn.workflows.results import TableResult, as_plain

if TYPE_CHECKING:  # it loads scikit-learn
    from kinlearn.refresh.policies import PolicyComparison


@dataclass(frozen=True, repr=False)
class UpdateResult(TableResult):
    """The model to deploy, how it differs from the old one, and how the alternatives did.

    `decision` is "changed"; or why no coefficient did: the model is "kept" as it fits, the rows are
    "undecided", the controls "held back" a change, or the batch is "repeated". `experience` sets actual
    against expected. `inputs` has the name and the checksum of the model and of the rows.
    """

    model: TableModel
    decision: Decision
    experience: Experience | None
    diff: Diff
    comparison: "PolicyComparison | None"
    broken_down: bool
    notes: list[str]
    impact: Impact | None = field(default=None, repr=False)
    inputs: list[dict[str, Any]] = field(default_factory=list, repr=False)
    _sources: Any = field(default=None, repr=False)  # the old model, and how it was refreshed

    @property
    def kept(self) -> bool:
        """No coefficient has changed. The model may still have learned, so save it all the same."""
        return self.decision != "changed"

    @cached_property
    def review(self) -> pl.DataFrame:
        """Every change, intercepts included, with its evidence. It repeats the refresh some 25 times.

        `lower` and `upper` are the 95% interval of the true coefficient. `rows`, `exposure` and `events`
        are those that the coefficient affects. `held_out_gain` is what undoing this change alone
        costs, in the comparison's metric. `chosen` is the share of bootstrap samples that make the
        change too, and is empty for an intercept that only follows a slope.
        """
        old, done = self._sources
        return review_table(changed_coefficients(old, self.model), done)

    _describe = describe_update

    def to_dict(self) -> dict[str, Any]:
        """What `kinlearn update --json` prints."""
        own = {"kept": self.kept, "decision": self.decision, "broken_down": self.broken_down}
        more = {name: as_plain(vars(self)[name]) for name in ("experience", "comparison")}
        more |= {
            "impact": self.impact and self.impact.to_dict(),
            "inputs": self.inputs,
            "notes": self.notes,
        }
        return self.diff.to_dict() | own | more

    def _page(self, pages: ModuleType) -> Any:
        assert self.impact is not None
        before = self._sources[1].refresher.old
        old = ReportedTerms(before.encoding, self.model.description.is_imported).of(
            before.predictor.equations
        )
        return pages.update_page(self.to_dict(), self.model, old, self.review, self.impact.groups)

    def _sheets(self) -> dict[str, pl.DataFrame]:
        assert self.impact is not None
        return update_sheets(self.to_dict(), self.review, self.impact.groups, self.impact.rows)


@dataclass(frozen=True, repr=False)
class AdvanceResult(UpdateResult):
    """The update of a model fitted for a horizon. No coefficient changes, so none is reviewed."""

    advance: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def review(self) -> pl.DataFrame:
        return pl.DataFrame()

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"advance": self.advance}

    def _page(self, pages: ModuleType) -> Any:
        return pages.advance_page(self.to_dict(), self.model)

    def _sheets(self) -> dict[str, pl.DataFrame]:
        return {"Summary": pl.DataFrame([self.advance])}
