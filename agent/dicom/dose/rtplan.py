"""Read what an RTPLAN prescribes, and with which beams (PS3.3 C.8.8.9 to C.8.8.13)."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from pydicom import Dataset, uid

from agent.dicom.dose.attributes import (
    NOT_TREATING,
    Beam,
    decimal_in,
    integer_in,
    reading,
    referenced_uids,
    whole,
)
from agent.dicom.files import Header, items, text
from agent.dicom.patient_identity import Person, person_in
from agent.dicom.review_dates import REJECTED

LEAST_FRACTION_GY = 0.5


@dataclass(frozen=True)
class PlannedBeam:
    """A beam or a brachy setup. Its `meterset` and `gy` are those of one fraction."""

    number: int
    meterset: float | None
    gy: float | None


@dataclass(frozen=True)
class FractionGroup:
    """Its `beams` are those that treat."""

    number: int | None
    fractions: int | None
    prescription_gy: float | None
    beams: tuple[PlannedBeam, ...]

    @property
    def beams_gy(self) -> float | None:
        """The beams' doses times the fractions, if the plan gives them all."""
        if not self.fractions or not self.beams or not all(beam.gy for beam in self.beams):
            return None
        return self.fractions * sum(beam.gy or 0 for beam in self.beams)


@dataclass(frozen=True, eq=False)
class RTPlan:
    """`set_uid` is its structure set's. `prescription_gy` is the highest among its targets'."""

    uid: str
    person: Person
    set_uid: str
    label: str
    approval: str
    is_verification: bool
    is_ion: bool
    is_brachy: bool
    prescription_gy: float | None
    groups: tuple[FractionGroup, ...]

    @property
    def beams(self) -> frozenset[Beam]:
        return frozenset((g.number, beam.number) for g in self.groups for beam in g.beams)

    @property
    def fractions(self) -> int | None:
        counts = [group.fractions or 0 for group in self.groups]
        return sum(counts) if counts and all(counts) else None

    @property
    def has_unequal_groups(self) -> bool:
        """Its fractions then differ, so some of them are no known share of its dose."""
        return len({frozenset(group.beams) for group in self.groups}) > 1

    @property
    def is_treatment(self) -> bool:
        return self.approval != REJECTED and not self.is_verification


def read_plan(header: Header) -> RTPlan:
    with reading():
        dataset = whole(header)
        ion_beams = items(dataset, "IonBeamSequence")
        imaging = {
            integer_in(beam, "BeamNumber")
            for beam in (*items(dataset, "BeamSequence"), *ion_beams)
            if text(beam, "TreatmentDeliveryType") in NOT_TREATING
        }
        groups = [group_of(each, imaging) for each in items(dataset, "FractionGroupSequence")]
        sets = referenced_uids(items(dataset, "ReferencedStructureSetSequence"))
        setups = items(dataset, "FractionGroupSequence", "ReferencedBrachyApplicationSetupSequence")
        return RTPlan(
            uid=text(dataset, "SOPInstanceUID"),
            person=person_in(dataset),
            set_uid=sets[0] if sets else "",
            label=text(dataset, "RTPlanLabel") or text(dataset, "RTPlanName"),
            approval=text(dataset, "ApprovalStatus") or "UNAPPROVED",
            is_verification=is_verification(dataset),
            is_ion=bool(ion_beams) or text(dataset, "SOPClassUID") == uid.RTIonPlanStorage,
            is_brachy=bool(setups),
            prescription_gy=prescription_in(items(dataset, "DoseReferenceSequence")),
            groups=tuple(group for group in groups if group.fractions != 0),
        )


def is_verification(plan: Dataset) -> bool:
    others = items(plan, "ReferencedRTPlanSequence")
    verifies_another = any(text(each, "RTPlanRelationship") == "VERIFIED_PLAN" for each in others)
    return verifies_another or text(plan, "PlanIntent") in ("VERIFICATION", "MACHINE_QA")


def prescription_in(references: Sequence[Dataset]) -> float | None:
    doses = (decimal_in(each, "TargetPrescriptionDose") or 0 for each in references)
    return max((gy for gy in doses if gy > 0), default=None)


def group_of(group: Dataset, imaging: Collection[int | None]) -> FractionGroup:
    """Eclipse types a set-up field as TREATMENT. It is known by having no meterset."""
    beams = []
    for kind in ("Beam", "BrachyApplicationSetup"):
        for item in items(group, f"Referenced{kind}Sequence"):
            number = integer_in(item, f"Referenced{kind}Number")
            meterset, gy = decimal_in(item, "BeamMeterset"), decimal_in(item, f"{kind}Dose")
            if number is not None and number not in imaging and meterset != 0:
                beams.append(PlannedBeam(number, meterset, gy))
    if any(beam.meterset for beam in beams):
        beams = [beam for beam in beams if beam.meterset or beam.gy]
    return FractionGroup(
        number=integer_in(group, "FractionGroupNumber"),
        fractions=integer_in(group, "NumberOfFractionsPlanned"),
        prescription_gy=prescription_in(items(group, "ReferencedDoseReferenceSequence")),
        beams=tuple(beams),
    )


def expected_gy(plan: RTPlan, group_numbers: Collection[int] = ()) -> list[float]:
    """Each way in which a plan states its dose, or that of some of its fraction groups.

    They can differ, as when a boost's prescription is that of the whole course.
    """
    groups = [g for g in plan.groups if not group_numbers or g.number in group_numbers]
    stated = []
    if plan.prescription_gy and len(groups) == len(plan.groups):
        stated.append(over_all_fractions(plan.prescription_gy, plan.fractions))
    prescribed = [over_all_fractions(g.prescription_gy or 0, g.fractions) for g in groups]
    for doses in (prescribed, [g.beams_gy or 0 for g in groups]):
        if doses and all(doses):
            stated.append(sum(doses))
    return stated


def over_all_fractions(prescription_gy: float, fractions: int | None) -> float:
    """Some systems write the prescription of one fraction."""
    if fractions and prescription_gy / fractions < LEAST_FRACTION_GY:
        return prescription_gy * fractions
    return prescription_gy
