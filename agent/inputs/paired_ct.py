"""Find the CT that was scanned together with a series."""

from __future__ import annotations

import math

from agent.archive.clinical.record import PatientRecord
from agent.archive.tables import Series
from agent.archive.tables.record_types import Facts
from agent.config.rules import Value
from agent.inputs.found import Found, LackingError, wait_for_arrivals
from agent.inputs.volumes import doubts_about

LEAST_SLICES = 10


def find_paired_ct(series: Series, record: PatientRecord) -> Found:
    scans = [ct for ct in record.scans_beside(series, "CT") if ct.study_uid == series.study_uid]
    aligned = [ct for ct in scans if ct.frame_uid == series.frame_uid]
    if scans and not aligned:
        raise LackingError(
            "The study's CT has another frame of reference, so the two are not known to be "
            "aligned. Send the CT that was scanned together with this series."
        )
    wait_for_arrivals(record, aligned)
    candidates = [
        (ct, summary)
        for ct in aligned
        if record.is_ready(ct) and (summary := record.summary_of(ct.uid))
        if is_a_volume_in_hu(summary.facts)
    ]
    if not candidates:
        raise LackingError("Its CT has not arrived. Send the CT that was scanned together with it.")
    ct, summary = max(candidates, key=lambda pair: rank(pair[1].facts))
    if summary.fault:
        raise LackingError(f"Its CT cannot be used. {summary.fault.text}")
    volume = summary.only_volume()
    return Found(record.files_of(ct, volume.files), doubts_about(volume, ct, record))


def is_a_volume_in_hu(facts: Facts) -> bool:
    is_volume = int(facts.get("slices", 0)) >= LEAST_SLICES and not facts["projection"]
    return is_volume and bool(facts.get("hounsfield"))


def rank(facts: Facts) -> tuple[Value, ...]:
    """The one most like a planning CT. A longer one is likelier to hold the head."""
    kind = facts["plane"] == "axial", not facts["material_map"], not facts["sharp_kernel"]
    off = facts.get("kev_from_70")
    energy = not facts["monoenergetic"], -off if isinstance(off, float) else -math.inf
    extent = round(int(facts["length_mm"]), -2), -float(facts["pixel_mm"]), facts["slices"]
    return *kind, *energy, *extent
