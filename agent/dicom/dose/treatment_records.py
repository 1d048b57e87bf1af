"""Read RT Beams and Ion Beams Treatment Records (PS3.3 C.8.8.21), and count a plan's fractions."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from pydicom import Dataset

from agent.common.typed_dates import dicom_date
from agent.dicom.dose.attributes import (
    NOT_TREATING,
    decimal_in,
    integer_in,
    reading,
    referenced_uids,
    whole,
)
from agent.dicom.dose.rtplan import FractionGroup, RTPlan
from agent.dicom.files import Header, items, text
from agent.dicom.patient_identity import Person, person_in
from pipelines.contract import Code, InputError

WHOLE_SHARE = 0.99  # a machine stops within a monitor unit or so of the plan's
# Records may round a meterset to whole monitor units. One in minutes is too small for that.
ROUNDING_UNITS, ROUNDING_SHARE = 1, 0.02
SIGNIFICANT_SHARE = 0.001  # a count of particles is rounded to a few digits
# Two records of one run may be stamped in different time zones. Sessions on one day are 6 h apart.
HOURS_BETWEEN_DAYS, HOURS_BETWEEN_SESSIONS = 16, 5
SEQUENCES = ("TreatmentSessionBeamSequence", "TreatmentSessionIonBeamSequence")


class NoTreatmentError(InputError):
    code = Code.INAPPLICABLE


@dataclass(frozen=True)
class BeamDelivery:
    """One run of a beam. It `is_normal` if it ran to its end. The last two are metersets."""

    beam: int
    fraction: int | None
    is_continuation: bool
    is_normal: bool
    specified: float | None
    delivered: float | None


@dataclass(frozen=True, eq=False)
class TreatmentRecord:
    person: Person
    plan_uid: str
    group: int | None
    day: str
    time: str
    deliveries: tuple[BeamDelivery, ...]

    @property
    def hour(self) -> int | None:
        """Counted on from day to day. With no time, it is noon."""
        if (day := dicom_date(self.day)) is None:
            return None
        return 24 * day.toordinal() + (int(self.time[:2]) if self.time[:2].isdecimal() else 12)


@dataclass(frozen=True)
class Run:
    """A delivery, as one record tells of it."""

    record: TreatmentRecord
    delivery: BeamDelivery

    def repeats(self, other: Run, meterset: float) -> bool:
        """Two systems may stamp one run differently. Only continuations can be truly alike."""
        own, theirs = self.delivery, other.delivery
        if self.record is other.record:
            return False
        if (own.is_continuation, own.is_normal) != (theirs.is_continuation, theirs.is_normal):
            return False
        is_at_once = (self.record.day, self.record.time) == (other.record.day, other.record.time)
        if own.is_continuation and not is_at_once:
            return False
        if own.delivered is None or theirs.delivered is None:
            return own.delivered == theirs.delivered
        rounding = min(ROUNDING_UNITS, ROUNDING_SHARE * abs(meterset))
        return math.isclose(
            own.delivered, theirs.delivered, rel_tol=SIGNIFICANT_SHARE, abs_tol=rounding
        )


def read_record(header: Header) -> TreatmentRecord:
    with reading():
        dataset = whole(header)
        beams = [beam for keyword in SEQUENCES for beam in items(dataset, keyword)]
        if not beams:
            raise NoTreatmentError("It lists no beam. Send the RT Beams Treatment Records.")
        if text(dataset, "TreatmentRecordContentOrigin") == "SIMULATION":
            raise NoTreatmentError("It records a simulated delivery.")
        if not (plans := referenced_uids(items(dataset, "ReferencedRTPlanSequence"))):
            raise InputError("It names no plan, so its fraction cannot be counted.")
        treating = [b for b in beams if text(b, "TreatmentDeliveryType") not in NOT_TREATING]
        return TreatmentRecord(
            person=person_in(dataset),
            plan_uid=plans[0],
            group=integer_in(dataset, "ReferencedFractionGroupNumber"),
            day=text(dataset, "TreatmentDate"),
            time=text(dataset, "TreatmentTime")[:6],
            deliveries=tuple(map(delivery_of, treating)),
        )


def delivery_of(beam: Dataset) -> BeamDelivery:
    if (number := integer_in(beam, "ReferencedBeamNumber")) is None:
        raise InputError("It does not say which beam was given. Export it again.")
    delivered = decimal_in(beam, "DeliveredPrimaryMeterset")
    points = items(beam, "ControlPointDeliverySequence")
    points += items(beam, "IonControlPointDeliverySequence")
    if delivered is None and len(points) > 1:
        first, last = (decimal_in(points[at], "DeliveredMeterset") for at in (0, -1))
        delivered = None if first is None or last is None else last - first
    return BeamDelivery(
        beam=number,
        fraction=integer_in(beam, "CurrentFractionNumber") or None,
        is_continuation=text(beam, "TreatmentDeliveryType") == "CONTINUATION",
        is_normal=text(beam, "TreatmentTerminationStatus") == "NORMAL",
        specified=decimal_in(beam, "SpecifiedPrimaryMeterset"),
        delivered=delivered,
    )


def fractions_given(plan: RTPlan | None, records: Sequence[TreatmentRecord]) -> float:
    """Raises where the records do not tell what share of the plan's dose was given."""
    groups = plan.groups if plan and plan.groups else (FractionGroup(None, None, None, ()),)
    if len(groups) == 1:
        return fractions_in(groups[0], records)
    if not {each.group for each in records} <= {group.number for group in groups}:
        raise InputError("A record does not say which of its fraction groups was given.")
    given = {g: fractions_in(g, [r for r in records if r.group == g.number]) for g in groups}
    if len({round(count / (group.fractions or 1), 2) for group, count in given.items()}) > 1:
        raise InputError("Its fraction groups were given in different shares.")
    return sum(given.values())


