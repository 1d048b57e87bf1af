"""Put dose files together: planes into grids, and beams into their plan. Never two plans."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from pydicom import uid

from agent.dicom.dose.attributes import PLAN, Beam
from agent.dicom.dose.prescription import misfit_of, misfit_of_beams, why_maybe_one_fraction
from agent.dicom.dose.rtdose import PARTS, SAME_MM, DoseFile, NoGridError, read_dose
from agent.dicom.dose.rtplan import RTPlan, read_plan
from agent.dicom.files import Header, text
from pipelines.contract import Code, InputError
from pipelines.imaging.dose import Grid

IMPOSSIBLE_GY, IMPOSSIBLE_SHARE = 500, 0.01  # only the voxels around a source get so much
PART_OF_GRID = 0.5  # a grid with less of the largest one's volume shows only a region
FAR_LOWER = 0.2  # of another dose's peak
Volume = Sequence[DoseFile]  # one file, or one for each plane


class IncompleteError(InputError):
    code = Code.INPUT_AWAITED


class SpareError(InputError):
    code = Code.RIVAL_PREFERRED


@dataclass(frozen=True, eq=False)
class PlanDose:
    """The dose of one plan, of one of its fraction groups, or of a planning system's own sum.

    The `others` are further exports of it, or cover other regions.
    """

    volumes: Sequence[Volume]
    plan: RTPlan | None
    others: Sequence[PlanDose] = ()

    @property
    def first(self) -> DoseFile:
        return self.volumes[0][0]

    @property
    def files(self) -> list[DoseFile]:
        return [file for volume in self.volumes for file in volume]

    @property
    def uid(self) -> str:
        return self.first.uid

    @property
    def peak_gy(self) -> float:
        """Of a sum of beams, the most that it can be."""
        return sum(map(peak_of, self.volumes))

    @property
    def mm3(self) -> float:
        return min(map(mm3_of, self.volumes))

    @property
    def misfit(self) -> str | None:
        """Why it does not fit its plan's prescription."""
        if not self.plan:
            return None
        groups = self.first.groups if self.group else ()
        return misfit_of(self.plan, groups, max(map(peak_of, self.volumes)), self.peak_gy)

    def has_grid_of(self, other: PlanDose) -> bool:
        is_there = np.allclose(self.first.position, other.first.position, 0, SAME_MM)
        return is_there and bool(np.isclose(self.mm3, other.mm3))

    @property
    def label(self) -> str:
        plan_label = self.plan.label if self.plan else ""
        name = plan_label or self.first.description or f"Dose {self.uid[-6:]}"
        return f"{name}, group {self.group}" if self.group else name

    @property
    def group(self) -> str:
        """The fraction group that it covers, unless its plan is known to have no other."""
        groups = {group for group, _ in self.plan.beams} if self.plan else set()
        if self.first.summation != "FRACTION" or len(groups) == 1:
            return ""
        return ", ".join(map(str, self.first.groups))

    @property
    def is_treatment(self) -> bool:
        """Not if it is known to be a check on a phantom, or only some of its plan."""
        return not (self.plan and (self.plan.is_verification or self.group))

    @property
    def may_be_one_fraction(self) -> bool:
        return why_maybe_one_fraction(self.plan, self.peak_gy) is not None

    @property
    def notes(self) -> list[str]:
        notes = []
        if len(self.volumes) > 1:
            notes.append(f"It is the sum of {len(self.volumes)} beams' doses.")
        if self.first.summation == "MULTI_PLAN":
            notes.append("The planning system added several plans in it.")
        if self.first.kind == "EFFECTIVE":
            notes.append("It is weighted for biological effect.")
        if self.plan and self.group:
            notes.append("It is one of its plan's fraction groups.")
        if self.plan and self.plan.is_verification:
            notes.append("Its plan is for verification.")
        if why := why_maybe_one_fraction(self.plan, self.peak_gy):
            notes.append(
                f"It reaches only {self.peak_gy:.1f} Gy, so it may be one fraction's dose. {why}"
            )
        return notes

    def grids(self) -> list[Grid]:
        """They add up to it. Nearly always there is one."""
        grids: list[Grid] = []
        for grid in map(grid_of, self.volumes):
            if like := next(filter(grid.is_like, grids), None):
                np.add(like.gy, grid.gy, out=like.gy)
            else:
                grids.append(grid)
        return grids


def peak_of(volume: Volume) -> float:
    return max(file.peak_gy for file in volume)


def mm3_of(volume: Volume) -> float:
    first = volume[0]
    return float(np.prod([*first.size, *first.pixel_mm, np.ptp(heights_in(volume))]))


def heights_in(volume: Volume) -> list[float]:
    first = volume[0].plane
    return [
        float(height + (file.plane.position - first.position) @ first.axes[2])
        for file in volume
        for height in file.heights
    ]


