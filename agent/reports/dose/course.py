"""The dose that was given: the sum over the plans, each by the share of its fractions.

The notes go into exports, so they call a plan by its number and never by its label.
"""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from agent.archive.tables import Dose, PlanFractions
from agent.archive.tables.dvh_types import DoseStatistics
from agent.dicom.review_dates import APPROVED, REJECTED
from agent.reports.dose.history import History
from agent.reports.dose.plans import current, day_of

Figures = Mapping[int, Mapping[str, DoseStatistics]]  # by a dose's id, and a structure
TARGET = re.compile(r"[GCIP]TV", re.IGNORECASE)
ALPHA_BETA_GY, TARGET_ALPHA_BETA_GY = 3, 10
NO_DOSE = "No plan's whole dose has come."
NO_FIRST_DOSE = "The first CT's dose has not come, and a re-plan's may cover only some fractions."
MEND = "Send the treatment records, or give `contourd cohort` a table with --fractions."
ALTERNATIVE = "Another plan on the same scan has no records, and is taken as not given."
DRAFT = "An unapproved plan with fewer fractions has no records, and is taken as not given."
UNUSED_RECORDS = "The treatment records that came cannot be used, so all fractions are counted."
WHICH_FRACTIONS = (
    "Its fraction groups differ, and the table does not say which fractions were given. Export "
    "each group as a plan of its own, with its dose."
)
NO_EQD2 = "It has no EQD2, since the fraction groups of {} differ."
RECORDS, TABLE = "records", "table"


@dataclass(frozen=True)
class StatedFractions:
    """What a person's table says of one plan. It counts before the records."""

    given: float
    planned: int | None = None


@dataclass(frozen=True)
class CoursePlan:
    """`source` says how the fractions that were `given` are known, if they are."""

    uid: str
    label: str = ""
    approval: str = ""
    dose: Dose | None = None
    day: str = ""
    planned: int | None = None
    given: float | None = None
    source: str = ""
    problem: str = ""
    numbers: Sequence[int] = ()
    has_unequal_groups: bool = False

    @property
    def is_complete(self) -> bool:
        return self.given is not None and self.given == self.planned

    def shares_scan_with(self, other: CoursePlan) -> bool:
        if not (self.dose and other.dose):
            return False
        return (self.day, self.dose.frame_uid) == (other.day, other.dose.frame_uid)


@dataclass(frozen=True)
class Part:
    """A term of the sum. `fractions` are those that its whole dose is for, if all are alike."""

    name: str
    dose: Dose
    share: float
    fractions: int | None


class CourseDose(NamedTuple):
    """One structure's. It `is_whole` if the figure is that of all of the structure."""

    mean_gy: float | None = None
    eqd2_gy: float | None = None
    alpha_beta_gy: int | None = None
    is_whole: bool = False
    notes: Sequence[str] = ()
    by_part: Sequence[float] = ()
    drawn_by: str = ""


@dataclass
class Course:
    """`plans` are all that may have been given, the earliest first. A `gap` says why no sum is."""

    plans: list[CoursePlan]
    parts: list[Part] = field(default_factory=list)
    gap: str = ""
    notes: list[str] = field(default_factory=list)

    def name_of(self, plan: CoursePlan) -> str:
        return f"plan {self.plans.index(plan) + 1}" if len(self.plans) > 1 else "the plan"

    def dose_to(self, structure: str, figures: Figures) -> CourseDose:
        """Each plan's mean is taken in that plan's own contour."""
        if self.gap:
            return CourseDose(notes=[self.gap])
        alpha_beta = TARGET_ALPHA_BETA_GY if TARGET.search(structure) else ALPHA_BETA_GY
        means, eqd2s, notes, is_whole = [], [], list(self.notes), True
        authors = set()
        for part in self.parts:
            found = figures[part.dose.id].get(structure)
            if found is None:
                note = f"It was not drawn, or not released, on the scan of {part.name}. Send it."
                return CourseDose(notes=[note])
            if found.mean_gy is None or not found.is_covered:
                note = f"It leaves the dose grid of {part.name}. Export a grid that covers it."
                return CourseDose(notes=[note])
            means.append(part.share * found.mean_gy)
            if part.fractions:
                eqd2s.append(part.share * mean_eqd2(found, part.fractions, alpha_beta))
            authors.add(found.drawn_by)
            notes += [*found.notes, *part.dose.notes]
            is_whole = is_whole and not found.partial
        has_eqd2 = len(eqd2s) == len(means)
        return CourseDose(
            mean_gy=sum(means),
            eqd2_gy=sum(eqd2s) if has_eqd2 else None,
            alpha_beta_gy=alpha_beta if has_eqd2 else None,
            is_whole=is_whole,
            notes=list(dict.fromkeys(notes)),
            by_part=means,
            drawn_by=" and ".join(sorted(authors)),
        )


