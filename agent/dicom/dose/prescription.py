"""Hold a dose's peak against what its plan prescribes."""

from __future__ import annotations

from collections.abc import Collection

from agent.dicom.dose.attributes import Beam
from agent.dicom.dose.rtplan import RTPlan, expected_gy

# Of the prescription. Radiosurgery prescribes to as little as 40% of the peak.
LOWEST_PEAK, HIGHEST_PEAK = 0.7, 3
# Some systems share the prescription evenly among the beams, so a light beam falls far short.
LOWEST_BEAM_PEAK = 0.1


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
    expected = sum(
        (beam.gy or 0) * (group.fractions or 0)
        for group in plan.groups
        for beam in group.beams
        if (group.number, beam.number) in beams or (None, beam.number) in beams
    )
    if peak_gy >= LOWEST_BEAM_PEAK * expected:
        return None
    return (
        f"It reaches only {peak_gy:.1f} Gy, but its plan prescribes {expected:.4g} Gy for this "
        "beam. It may be one fraction's dose. Export the dose of all fractions."
    )
