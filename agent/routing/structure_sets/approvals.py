"""Decide which of a patient's structure sets count."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from agent.archive.clinical.copies import latest_copies
from agent.archive.clinical.record import PatientRecord
from agent.archive.clinical.rt_objects import RtObjects
from agent.archive.states import Superseded
from agent.archive.tables import StoredSet
from agent.dicom.structures.approval import rejection_of


def decide_which_count(record: PatientRecord, objects: RtObjects) -> None:
    readable = [each for each in record.sets if not each.fault]
    superseded = superseded_among(readable, {plan.set_uid for plan in objects.treatment_plans})
    for stored in readable:
        other, cause = superseded.get(stored, (None, None))
        stored.superseded_by, stored.superseded_as = other.id if other else None, cause


def superseded_among(
    readable: Sequence[StoredSet], in_plans: Collection[str]
) -> dict[StoredSet, tuple[StoredSet, Superseded]]:
    """A set falls to a later copy of itself, to a rejection, or to a final set on its scan."""
    latest = latest_copies(readable)
    current = [each for each in readable if latest[each.uid] is each]
    superseded: dict[StoredSet, tuple[StoredSet, Superseded]] = {}
    for stored in readable:
        stored.is_in_a_plan = stored.uid in in_plans
        if stored not in current:
            superseded[stored] = latest[stored.uid], Superseded.REPLACED
        elif rejection := rejection_of(stored, current):
            superseded[stored] = rejection, Superseded.REJECTED
    standing = [each for each in current if each not in superseded]
    finals = [each for each in standing if each.is_final]
    for stored in standing:
        if final := displacer_of(stored, finals):
            superseded[stored] = final, Superseded.DISPLACED
    return superseded


def displacer_of(stored: StoredSet, finals: Sequence[StoredSet]) -> StoredSet | None:
    """A set that is approved, or that a plan names, displaces the drafts before it, whole.

    One that a plan names also displaces its own approved forerunners. An approved set with other
    structures altogether stands beside it.
    """
    if stored.is_in_a_plan:
        return None
    for final in reversed(finals):
        if final is stored or not is_on_the_same_scans(stored, final):
            continue
        is_forerunner = not stored.is_approved or (
            final.is_in_a_plan and share_a_name(stored, final)
        )
        if is_forerunner and not is_dated_after(stored, final):
            return final
    return None


def is_on_the_same_scans(stored: StoredSet, final: StoredSet) -> bool:
    def places(each: StoredSet) -> set[str]:
        return {each.scans.get(roi.number, roi.frame_uid) for roi in each.rois}

    return bool(stored.rois) and places(stored) <= places(final)


def is_dated_after(one: StoredSet, other: StoredSet) -> bool:
    """Where dates do not tell, neither is, so that the order of arrival does not matter."""
    first, second = (max(each.made_at, each.reviewed_at) for each in (one, other))
    return bool(second) and first > second


def share_a_name(one: StoredSet, other: StoredSet) -> bool:
    """Of anatomy: nearly every set has a body outline."""
    names = [roi.name for roi in other.rois if roi.role]
    return any(roi.stands_for(name) for roi in one.rois for name in names)
