"""Find the CT that was scanned together with a series."""

from __future__ import annotations

import math

from agent.archive.states import Status
from agent.archive.tables import Series
from agent.config.rules import Value
from agent.inputs.catalogue import Catalogue, SeriesView
from agent.inputs.checks.headers import doubts_about
from agent.inputs.found import Found, LackingError, StillArrivingError

LEAST_SLICES = 10


def find_paired_ct(view: SeriesView, catalogue: Catalogue) -> Found:
    row = view.row
    scans = catalogue.where(
        Series.patient_key == row.patient_key,
        Series.study_uid == row.study_uid,
        Series.modality == "CT",
    )
    aligned = [scan for scan in scans if scan.row.frame_uid == row.frame_uid]
    if scans and not aligned:
        raise LackingError(
            "The study's CT has another frame of reference, so the two are not known to be "
            "aligned. Send the CT that was scanned together with this series."
        )
    if any(scan.row.status == Status.ARRIVING and scan.row.peers for scan in aligned):
        raise StillArrivingError("Its CT is still arriving.")
    volumes = [
        scan
        for scan in aligned
        if int(scan.facts.get("slices", 0)) >= LEAST_SLICES
        and not scan.facts["projection"]
        and scan.facts.get("hounsfield")
    ]
    if not volumes:
        raise LackingError("Its CT has not arrived. Send the CT that was scanned together with it.")
    ct = max(volumes, key=rank)
    if ct.layout.problem:
        raise LackingError(f"Its CT cannot be used. {ct.layout.problem}")
    stack = ct.layout.only_stack()
    return Found(ct.files_of(stack.headers), list(doubts_about(ct, stack)))


def rank(ct: SeriesView) -> tuple[Value, ...]:
    """The one most like a planning CT. A longer one is likelier to hold the head."""
    facts = ct.facts
    kind = facts["plane"] == "axial", not facts["material_map"], not facts["sharp_kernel"]
    off = facts.get("kev_from_70")
    energy = not facts["monoenergetic"], -off if isinstance(off, float) else -math.inf
    extent = round(int(facts["length_mm"]), -2), -float(facts["pixel_mm"]), facts["slices"]
    return *kind, *energy, *extent
