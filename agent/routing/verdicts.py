"""What a rule makes of a series, and how that is stored."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from agent.archive.clinical.record import PatientRecord
from agent.archive.jobs.orders import Order
from agent.archive.states import Purpose, Status
from agent.archive.tables import Fetch, Series
from agent.archive.tables.json_types import PriorQuery, StoredVerdict
from agent.inputs.found import LackingError, OtherUseError
from pipelines.contract import Code, InputError

STATUSES = {
    Code.INPUT_AWAITED: Status.WAITING,
    Code.RIVAL_PREFERRED: Status.PASSED_OVER,
    Code.INAPPLICABLE: Status.NO_MATCH,
    Code.NOT_A_CLINICIANS: Status.NO_MATCH,
    Code.NOT_A_PLANNING_CT: Status.NO_MATCH,
}
OTHER_USE = 10  # a distance
OWN_OUTPUT = StoredVerdict(
    rule=None,
    status=Status.OWN_OUTPUT,
    reasons=["This is the node's own output, neither edited nor approved."],
    code=Code.OWN_OUTPUT,
)


@dataclass(frozen=True)
class Verdict:
    """What one rule, or with no `rule` the node itself, makes of a series or of one `file` of it.

    An `order` covers the series in `subjects`, and competes with its siblings' by `rank`. The
    `distance` says how far the rule was from matching. At the time `until` the series is looked
    at again, and `want` is what a PACS may have for it.

    One that is `kept` was not worked out anew, and so ends no work.
    """

    rule: str | None
    status: str
    reasons: list[str] = field(default_factory=list)
    file: int | None = None
    job: int | None = None
    code: Code | None = None
    distance: int = 0
    order: Order | None = None
    subjects: frozenset[str] = frozenset()
    rank: Sequence[float] = ()
    until: float | None = None
    want: PriorQuery | None = None
    kept: bool = False

    @classmethod
    def keeping(cls, stored: StoredVerdict) -> Verdict:
        return cls(**dict(stored), kept=True)

    def as_stored(self) -> StoredVerdict:
        return StoredVerdict(**{name: getattr(self, name) for name in StoredVerdict.model_fields})


def refusal(rule: str | None, error: InputError, file: int | None = None) -> Verdict:
    status = STATUSES.get(error.code, Status.UNUSABLE)
    verdict = Verdict(rule, status, [str(error)], file, code=error.code)
    if isinstance(error, LackingError):
        return replace(verdict, until=error.until, want=error.want)
    if isinstance(error, OtherUseError):
        return replace(verdict, distance=OTHER_USE)
    return verdict


def store_verdicts(record: PatientRecord, series: Series, verdicts: Sequence[Verdict]) -> bool:
    """Returns whether they are news: the series has just been read, or they have changed."""
    stored = [each.as_stored() for each in verdicts]
    is_just_read = record.is_just_read(series)
    is_news = is_just_read or stored != series.verdicts
    series.due_at = min((each.until for each in verdicts if each.until), default=None)
    if is_news or series.due_at:
        series.verdicts, series.routed_at = stored, time.time()
        statuses = (Status(each.status) for each in verdicts)
        series.status = min(statuses, key=list(Status).index, default=Status.NO_MATCH)
    if is_just_read:
        series.unrouted = False
    return is_news


def ask_for_priors(
    record: PatientRecord, series: Series, verdicts: Sequence[Verdict], is_news: bool
) -> None:
    """Have a PACS asked for what the series lacks. Only news begins a search."""
    has_pulled_work = any(each.order and each.order.pulled for each in verdicts)
    if series.purpose == Purpose.COHORT or has_pulled_work:
        return  # the pull has brought what the PACS has
    want = next((each.want for each in verdicts if each.want), None)
    fetch = record.fetches.get(series.uid)
    if want is None:
        is_undecided = any(each.until or (each.kept and each.job) for each in verdicts)
        if fetch and not is_undecided:
            record.db.delete(fetch)
    elif (fetch and fetch.want != want) or (is_news and not fetch):
        record.db.merge(Fetch(series_uid=series.uid, want=want, tries=0, due_at=time.time()))
