"""Whether a set may speak for a clinician, by what the archive knows besides its own file."""

from __future__ import annotations

from collections.abc import Collection

from agent.archive.store import Archive
from agent.archive.tables import Instance
from agent.dicom.structures.approval import holds_all, is_later, overrules
from agent.dicom.structures.rois import Roi
from agent.dicom.structures.structure_set import StructureSet
from agent.inputs.found import InapplicableError
from agent.routing.structure_sets.approvals import ruled_sets
from agent.routing.structure_sets.own_output import began_as, repeats, results_near
from pipelines.contract import Code


class DisownedError(InapplicableError):
    """No clinician stands behind a file's contours, so nothing may rest on them."""

    code = Code.NOT_A_CLINICIANS

    def __init__(self, message: str, file: Instance) -> None:
        super().__init__(message)
        self.file = file.id


class RejectedError(DisownedError):
    """A clinician has turned the whole set down."""


def refuse_if_rejected(drawing: StructureSet, file: Instance, archive: Archive) -> None:
    if drawing.is_rejected:
        raise RejectedError("Its ApprovalStatus is REJECTED. Send a corrected set.", file)
    for other, received_at in ruled_sets(drawing, archive):
        if overrules(other, drawing, received_at >= file.received_at):
            said = f"It was also sent as REJECTED, in {other.uid}. Send a corrected set."
            raise RejectedError(said, file)


def refuse_if_rejected_since(
    rois: Collection[Roi], drawing: StructureSet, file: Instance, archive: Archive
) -> None:
    """A draft's glands may have gone unchanged into a set that was then rejected."""
    for other, _ in () if drawing.is_approved else ruled_sets(drawing, archive):
        if other.is_rejected and is_later(other, drawing) and holds_all(other, rois):
            said = f"Its contours were also sent as REJECTED, in {other.uid}. Send corrected ones."
            raise DisownedError(said, file)


def clinicians_among(
    rois: Collection[Roi],
    drawing: StructureSet,
    file: Instance,
    archive: Archive,
) -> list[Roi]:
    """Those that count as a clinician's. Raises if other software drew all that is new in them."""
    if all(map(drawing.is_clinicians, rois)):
        return list(rois)
    results = results_near(drawing, archive)
    is_ours = any(began_as(drawing, result) for result in results)
    kept = [roi for roi in rois if drawing.is_clinicians(roi, is_ours)]
    theirs = [roi for roi in rois if roi not in kept]
    if not theirs or is_approved_elsewhere(theirs, drawing, archive):
        return list(rois)
    if not kept or any(repeats(drawing, each, theirs) for each in results):
        mend = "Have a clinician approve the set, and send it again."
        if theirs[0].slabs:
            mend = "Once a clinician has checked them, send them as SEMIAUTOMATIC."
        names = ", ".join(f"'{roi.name}'" for roi in theirs)
        said = f"Other software drew {names} (AUTOMATIC), and nobody has approved that. {mend}"
        raise DisownedError(said, file)
    return kept


def is_approved_elsewhere(rois: Collection[Roi], drawing: StructureSet, archive: Archive) -> bool:
    others = list(ruled_sets(drawing, archive))
    return any(
        other.is_approved
        and holds_all(other, rois)
        and not any(overrules(each, other, at >= approved_at) for each, at in others)
        for other, approved_at in others
    )
