"""Put into words what each structure set is used as, or why it is not."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from agent.archive.clinical.baselines import baselines_of, in_use, standing
from agent.archive.clinical.record import PatientRecord
from agent.archive.clinical.sets import NoClinicianError
from agent.archive.states import Status, Superseded
from agent.archive.tables import BaselineRecord, StoredSet
from agent.archive.tables.json_types import PriorQuery
from agent.dicom.structures.propagated_rois import notes_on_left_out
from agent.inputs.found import OtherUseError
from agent.inputs.priors.planning_sets import planning_set_in
from agent.inputs.search_box import SEARCH_BOX
from agent.routing.structure_sets import baseline, review
from agent.routing.verdicts import OWN_OUTPUT, Verdict, refusal
from pipelines.contract import Code, InputError


class SupersededError(InputError):
    code = Code.RIVAL_PREFERRED


def verdicts_on_sets(
    record: PatientRecord, baselines: baseline.Outcomes, reviews: review.Outcomes
) -> dict[str, list[Verdict]]:
    """By the UIDs of their series."""
    verdicts: dict[str, list[Verdict]] = defaultdict(list)
    for stored in (each for each in record.sets if each.current_file):
        given = verdicts[stored.series_uid]
        own_output = Verdict.keeping(OWN_OUTPUT)
        if stored.fault:
            given.append(refusal(None, stored.fault.as_error(), stored.file_id))
            continue
        if stored.is_own_output and own_output not in given:
            given.append(own_output)
        given += SetVerdicts(stored, record, baselines, reviews).of_each_rule()
    return verdicts


@dataclass(frozen=True)
class SetVerdicts:
    stored: StoredSet
    record: PatientRecord
    baselines: baseline.Outcomes
    reviews: review.Outcomes

    def of_each_rule(self) -> Iterator[Verdict]:
        """A box or a target that someone adds to the node's own set is still that person's."""
        stored = self.stored
        uses = {"search box": self.as_search_box}
        if not stored.is_own_output or stored.has_clinicians_target:
            uses["planning set"] = self.as_planning_set
        if not stored.is_own_output:
            uses |= {"baseline": self.as_baseline, "review": self.as_review}
        for store, use in uses.items():
            for rule in self.record.rules_that_store(stored.series, store):
                try:
                    self.refuse_if_superseded(store)
                    yield use(rule)
                except InputError as error:
                    yield refusal(rule, error, stored.file_id)

    def refuse_if_superseded(self, store: str) -> None:
        stored = self.stored
        other = next((each for each in self.record.sets if each.id == stored.superseded_by), None)
        if other is None:
            return
        if other is stored:
            raise NoClinicianError("Its ApprovalStatus is REJECTED. Send a corrected set.")
        if other.is_rejected:
            raise NoClinicianError(
                f"It was also sent as REJECTED, in {other.uid}. Send a corrected set."
            )
        if stored.superseded_as == Superseded.REPLACED:
            raise SupersededError("Another copy of it was reviewed later, and counts instead.")
        if store in ("planning set", "review"):
            cause = "a plan names" if other.is_in_a_plan else "is approved"
            raise SupersededError(f"The set {other.uid}, which {cause}, has taken its place.")

    def as_search_box(self, rule: str) -> Verdict:
        boxes = self.stored.boxes
        if boxes is None:
            raise OtherUseError(f"It has no {SEARCH_BOX} with a contour.")
        if boxes.fault:
            raise boxes.fault.as_error()
        has_images = any(
            each.frame_uid == boxes.frame_uid for each in self.record.of_modality("MR")
        )
        want = None
        if boxes.series_uids and not has_images:  # a run may have many series, and it names one
            want = PriorQuery(series=boxes.series_uids, whole_study=True)
        reason = f"Its {SEARCH_BOX} serves the DCE study in frame of reference {boxes.frame_uid}."
        return Verdict(rule, Status.SEARCH_BOX, [reason], self.stored.file_id, want=want)

    def as_planning_set(self, rule: str) -> Verdict:
        planning = planning_set_in(self.stored, self.record)
        left_out = [roi for roi in planning.drawn if roi not in planning.rois]
        notes = notes_on_left_out(
            helpers=[roi.name for roi in left_out if not roi.role and roi.standard != "External"],
            automatic=[roi.name for roi in left_out if roi.role],
        )
        names = ", ".join(roi.name for roi in planning.rois)
        reason = " ".join([f"The patient's later CTs can inherit {names}.", *notes])
        return Verdict(rule, Status.PLANNING_SET, [reason], self.stored.file_id)

    def as_review(self, rule: str) -> Verdict:
        outcome = self.reviews[self.stored]
        if isinstance(outcome, InputError):
            raise outcome
        return Verdict(rule, Status.REVIEW, [review.summary_of(outcome)], self.stored.file_id)

    def as_baseline(self, rule: str) -> Verdict:
        outcome, glands = self.baselines[self.stored], self.stored.glands
        if isinstance(outcome, InputError):
            raise outcome
        assert glands is not None
        reason = " ".join([f"It has {', '.join(glands.volumes)}.", *glands.notes, *glands.doubts])
        reasons = [reason, *self.place_among_baselines(outcome)]
        return Verdict(rule, Status.BASELINE, reasons, self.stored.file_id)

    def place_among_baselines(self, own: BaselineRecord) -> Iterator[str]:
        """Why it is not used for its scan, or that it has moved the baseline to a later scan."""
        baselines = baselines_of(self.record.db, own.scan.patient_key)
        to_use = f"To use it anyway: contourd baselines choose {own.id}."
        rivals = [each for each in standing(baselines) if each is not own]
        approved = [each for each in rivals if each.series_uid == own.series_uid and each.approved]
        if approved and not (own.approved or own.retired):
            yield f"It is not approved, so approved baseline {approved[0].id} stays. {to_use}"
        elif own.superseded and not (own.chosen or own.retired):
            yield f"A later set on its scan has taken its place. {to_use}"
        for other in rivals:
            is_earlier = other.scan.study_date < own.scan.study_date
            if other.carried and is_earlier and in_use(baselines) is not other:
                yield (
                    f"Change is now measured from a later scan than that of baseline {other.id}, "
                    "which was carried from the CT. To go back to that: contourd baselines "
                    f"choose {other.id}."
                )