def fractions_in(group: FractionGroup, records: Sequence[TreatmentRecord]) -> float:
    """A fraction counts once, and an interrupted one by the share of its meterset."""
    numbers = {r.day: d.fraction for r in records for d in r.deliveries if d.fraction}
    runs: dict[tuple[int | str, int], list[Run]] = defaultdict(list)
    specified: dict[int, float] = defaultdict(float)
    hours: dict[tuple[int | str, int], list[tuple[int, BeamDelivery]]] = defaultdict(list)
    for record in records:
        hour = record.hour
        for each in record.deliveries:
            fraction = each.fraction or numbers.get(record.day) or record.day
            if not fraction:
                raise InputError("A record has neither a fraction's number nor a date.")
            runs[fraction, each.beam].append(Run(record, each))
            specified[each.beam] = max(specified[each.beam], each.specified or 0)
            if hour is not None and each.is_normal and not each.is_continuation:
                hours[fraction, each.beam].append((hour, each))
    metersets = {b.number: b.meterset or specified[b.number] for b in group.beams} or specified
    if runs and metersets.keys().isdisjoint(specified):
        raise InputError("Its records name none of its beams.")
    for (fraction, beam), completed in hours.items():
        if beam in metersets:
            require_one_session(fraction, completed, metersets[beam])
    weights = metersets if all(metersets.values()) else dict.fromkeys(metersets, 1.0)
    given = sum(
        weights[beam] * share_of_beam(each_once(told, metersets[beam]), metersets[beam])
        for (_, beam), told in runs.items()
        if beam in weights
    )
    return round(given / sum(weights.values()), 3) if weights else 0


def each_once(runs: Sequence[Run], meterset: float) -> list[BeamDelivery]:
    """Of one beam in one fraction. Where records round a run differently, the highest counts."""
    alike: list[list[Run]] = []
    for run in sorted(runs, key=lambda each: each.delivery.delivered or 0, reverse=True):
        for known in alike:
            if all(run.repeats(each, meterset) for each in known):
                known.append(run)
                break
        else:
            alike.append([run])
    return [known[0].delivery for known in alike]


def require_one_session(
    fraction: int | str, completed: Sequence[tuple[int, BeamDelivery]], meterset: float
) -> None:
    """A beam that was given whole in two sessions is two fractions, or a record's mistake."""
    hours = [hour for hour, each in completed if share_of_beam([each], meterset) == 1]
    apart = max(hours, default=0) - min(hours, default=0)
    if isinstance(fraction, int) and apart >= HOURS_BETWEEN_DAYS:
        raise InputError(f"The records of different days have the same number, {fraction}.")
    if isinstance(fraction, str) and apart >= HOURS_BETWEEN_SESSIONS:
        raise InputError("The records of several sessions on one day have no fraction's number.")


def share_of_beam(deliveries: Sequence[BeamDelivery], meterset: float) -> float:
    if meterset and all(each.delivered is not None for each in deliveries):
        share = sum(each.delivered or 0 for each in deliveries) / meterset
        return 1 if share >= WHOLE_SHARE else share
    if any(each.is_normal for each in deliveries):
        return 1
    raise InputError("The record of an interrupted beam does not give its meterset.")