def grid_of(volume: Volume) -> Grid:
    plane, order = volume[0].plane, np.argsort(heights := np.array(heights_in(volume)))
    gy = np.concatenate([file.gray() for file in volume])[order]
    if np.count_nonzero(gy > IMPOSSIBLE_GY) > IMPOSSIBLE_SHARE * gy.size:
        raise InputError(
            f"It reaches {gy.max():,.0f} Gy, so it may be in cGy. Correct its DoseGridScaling."
        )
    return Grid(gy, plane.position, plane.axes, plane.pixel_mm, heights[order])


@dataclass
class Assembly:
    """The whole doses in some files, and why each other file is in none."""

    plans: Sequence[RTPlan]
    doses: list[PlanDose] = field(default_factory=list)
    refused: dict[DoseFile, InputError] = field(default_factory=dict)

    def refuse(self, volumes: Iterable[Volume], error: InputError) -> None:
        self.refused |= {file: error for volume in volumes for file in volume}

    def plan_of(self, file: DoseFile) -> RTPlan | None:
        for plan in reversed(self.plans):
            if (plan.uid,) == file.plan_uids and file.person.may_be(plan.person):
                return plan
        return None

    def volumes_in(self, files: Sequence[DoseFile]) -> list[Volume]:
        """Some systems write a file for each plane."""
        volumes: list[Volume] = []
        stacks = defaultdict(list)
        for file in files:
            if len(file.heights) > 1:
                volumes.append([file])
            else:
                key = file.series_uid, file.kind, file.summation, file.groups, file.beams
                stacks[key].append(file)
        for stack in stacks.values():
            try:
                volumes.append(stacked(stack))
            except InputError as error:
                self.refuse([stack], error)
        return volumes

    def add(self, files: Sequence[DoseFile]) -> None:
        """Of one patient, frame of reference and plan."""
        plan, volumes = self.plan_of(files[0]), self.volumes_in(files)
        if plan and plan.approval == "REJECTED":
            self.refuse(volumes, NoGridError("Its plan's ApprovalStatus is REJECTED."))
            return
        self.refuse([v for v in volumes if not peak_of(v)], NoGridError("It holds only zeros."))
        volumes = self.of_the_right_kind([each for each in volumes if peak_of(each)], plan)
        rivals = defaultdict(list)
        for volume in (each for each in volumes if each[0].summation not in PARTS):
            dose = PlanDose([volume], plan)
            rivals[dose.group, "" if dose.first.plan_uids else dose.uid].append(dose)
        if beams := [each for each in volumes if each[0].summation in PARTS]:
            rivals["", ""] += self.sum_of(beams, plan, rivals["", ""])
        for doses in rivals.values():
            self.choose_among(doses)

    def of_the_right_kind(self, volumes: Sequence[Volume], plan: RTPlan | None) -> list[Volume]:
        """Ions are prescribed in RBE-weighted gray. For others, EFFECTIVE may mean any model."""
        physical = [each for each in volumes if each[0].kind == "PHYSICAL"]
        effective = [each for each in volumes if each[0].kind != "PHYSICAL"]
        if not effective:
            return physical
        classes = set(effective[0][0].plan_classes) - {""}
        if plan.is_ion if plan else uid.RTIonPlanStorage in classes:
            self.refuse(physical, SpareError("Its ion plan's EFFECTIVE dose is used instead."))
            return effective
        if not (plan or classes):
            return [*physical, *effective]  # it may be an ion plan's, and has a note
        reason = "Its DoseType is EFFECTIVE, which counts only for ions. Export the PHYSICAL dose."
        self.refuse(effective, NoGridError(reason))
        return physical

    def sum_of(
        self, beams: Sequence[Volume], plan: RTPlan | None, wholes: Sequence[PlanDose]
    ) -> list[PlanDose]:
        """Nothing if a beam is lacking, or if the plan's own dose serves as well."""
        reach_mm3 = max(map(mm3_of, beams))
        if any(not each.misfit and each.mm3 >= PART_OF_GRID * reach_mm3 for each in wholes):
            self.refuse(beams, SpareError("The dose of its whole plan is used instead."))
            return []
        misfits: dict[DoseFile, str] = {}
        for volume in beams:
            if plan and (misfit := misfit_of_beams(plan, volume[0].beams, peak_of(volume))):
                misfits |= dict.fromkeys(volume, misfit)
        fitting = [each for each in beams if each[0] not in misfits]
        try:
            summed = [PlanDose(all_beams(fitting, plan), plan)] if fitting else []
        except InputError as error:
            self.refuse(fitting, error)
            summed = []
        else:
            spare = [each for each in fitting if each not in summed[0].volumes]
            self.refuse(spare, SpareError("Its beam is not a treatment beam, or has a later dose."))
        refusal = SpareError if summed else InputError
        self.refused |= {file: refusal(misfit) for file, misfit in misfits.items()}
        return summed

    def choose_among(self, doses: Sequence[PlanDose]) -> None:
        """Of one plan's doses that fit it, the latest of those with a large grid comes first."""
        fitting = [each for each in doses if not each.misfit]
        # With no prescription to go by, one fraction's dose still shows beside the whole one.
        peak_gy = max((d.peak_gy for d in fitting if d.peak_gy < IMPOSSIBLE_GY), default=0)
        fitting = [each for each in fitting if each.peak_gy >= FAR_LOWER * peak_gy]
        if not fitting:
            for dose in doses:
                self.refuse(dose.volumes, InputError(dose.misfit or ""))
            return
        largest = max(each.mm3 for each in fitting)
        fitting.sort(key=lambda d: (d.mm3 >= PART_OF_GRID * largest, d.first.made_at, d.uid))
        main, *others = reversed(fitting)
        for dose in sorted((d for d in doses if d not in fitting), key=lambda each: each.uid):
            # A grid that leaves out the target falls short of the prescription, and is right.
            is_lower = FAR_LOWER * peak_gy <= dose.peak_gy < peak_gy
            if is_lower and not any(dose.has_grid_of(each) for each in fitting):
                others.append(dose)
            else:
                reason = dose.misfit or f"It reaches only {dose.peak_gy:.1f} Gy."
                self.refuse(dose.volumes, SpareError(f"Another dose of its plan is used. {reason}"))
        self.doses.append(replace(main, others=others))


