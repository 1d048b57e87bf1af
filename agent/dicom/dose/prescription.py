"""Hold a dose's peak against what its plan prescribes."""

from __future__ import annotations

import math
from collections.abc import Collection

from agent.dicom.dose.attributes import Beam
from agent.dicom.dose.rtplan import RTPlan, expected_gy

# Of the prescription. Radiosurgery prescribes to as little as 40% of the peak.
LOWEST_PEAK, HIGHEST_PEAK = 0.7, 3
# Some systems share the prescription evenly among the beams, so a light beam falls far short.
LOWEST_BEAM_PEAK = 0.1
HIGHEST_FRACTION_GY, HIGHEST_COURSE_GY = 5, 100
SAME_SHARE = 0.1  # beams state their dose at a point, and a prescription is to a volume


def misfit_of(plan: RTPlan, groups: Collection[int], least_gy: float, most_gy: float) -> str | None:
    """Why a dose does not fit, if its peak lies between these two. A sum's is not known exactly."""
    stated = expected_gy(plan, groups)
    for gy in stated:
        if most_gy >= LOWEST_PEAK * gy and (plan.is_brachy or least_gy <= HIGHEST_PEAK * gy):
            return None
    if not stated:
        return None
    prescribed = f"its plan prescribes {stated[0]:.4g} Gy"
    if plan.fractions and not groups:
        prescribed += f" in {plan.fractions} fractions"
    if most_gy < stated[0]:
        return (
            f"It reaches only {most_gy:.1f} Gy, but {prescribed}. It may be one fraction's dose. "
            "Export the dose of all fractions."
        )
    return (
        f"It reaches {least_gy:,.0f} Gy, but {prescribed}. It may be in cGy. Correct its "
        "DoseGridScaling, or the prescription."
    )


def misfit_of_beams(plan: RTPlan, beams: Collection[Beam], peak_gy: float) -> str | None:
    """For one file among a plan's, which may be scaled differently from the others."""
    per_unit = gy_per_meterset(plan)
    expected = 0.0
    for group in plan.groups:
        for beam in group.beams:
            if (group.number, beam.number) in beams or (None, beam.number) in beams:
                gy = per_unit * (beam.meterset or 0) if beam.gy is None else beam.gy
                expected += gy * (group.fractions or 0)
    if peak_gy >= LOWEST_BEAM_PEAK * expected:
        return None
    return (
        f"It reaches only {peak_gy:.1f} Gy, but its plan prescribes about {expected:.3g} Gy for "
        "this beam. It may be one fraction's dose. Export the dose of all fractions."
    )


def gy_per_meterset(plan: RTPlan) -> float:
    """Shares the prescription among beams that state no dose. It is 0 if the plan cannot tell."""
    metersets = [(g.fractions or 0) * (b.meterset or 0) for g in plan.groups for b in g.beams]
    if not metersets or min(metersets) <= 0:
        return 0
    return min(expected_gy(plan), default=0) / sum(metersets)


def why_maybe_one_fraction(plan: RTPlan | None, peak_gy: float) -> str | None:
    """Of a dose that fits its plan. A prescription may itself be that of one fraction."""
    if not plan or not expected_gy(plan):
        if peak_gy < HIGHEST_FRACTION_GY:
            return "No prescription is known to check it by."
        return None
    if not plan.fractions:
        if peak_gy < HIGHEST_FRACTION_GY:
            return "Its plan gives no number of fractions to check it by."
        return None
    beams_gy = sum(group.beams_gy or 0 for group in plan.groups)
    if peak_gy < LOWEST_PEAK * beams_gy and beams_gy <= HIGHEST_COURSE_GY:
        in_one = beams_gy / plan.fractions
        prescribed = plan.prescription_gy, *(group.prescription_gy for group in plan.groups)
        is_for_one = any(math.isclose(gy or 0, in_one, rel_tol=SAME_SHARE) for gy in prescribed)
        if plan.fractions > 1 and is_for_one:
            return f"Its plan's beams give {in_one:.3g} Gy in each of {plan.fractions} fractions."
    return None
