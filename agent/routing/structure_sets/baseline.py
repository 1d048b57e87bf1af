"""Decide whether a structure set can be a baseline, and on which scan."""

from __future__ import annotations

from agent.archive.tables import BaselineRecord, Instance, Series
from agent.archive.tables.json_types import PriorQuery
from agent.common.structure_names import GLANDS, glands_like
from agent.dicom.structures.baseline_glands import Glands, is_gland
from agent.dicom.structures.structure_set import StructureSet
from agent.inputs.catalogue import Catalogue, SeriesView
from agent.inputs.facts import day, facts_of
from agent.inputs.found import InapplicableError, LackingError
from agent.inputs.priors.baseline import SEND_T2, atlas_of, wait_for
from agent.inputs.priors.planning_sets import is_on_a_ct
from agent.routing.structure_sets.authorship import (
    clinicians_among,
    refuse_if_rejected,
    refuse_if_rejected_since,
)
from agent.routing.structure_sets.own_output import began_as, results_near
from pipelines.contract import InputError


def appraise_drawing(
    drawing: StructureSet, file: Instance, catalogue: Catalogue
) -> tuple[BaselineRecord, str]:
    """The baseline, and what to say of it."""
    refuse_if_rejected(drawing, file, catalogue.archive)
    drawn = drawing.only(is_gland)
    if not drawn.rois:
        alike = [f"'{r.name}'" for r in drawing.rois if not r.is_empty and glands_like(r.name)]
        mend = f" If {', '.join(alike)} is one, rename it or add it to [aliases]." * bool(alike)
        raise InapplicableError(
            f"It has no parotid or submandibular gland with a side in its name.{mend}"
        )
    # A set may hold the glands twice: on the planning CT, and on the T2.
    drawn = min(
        map(drawn.within, sorted(drawn.frame_uids)),
        key=lambda part: (is_on_a_ct(part, catalogue), -len(part.rois)),
    )
    refuse_if_rejected_since(drawn.organs(GLANDS).values(), drawing, file, catalogue.archive)
    clinicians_among(drawn.rois, drawing, file, catalogue.archive)
    scan = scan_under(drawn, catalogue)
    wait_for(scan)
    if (weighting := facts_of(drawn.stack_in(scan.layout)).get("weighting")) != "T2":
        why = f"Its scan's weighting is {weighting or 'unknown'}. {SEND_T2}"
        named = {uid for _, uid, _ in drawn.images} & {f.sop_uid for f in scan.instances.values()}
        if named or len(drawn.series_uids) == 1:
            raise InapplicableError(why)
        raise LackingError(why)  # it does not say, so a T2 that comes later may fit as well
    if not (scan.row.patient.patient_id and day(scan.frame, "StudyDate")):
        raise InputError("Its scan lacks a PatientID or StudyDate, so no follow-up could find it.")
    glands = Glands(drawing, scan.layout)
    atlas = atlas_of(glands, file, scan)
    atlas.is_review = any(began_as(drawn, r) for r in results_near(drawn, catalogue.archive))
    spare = [f"'{roi.name}' is not used." for roi, matters in glands.unused() if not matters]
    said = [f"It has {', '.join(atlas.volumes)}.", *glands.notes, *spare, *glands.doubts()]
    return atlas, " ".join(said)


def scan_under(drawing: StructureSet, catalogue: Catalogue) -> SeriesView:
    """Where the set does not say, and several series fit, the T2 among them is meant."""
    images = Series.modality.in_(("CT", "MR", "PT"))
    named = Series.uid.in_(drawing.series_uids) | Series.frame_uid.in_(drawing.frame_uids)
    near = catalogue.where(images, named)
    scans = [near[n] for n in drawing.scans_among([list(view.instances) for view in near])]
    if drawing.names_a_ct or any(view.row.modality == "CT" for view in scans):
        raise InapplicableError(
            "Its contours are drawn on a CT, so they can only be proposed for a T2."
        )
    if any(view.uid in drawing.series_uids for view in near) and not scans:
        raise InputError("The series that it names has another PatientID or frame of reference.")
    if not scans:
        wanted = ", ".join(sorted(drawing.series_uids)) or "the T2"
        raise LackingError(
            f"The scan that it was drawn on has not arrived. Send series {wanted}.",
            want=PriorQuery(series=sorted(drawing.series_uids)) if drawing.series_uids else None,
        )
    scans = [view for view in scans if view.facts.get("weighting") == "T2"] or scans[:1]
    if len(scans) > 1:
        raise InputError(f"It fits {len(scans)} series. Export it with a reference to just one.")
    return scans[0]
