"""Find the baseline for a follow-up."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence

from sqlalchemy import select

from agent.archive.clinical.baselines import adopt, atlases_of, in_use
from agent.archive.states import Status
from agent.archive.tables import BaselineRecord, Instance, Patient, Series
from agent.archive.tables.json_types import PriorQuery
from agent.common.structure_names import GLANDS
from agent.dicom.frames import Frame
from agent.dicom.images.stacks import Stack
from agent.dicom.patient_identity import differences
from agent.dicom.structures.baseline_glands import Glands, is_gland
from agent.dicom.structures.structure_set import MODALITIES, StructureSet
from agent.inputs.catalogue import Catalogue, SeriesView
from agent.inputs.checks.arrival import doubts_about_arrival
from agent.inputs.facts import day, facts_of
from agent.inputs.found import Found, InapplicableError, LackingError, StillArrivingError
from pipelines.contract import Code, Finding, InputError
from pipelines.imaging.geometry import centroid
from pipelines.quality import hold

SEND_T2 = "Draw the glands on the T2 MRI from before treatment, and send both."
LEAST_CM3 = 0.5
ASK_AGAIN_SECONDS = 60


class NoBaselineError(LackingError):
    pass


def atlas_of(glands: Glands, file: Instance, scan: SeriesView) -> BaselineRecord:
    if not glands.rois:
        raise InputError("No name in the baseline is a gland's any more. Put back its [aliases].")
    for name, cm3 in glands.volumes.items():
        if cm3 < LEAST_CM3:
            typed = glands.rois[name].name
            raise InputError(f"'{typed}' has under {LEAST_CM3} cm3 on the scan. Redraw it.")
    places = {name: centroid(mask)[0] for name, mask in glands.masks.items()}
    for left, right in zip(GLANDS[::2], GLANDS[1::2], strict=True):
        if left in places and right in places and places[left] < places[right]:
            raise InputError(f"The sides seem swapped: {left} lies to the right of {right}.")
    return BaselineRecord(
        drawing_id=file.id,
        series_uid=scan.uid,
        drawn_at=glands.drawing.drawn_at(file.received_at),
        digest=glands.digest,
        volumes=glands.volumes,
        partial=glands.partial,
        approved=glands.drawing.is_approved,
        carried=False,
        is_review=False,
    )


def wait_for(scan: SeriesView) -> None:
    if scan.row.status == Status.ARRIVING and scan.row.peers:
        raise StillArrivingError(f"Series {scan.uid}, the baseline's scan, is still arriving.")


def wait_for_sets(patient: Patient, catalogue: Catalogue) -> None:
    """Until each has been looked at again, the one in use may be one that no longer counts."""
    if catalogue.where(
        Series.patient.has(Patient.patient_id == patient.patient_id),
        Series.status == Status.BASELINE,
        Series.unrouted.is_(True),
    ):
        until = time.time() + ASK_AGAIN_SECONDS
        raise LackingError("The patient's baselines are being looked at again.", until)


def find_baseline(view: SeriesView, catalogue: Catalogue) -> Found:
    patient = view.row.patient
    if not patient.patient_id:
        raise InputError("It has no PatientID, so its baseline cannot be found.")
    with catalogue.archive.reading() as db:
        atlas = in_use(atlases := atlases_of(db, patient.key))
        if atlas is None:
            namesakes = (
                select(BaselineRecord).join(Series).join(Patient).where(~BaselineRecord.retired)
            )
            if db.scalars(namesakes.where(Patient.patient_id == patient.patient_id)).first():
                raise LackingError(
                    "No baseline yet: the one with this PatientID has another issuer."
                )
            want = (
                PriorQuery(drawn_before=view.row.study_date)
                if day(view.frame, "StudyDate")
                else None
            )
            raise NoBaselineError(f"No baseline yet. {SEND_T2}", want=want)
        drawing = db.get_one(Instance, atlas.drawing_id)
    scan = catalogue.series(atlas.series_uid)
    if view.row.study_uid == scan.row.study_uid:
        raise InapplicableError(f"It belongs to the visit of baseline {atlas.id}.")
    if not day(view.frame, "StudyDate"):
        raise InputError("It has no StudyDate, so it cannot be shown to follow its baseline.")
    if view.row.study_date <= scan.row.study_date:
        raise InapplicableError(f"It is not later than baseline {atlas.id}.")
    wait_for(scan)
    wait_for_sets(patient, catalogue)
    drawn = StructureSet.open(catalogue.archive.sound_path_of(drawing), catalogue.aliases)
    glands = Glands(drawn, scan.layout)
    if glands.digest != atlas.digest:  # the aliases have changed, or the way that it is read
        with catalogue.archive.writing() as db:
            adopt(db, atlas_of(glands, drawing, scan), is_repeat=True)
        raise LackingError("The patient's baseline has been read again.", time.time())
    images = scan.files_of(glands.stack.headers)
    clashes = differences(view.row.identity, scan.row.identity)
    unlike = [f"The patient's {each} differs from the baseline's." for each in clashes]
    doubts: list[str] = []
    misgivings = [] if atlas.chosen else list(glands.doubts())
    if misgivings:
        doubts += [*misgivings, f"To use the baseline as it is: baselines choose {atlas.id}."]
    if not atlas.chosen:
        doubts += rival_drawings(atlas, atlases, drawing, catalogue)
    if any(file.changed for file in images):
        doubts.append("The baseline's images were sent again under their UIDs with other content.")
    likeness = max(likeness_of(kind[0], glands.stack) for kind in view.layout.kinds)
    findings = [hold(Code.IDENTITY_CLASH, text) for text in unlike]
    findings += [
        *(hold(Code.BASELINE_DOUBTED, doubt) for doubt in doubts),
        *doubts_about_arrival(scan),
    ]
    if left_out := {r.standard or "" for r in glands.drawing.rois if is_gland(r)} - {*glands.rois}:
        names = ", ".join(sorted(left_out))
        findings.append(Finding(f"The baseline's {names} is left out: AUTOMATIC and unapproved."))
    if atlas.carried:
        findings.append(Finding("The baseline's glands were carried over from a planning CT."))
    files, content = [drawing, *images], None
    if misgivings or not glands.is_verbatim:  # then the same files, read otherwise, are new work
        content = [sorted((f.sop_uid, f.digest) for f in files), glands.digest, bool(misgivings)]
    return Found(files, findings, {"like_baseline": likeness}, content=content)


def rival_drawings(
    atlas: BaselineRecord,
    atlases: Sequence[BaselineRecord],
    drawing: Instance,
    catalogue: Catalogue,
) -> Iterator[str]:
    """Signs that the set in use is not all that the clinician meant. Choosing it settles them."""
    mend = f"Send one set with every gland, or confirm this one: baselines choose {atlas.id}."
    replaced = (
        each
        for each in atlases
        if each.series_uid == atlas.series_uid
        and not (each.retired or each.carried or each.drawn_at > atlas.drawn_at)
    )
    if dropped := {name for each in replaced for name in each.volumes} - atlas.volumes.keys():
        yield f"The baseline lacks {', '.join(sorted(dropped))}, which an earlier set has. {mend}"
    if catalogue.where(
        Series.study_uid == atlas.scan.study_uid,
        Series.modality.in_(MODALITIES),
        Series.status == Status.UNUSABLE,
        Series.last_arrival > drawing.received_at,
    ):
        yield f"A later structure set for the baseline's study was unusable. {mend}"


def likeness_of(stack: Stack, baseline: Stack) -> float:
    """Higher for the image that is more like the baseline, by what matters most first."""
    ours, theirs = facts_of(stack), facts_of(baseline)

    def same(fact: str, default: object = None) -> bool:
        return ours.get(fact, default) == theirs.get(fact, default)

    def echo(frame: Frame) -> float:
        return frame.scalar("EchoTime") or 0

    odd_part = ours.get("dixon") in ("fat", "opposed") and not same("dixon")
    apart = min(abs(echo(stack.frames[0]) - echo(baseline.frames[0])) / 200, 0.9)
    return round(
        8 * (not odd_part) + 4 * same("fat_suppressed", False) + 2 * same("plane") - apart, 1
    )