def mean_eqd2(statistics: DoseStatistics, fractions: int, alpha_beta_gy: float) -> float:
    """The mean of D (D / n + a/b) / (2 + a/b) over the volume, which needs the mean of D²."""
    curve, mean = statistics.curve_gy, statistics.mean_gy or 0
    squares = math.hypot(*curve) ** 2 - (curve[0] ** 2 + curve[-1] ** 2) / 2
    steps = len(curve) - 1
    curves_mean = (sum(curve) - (curve[0] + curve[-1]) / 2) / steps
    mean_square = mean**2 + squares / steps - curves_mean**2
    return (mean_square / fractions + alpha_beta_gy * mean) / (2 + alpha_beta_gy)


def plans_in(history: History) -> list[CoursePlan]:
    """Those for treatment. A plan may be known only from a dose that names it, or names none."""
    doses = [each for each in history.doses if each.is_treatment and not each.problem]
    rows: dict[str, PlanFractions | None] = {
        uid: None for dose in doses if not is_a_sum(dose) for uid in dose.plan_uids or [dose.uid]
    }
    rows |= {each.uid: each for each in history.plans}
    plans = []
    for uid, row in rows.items():
        own = [d for d in doses if not is_a_sum(d) and [uid] == (d.plan_uids or [d.uid])]
        # It may also have been computed on another scan than its own.
        dose = min(current(own), key=lambda d: (not d.set_uid, day_of(history, d)), default=None)
        plan = CoursePlan(uid)
        if dose:
            plan = CoursePlan(uid, dose.label, dose.approval, dose, day_of(history, dose))
        if row:
            if row.is_verification or (row.approval == REJECTED and not row.given):
                continue
            plan = replace(
                plan,
                label=row.label or plan.label,
                approval=row.approval or plan.approval,
                planned=row.planned,
                given=row.given,
                source=RECORDS if row.given is not None or row.problem else "",
                problem=row.problem,
                numbers=row.numbers,
                has_unequal_groups=row.has_unequal_groups,
            )
        plans.append(plan)
    return sorted(plans, key=lambda p: (not p.day, p.day, -(p.planned or 0), p.label, p.uid))


def is_a_sum(dose: Dose) -> bool:
    return dose.summation == "MULTI_PLAN" or len(dose.plan_uids) > 1


def course_of(
    history: History, replanned_days: Collection[str], stated: Mapping[str, StatedFractions]
) -> Course:
    """`replanned_days` are those of CTs that followed an earlier planning CT."""
    plans = [as_stated(plan, stated.get(plan.uid)) for plan in plans_in(history)]
    drafts = [plan for plan in plans if is_a_draft(plan, plans)]
    plans = [plan for plan in plans if plan not in drafts]
    course = Course([plan for plan in plans if not is_an_alternative(plan, plans)])
    if len(course.plans) < len(plans):
        course.notes.append(ALTERNATIVE)
    if any(may_be_a_boost(draft, plans) for draft in drafts):
        course.notes.append(DRAFT)
    if history.has_unused_record and not any(plan.source for plan in plans):
        course.notes.append(UNUSED_RECORDS)
    given = [plan for plan in course.plans if plan.given != 0]
    sums = [d for d in current(history.doses) if is_a_sum(d) and d.is_treatment]
    total = next((d for d in sums if {plan.uid for plan in given} == {*d.plan_uids}), None)
    if len(sums) == 1 and not sums[0].plan_uids and not any(plan.source for plan in given):
        is_on_its_scan = all(plan.day in ("", day_of(history, sums[0])) for plan in given)
        total = sums[0] if is_on_its_scan else None

    course.gap = gap_in(course, given)
    if not course.gap:
        course.parts = [part_of(plan, plan.dose, course) for plan in given if plan.dose]
        course.notes += [
            f"{plan.given:g} of the {plan.planned} fractions of {course.name_of(plan)} were given."
            for plan in given
            if plan.source and not plan.is_complete
        ]
        course.notes += [NO_EQD2.format(course.name_of(p)) for p in given if p.has_unequal_groups]
    elif total and all(plan.is_complete or not plan.source for plan in given):
        course.parts, course.gap = [Part("the plans' sum", total, 1, None)], ""
    if course.parts and not any(plan.source == TABLE for plan in course.plans):
        first_day = min(day_of(history, part.dose) for part in course.parts)
        if first_day in replanned_days:
            course.parts, course.gap = [], NO_FIRST_DOSE
    return course