def assemble(files: Iterable[DoseFile], plans: Sequence[RTPlan]) -> Assembly:
    """The order of the files changes no dose."""
    assembly, alike = Assembly(plans), defaultdict(list)
    for file in files:
        alike[file.person, file.frame_uid, file.plan_uids].append(file)
    for group in alike.values():
        assembly.add(group)
    return assembly


def assemble_files(headers: Iterable[Header]) -> tuple[Assembly, dict[Path, InputError]]:
    """Of RTDOSEs and RTPLANs where they lie. With it comes why each unused file is not used."""
    files, plans, unused = [], [], {}
    for header in headers:
        try:
            if text(header.dataset, "Modality") == PLAN:
                plans.append(read_plan(header))
            else:
                files.append(read_dose(header))
        except InputError as error:
            unused[header.path] = error
    assembly = assemble(files, plans)
    return assembly, unused | {file.path: error for file, error in assembly.refused.items()}


def stacked(planes: Sequence[DoseFile]) -> Volume:
    first = planes[0].plane
    if len(planes) == 1:
        raise NoGridError("It is a single plane, which has no volume. Export the 3D dose.")
    heights = heights_in(planes)
    steps = np.diff(np.sort(heights))
    aside = np.array([each.plane.position - first.position for each in planes]) @ first.axes[:2].T
    is_like = all(each.plane.is_like(first) for each in planes)
    if not is_like or np.abs(aside).max() > SAME_MM or steps.min() <= SAME_MM:
        raise NoGridError("Its series' planes do not form one grid. Export the 3D dose.")
    if steps.max() > 1.9 * np.quantile(steps, 0.5, method="lower"):
        raise IncompleteError(
            f"Its series' planes have a gap of {steps.max():g} mm. Send all of them."
        )
    return [planes[index] for index in np.argsort(heights)]


def all_beams(volumes: Sequence[Volume], plan: RTPlan | None) -> list[Volume]:
    """The latest dose for each beam that treats. Only the plan says which those are."""
    first = volumes[0][0]
    if not first.plan_uids or not all(each[0].beams for each in volumes):
        raise InputError("It is a beam's dose, but does not say which. Export the plan's dose.")
    if not plan:
        raise IncompleteError(
            "It is a beam's dose, and only its plan can tell whether all have come. Send RTPLAN "
            f"{first.plan_uids[0]}, or the plan's dose."
        )
    if not plan.beams:
        raise InputError("Its plan lists no beam in a fraction group. Export the plan's dose.")
    chosen, lacking = dict[Beam, Volume](), set(plan.beams)
    for volume in sorted(volumes, key=lambda each: (each[0].made_at, each[0].uid), reverse=True):
        beams = {own for own in plan.beams for beam in volume[0].beams if is_meant(beam, own)}
        if beams and beams <= lacking:
            chosen[min(beams)], lacking = volume, lacking - beams
    if lacking:
        numbers = ", ".join(map(str, sorted({number for _, number in lacking})))
        raise IncompleteError(
            f"Its plan's other doses have not arrived. Send the dose of beam {numbers}."
        )
    return [chosen[beam] for beam in sorted(chosen)]


def is_meant(beam: Beam, own: Beam) -> bool:
    return beam in (own, (None, own[1]))
