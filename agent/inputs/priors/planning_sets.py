"""A patient's planning sets: clinicians' contours on a CT, which other scans can inherit."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, true

from agent.archive.jobs.orders import jobs_on
from agent.archive.states import JobState, Status
from agent.archive.store import route_again
from agent.archive.tables import Instance, Patient, Series
from agent.dicom import reg
from agent.dicom.files import Header
from agent.dicom.structures.propagated_rois import PlanningContours
from agent.dicom.structures.structure_set import MODALITIES, StructureSet
from agent.inputs.catalogue import Catalogue, SeriesView
from agent.inputs.checks.arrival import doubts_about_arrival
from agent.inputs.checks.headers import check_values
from agent.inputs.found import Found, LackingError, StillArrivingError

RULE, OLDER_RULE = "planning-set", "baseline"  # every site has both, even if they are off
ASK_AGAIN_SECONDS = 60


@dataclass(frozen=True)
class PlanningSet:
    """`scan` is the CT under it, if that is here."""

    series: SeriesView
    file: Instance
    plan: PlanningContours
    scan: SeriesView | None

    @property
    def precedence(self) -> tuple[str, int]:
        return self.plan.whole.drawn_at(self.file.received_at), self.file.id

    def found_for(self, view: SeriesView, catalogue: Catalogue) -> Found:
        """The set, its images, and the clinic's registration of the two scans if there is one."""
        assert self.scan is not None
        if self.scan.row.status == Status.ARRIVING and self.scan.row.peers:
            raise StillArrivingError(f"Series {self.scan.uid}, the planning CT, is still arriving.")
        doubts = doubts_about_arrival(self.scan)
        self.scan.require_sound_files()
        check_values(stack := self.plan.drawing.stack_in(self.scan.layout))
        images = self.scan.files_of(stack.headers)
        content: list[object] = [sorted((f.sop_uid, f.digest) for f in images), self.plan.digest]
        starts = starts_for(view, self.scan, images[0], catalogue)[-1:]
        content += [matrix for _, matrix in starts]
        return Found([self.file, *images, *(f for f, _ in starts)], doubts, content=content)


def may_be_theirs(view: SeriesView) -> ColumnElement[bool]:
    """Planning systems often drop the issuer, or add one."""
    patient = view.row.patient
    issuers = Patient.issuer.in_((patient.issuer, "")) if patient.issuer else true()
    return Series.patient.has((Patient.patient_id == patient.patient_id) & issuers)


def wait_for_verdicts(view: SeriesView, catalogue: Catalogue) -> None:
    """On the patient's sets and registrations. One from before there was a rule gets it now."""
    theirs = catalogue.where(may_be_theirs(view), Series.modality.in_((*MODALITIES, reg.MODALITY)))
    rules = {each.uid: {verdict.rule for verdict in each.row.verdicts} for each in theirs}
    if unseen := [uid for uid, seen in rules.items() if OLDER_RULE in seen and RULE not in seen]:
        with catalogue.archive.writing() as db:
            route_again(db, Series.uid.in_(unseen))
    if unseen or any(each.row.unrouted for each in theirs):
        until = time.time() + ASK_AGAIN_SECONDS
        raise LackingError("The patient's structure sets are being looked at.", until)


def taken_as(
    status: Status, modalities: Sequence[str], view: SeriesView, catalogue: Catalogue
) -> Iterator[tuple[SeriesView, Header, Instance]]:
    """The patient's sound files that a rule has given that verdict."""
    for other in catalogue.where(may_be_theirs(view), Series.modality.in_(modalities)):
        taken = {each.file for each in other.row.verdicts if each.status == status}
        for header, file in other.instances.items() if taken else ():
            if file.id in taken and not header.damage:
                yield other, header, file


def planning_sets(view: SeriesView, catalogue: Catalogue) -> Iterator[PlanningSet]:
    """Those of the patient that are not drawn on this very scan."""
    for series, header, file in taken_as(Status.PLANNING_SET, MODALITIES, view, catalogue):
        plan = plan_in(catalogue.drawing(header), catalogue)
        if plan and view.uid not in plan.drawing.series_uids:
            scan = ct_under(plan, series, view, catalogue)
            if not (scan and scan.facts.get("cone_beam")):  # its values are too far from HU
                yield PlanningSet(series, file, plan, scan)


def plan_in(drawing: StructureSet, catalogue: Catalogue) -> PlanningContours | None:
    """A set may also hold contours on a T2 or a PET."""
    plans = (PlanningContours(drawing, frame) for frame in sorted(drawing.frame_uids))
    on_cts = (plan for plan in plans if plan.rois and is_on_a_ct(plan.drawing, catalogue))
    return max(on_cts, key=lambda plan: len(plan.rois), default=None)


def is_on_a_ct(drawing: StructureSet, catalogue: Catalogue) -> bool:
    if drawing.images or drawing.series_uids:
        where = Series.uid.in_(drawing.series_uids)
    else:
        where = Series.frame_uid.in_(drawing.frame_uids)
    named = catalogue.where(where, Series.modality.in_(("CT", "MR")))
    return drawing.names_a_ct or {view.row.modality for view in named} == {"CT"}


def ct_under(
    plan: PlanningContours, series: SeriesView, view: SeriesView, catalogue: Catalogue
) -> SeriesView | None:
    """Of several that fit, the longest in the set's own study."""
    near = catalogue.where(
        Series.patient_key == view.row.patient_key,
        Series.frame_uid == plan.frame_uid,
        Series.modality == "CT",
    )
    fitting = (near[n] for n in plan.drawing.scans_among([list(ct.instances) for ct in near]))
    study = series.row.study_uid
    return max(fitting, key=lambda ct: (ct.row.study_uid == study, len(ct.instances)), default=None)


def starts_for(
    view: SeriesView, scan: SeriesView, image: Instance, catalogue: Catalogue
) -> list[tuple[Instance, object]]:
    """The clinic's registrations of two scans. The last is the latest, and rigid if any is.

    One that comes once a result has been released is too late: it was likely made for that.
    """
    with catalogue.archive.reading() as db:
        jobs = jobs_on(db, view.row)
    done = [j.input_ids for j in jobs if j.state == JobState.RELEASED and image.id in j.input_ids]
    starts: list[tuple[Instance, object]] = []
    sent = taken_as(Status.REGISTRATION, [reg.MODALITY], view, catalogue)
    for _, header, file in sorted(sent, key=lambda each: (reg.is_rigid(each[1]), each[2].id)):
        matrix = reg.matrix_between(header, view.row.frame_uid, scan.row.frame_uid)
        if matrix is not None and (not done or file.id in done[-1]):
            starts.append((file, (matrix.round(2) + 0).tolist()))
    return starts