def as_stated(plan: CoursePlan, stated: StatedFractions | None) -> CoursePlan:
    if stated is None:
        return plan
    planned = plan.planned or stated.planned
    # Records give a count only where each group was given in the same share.
    is_a_share = not plan.has_unequal_groups or stated.given in (0, planned, plan.given)
    problem = "" if is_a_share else WHICH_FRACTIONS
    return replace(
        plan, given=stated.given, planned=planned, source=TABLE, problem=problem, numbers=()
    )


def is_a_draft(plan: CoursePlan, plans: Sequence[CoursePlan]) -> bool:
    """One with a dose on a scan of its own may be a re-plan."""
    if plan.source or plan.approval != "UNAPPROVED":
        return False
    approved = (each for each in plans if each.approval == APPROVED)
    return any(not plan.dose or plan.shares_scan_with(each) for each in approved)


def may_be_a_boost(draft: CoursePlan, plans: Sequence[CoursePlan]) -> bool:
    """It may have been exported before it was approved."""
    return all(0 < (draft.planned or 0) < (each.planned or 0) for each in plans)


def is_an_alternative(plan: CoursePlan, plans: Sequence[CoursePlan]) -> bool:
    """To one that was completed. A boost has fewer fractions."""
    completed = (each for each in plans if each.is_complete and each.planned == plan.planned)
    return not plan.source and any(map(plan.shares_scan_with, completed))


def gap_in(course: Course, given: Sequence[CoursePlan]) -> str:
    """Why the plans cannot be summed, and what to send."""
    if not any(plan.dose for plan in course.plans):
        return NO_DOSE
    if not given:
        return "No fraction was given."
    for plan in given:
        name = course.name_of(plan)
        if plan.problem and plan.source == TABLE:
            return f"The dose that was given of {name} is not known. {plan.problem}"
        if plan.problem:
            return f"The fractions of {name} cannot be counted. {plan.problem} {MEND}"
        if not plan.source and len(course.plans) > 1:
            return f"It is not known how many fractions of {name} were given. {MEND}"
        if plan.source and not plan.planned:
            return f"It is not known how many fractions {name} has. Send its RTPLAN."
        if not plan.dose:
            return f"The dose of {name} has not come, or is unusable. Send its RTDOSE."
        if lacking := unrecorded(plan, course.plans):
            return f"The record of fraction {lacking} of {name} has not come. {MEND}"
    return ""


def unrecorded(plan: CoursePlan, plans: Sequence[CoursePlan]) -> int | None:
    """The first fraction that must have been given, and has no record.

    A second plan may go on with the first one's numbers, or take turns with it.
    """
    if not plan.numbers:
        return None
    own, others = set(plan.numbers), [each for each in plans if each is not plan]
    elsewhere = {number for each in others for number in each.numbers}
    if own & elsewhere:
        elsewhere = set()  # each plan counts for itself
    first = min(own) if any(not each.numbers for each in others) else 1
    lacking = (n for n in range(first, max(own)) if n not in own and n not in elsewhere)
    return next(lacking, None)


def part_of(plan: CoursePlan, dose: Dose, course: Course) -> Part:
    share = plan.given / plan.planned if plan.given and plan.planned else 1
    fractions = None if plan.has_unequal_groups else plan.planned
    return Part(course.name_of(plan), dose, share, fractions)
