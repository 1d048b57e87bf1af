"""Decide who drew each ROI, and whether a set is just the node's own output come back."""

from __future__ import annotations

from collections.abc import Sequence

from agent.archive.clinical.record import PatientRecord
from agent.archive.states import Superseded
from agent.archive.tables import Comparison, Job, StoredSet
from agent.archive.tables.record_types import RoiSummary
from agent.common.structure_roles import Author


def decide_authors(record: PatientRecord) -> None:
    """A planning system exports the same contours again when it approves them."""
    approved = {
        roi.digest
        for stored in record.sets
        if stored.is_approved and stored.superseded_as in (None, Superseded.DISPLACED)
        for roi in stored.rois
    }
    for stored in record.sets:
        evidence = Evidence(stored, record)
        stored.is_own_output = evidence.is_own_output
        stored.authors = {
            roi.number: Author.CLINICIAN if roi.digest in approved else evidence.author_of(roi)
            for roi in stored.rois
        }


def results_near(stored: StoredSet, record: PatientRecord) -> list[Job]:
    frames = stored.frame_uids
    return [job for job in record.results if job.series.frame_uid in frames]


class Evidence:
    """What the node's results in its frames of reference show of one set."""

    def __init__(self, stored: StoredSet, record: PatientRecord) -> None:
        self.stored, self.jobs = stored, results_near(stored, record)
        found = (record.comparisons.get((stored.id, job.id)) for job in self.jobs)
        self.comparisons = [each for each in found if each and not each.fault]
        self.pairs = [pair for each in self.comparisons for pair in each.rois]
        structures = [each for job in self.jobs for each in job.structures]
        self.drawn_names = {each.name for each in structures if each.cm3}
        self.empty_names = {each.name for each in structures if not each.cm3}
        self.is_own_output = self.is_unreviewed_output()

    def is_unreviewed_output(self) -> bool:
        """True until a clinician has edited one of the node's structures, or ruled on the set."""
        stored = self.stored
        if stored.is_approved or stored.is_rejected or stored.superseded_as == Superseded.REJECTED:
            return False
        if self.comparisons:
            return any(repeats(stored.rois, each) for each in self.comparisons)
        # With the result removed, only approval shows a person's hand.
        return stored.is_signed or any(job.removed for job in self.jobs)

    @property
    def began_as_a_result(self) -> bool:
        return any(each.began_as_the_result for each in self.comparisons)

    def began_as_the_nodes(self, roi: RoiSummary) -> bool:
        """Where a planning system has dropped the node's name, only the shapes show it."""
        if roi.marked_author is not Author.SOFTWARE:
            return roi.marked_author is Author.NODE
        return self.began_as_a_result and not any(each.is_signed for each in self.stored.rois)

    def author_of(self, roi: RoiSummary) -> Author:
        """The node's contour stays its own until a clinician edits or approves it."""
        if self.stored.is_approved:
            return Author.CLINICIAN
        pairs = [pair for pair in self.pairs if pair.roi == roi.number]
        if any(is_repeated(roi, each) for each in self.comparisons):
            return Author.NODE
        # What is not compared: the body outline, a margin, or all of a result that is gone.
        if not pairs and any(map(roi.stands_for, self.drawn_names)):
            is_the_nodes = self.is_own_output or self.began_as_the_nodes(roi)
            return Author.NODE if is_the_nodes else roi.marked_author
        is_edited = bool(pairs) or any(map(roi.stands_for, self.empty_names))
        if is_edited and self.began_as_the_nodes(roi):
            return Author.CLINICIAN
        return roi.marked_author


def is_repeated(roi: RoiSummary, comparison: Comparison) -> bool:
    """Under any name but another structure's: to call the right gland the left is an edit."""
    pairs = [pair for pair in comparison.rois if pair.roi == roi.number]
    return bool(pairs) and all(pair.is_unchanged for pair in pairs)


def repeats(rois: Sequence[RoiSummary], comparison: Comparison) -> bool:
    """Whether they are some of a result's structures, under any names, with none of them edited."""
    if any(pair.is_named_alike and not pair.is_unchanged for pair in comparison.rois):
        return False
    repeated = {pair.roi for pair in comparison.rois}
    # Glands that a person drew beside the node's tumour are that person's.
    glands = {roi.number for roi in rois if roi.is_gland}
    return bool(repeated & glands if glands else repeated)
