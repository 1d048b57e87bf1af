"""Decide whether a structure set can be a baseline, and find the baseline for a follow-up."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Iterator, Sequence

from sqlalchemy import select

from agent.archive.baselines import atlases_of, in_use
from agent.archive.tables import Atlas, Instance, Patient, Series, Status
from agent.dicom.drawings import MODALITIES, Drawing, Roi
from agent.dicom.frames import Frame
from agent.dicom.identity import differences
from agent.dicom.stacks import Stack
from agent.names import GLANDS
from agent.routing.arrival import doubts_about_arrival
from agent.routing.authors import clinicians_among, refuse_if_rejected, refuse_if_rejected_since
from agent.routing.catalogue import Catalogue, SeriesView
from agent.routing.facts import day, facts_of
from agent.routing.found import Found, InapplicableError, LackingError, Want
from pipelines.contract import Finding, InputError, Outcome
from pipelines.geometry import centroid, volume_cm3, voxels

SEND_T2 = "Draw the glands on the T2 MRI from before treatment, and send both."
LEAST_CM3 = 0.5
ASK_AGAIN_SECONDS = 60


def appraise_drawing(drawing: Drawing, file: Instance, catalogue: Catalogue) -> tuple[Atlas, str]:
    refuse_if_rejected(drawing, file, catalogue.archive)
    glands = drawing.organs(GLANDS)
    if not glands:
        raise InapplicableError("It has no parotid or submandibular gland with a side in its name.")
    refuse_if_rejected_since(glands.values(), drawing, file, catalogue.archive)
    clinicians_among(every_gland(drawing), drawing, file, catalogue.archive)
    scan = scan_under(drawing, catalogue)
    wait_for(scan)
    stack = drawing.stack_in(scan.layout)
    if (weighting := facts_of(stack).get("weighting")) != "T2":
        raise InapplicableError(f"Its scan's weighting is {weighting or 'unknown'}. {SEND_T2}")
    if not (scan.row.patient.patient_id and day(scan.frame, "StudyDate")):
        raise InputError("Its scan lacks a PatientID or StudyDate, so no follow-up could find it.")
    volumes, partial, places, digest = {}, {}, {}, hashlib.sha256()
    for name, roi in sorted(glands.items()):
        raster = roi.rasterise(stack.grid())
        volumes[name] = round(volume_cm3(raster.mask), 3)
        if roi.frame_uid != scan.row.frame_uid or volumes[name] < LEAST_CM3:
            raise InputError(f"'{roi.name}' has under {LEAST_CM3} cm3 on the scan. Redraw it.")
        partial[name] = roi.is_partial(raster.mask)
        places[name] = centroid(raster.mask)[0]
        digest.update(f"{name} {partial[name]}".encode() + voxels(raster.mask).tobytes())
    for left, right in zip(GLANDS[::2], GLANDS[1::2], strict=True):
        if left in places and right in places and places[left] < places[right]:
            raise InputError(f"The sides seem swapped: {left} lies to the right of {right}.")
    drawn_at = drawing.drawn_at(file.received_at)
    return Atlas(
        drawing_id=file.id,
        series_uid=scan.uid,
        drawn_at=drawn_at,
        digest=digest.hexdigest(),
        volumes=volumes,
        partial=partial,
        approved=drawing.is_approved,
    ), f"It has {', '.join(volumes)}."


def every_gland(drawing: Drawing) -> list[Roi]:
    drawn = (roi for roi in drawing.rois if not roi.is_empty)
    return [roi for roi in drawn if any(roi.stands_for(name) for name in GLANDS)]


def scan_under(drawing: Drawing, catalogue: Catalogue) -> SeriesView:
    images = Series.modality.in_(("CT", "MR", "PT"))
    named = Series.uid.in_(drawing.series_uids) | Series.frame_uid.in_(drawing.frame_uids)
    near = catalogue.where(images, named)
    scans = [view for view in near if drawing.is_on(view.frame.header.dataset)]
    if drawing.names_a_ct or any(view.row.modality == "CT" for view in scans):
        raise InapplicableError(f"Its contours are drawn on a CT. {SEND_T2}")
    if any(view.uid in drawing.series_uids for view in near) and not scans:
        raise InputError("The series that it names has another PatientID or frame of reference.")
    if not scans:
        wanted = ", ".join(sorted(drawing.series_uids)) or "the T2"
        raise LackingError(
            f"The scan that it was drawn on has not arrived. Send series {wanted}.",
            want=Want(sorted(drawing.series_uids)) if drawing.series_uids else None,
        )
    if len(scans) > 1:
        raise InputError(f"It fits {len(scans)} series. Export it with a reference to just one.")
    return scans[0]


def wait_for(scan: SeriesView) -> None:
    if scan.row.status == Status.ARRIVING and scan.row.peers:
        raise LackingError(f"Series {scan.uid}, the baseline's scan, is still arriving.")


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
            namesakes = select(Atlas).join(Series).join(Patient).where(~Atlas.retired)
            if db.scalars(namesakes.where(Patient.patient_id == patient.patient_id)).first():
                raise LackingError(
                    "No baseline yet: the one with this PatientID has another issuer."
                )
            want = Want(drawn_before=view.row.study_date) if day(view.frame, "StudyDate") else None
            raise LackingError(f"No baseline yet. {SEND_T2}", want=want)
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
    drawn = Drawing.open(catalogue.archive.path_of(drawing), catalogue.aliases)
    stack = drawn.stack_in(scan.layout)
    images = scan.files_of(stack.headers)
    clashes = differences(view.row.identity, scan.row.identity)
    doubts = [f"The patient's {each} differs from the baseline's." for each in clashes]
    if not atlas.chosen:
        doubts += rival_drawings(atlas, atlases, drawing, catalogue)
    if any(file.changed for file in images):
        doubts.append("The baseline's images were sent again under their UIDs with other content.")
    likeness = max(likeness_of(kind[0], stack) for kind in view.layout.kinds)
    findings = [*(Finding(doubt, Outcome.HELD) for doubt in doubts), *doubts_about_arrival(scan)]
    if left_out := {roi.standard or roi.name for roi in every_gland(drawn)} - atlas.volumes.keys():
        names = ", ".join(sorted(left_out))
        findings.append(Finding(f"The baseline's {names} is left out: AUTOMATIC and unapproved."))
    return Found([drawing, *images], findings, {"like_baseline": likeness})


def rival_drawings(
    atlas: Atlas, atlases: Sequence[Atlas], drawing: Instance, catalogue: Catalogue
) -> Iterator[str]:
    """Signs that the set in use is not all that the clinician meant. Choosing it settles them."""
    mend = f"Send one set with every gland, or confirm this one: baselines choose {atlas.id}."
    replaced = (
        each
        for each in atlases
        if each.series_uid == atlas.series_uid
        and not (each.retired or each.drawn_at > atlas.drawn_at)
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
