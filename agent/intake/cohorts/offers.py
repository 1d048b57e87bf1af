"""What the PACS has for an entry of a list, and which of it a cohort needs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from agent.config.rules import Rule, Value
from agent.config.schema import Config
from agent.inputs.ct_origin import names_a_treatment_machine
from agent.intake.cohorts.mangled_ids import why_unknown
from agent.intake.pacs.base import Entry, Key, Pacs
from pipelines.contract import InputError

# In the order of fetching, so that each finds what it refers to.
KINDS = ("CT", "MR", "PT", "REG", "RTSTRUCT", "SEG", "RTPLAN", "RTDOSE", "RTRECORD")
OF_AN_IMAGER = ("CT", "REG", "RTSTRUCT")
CONE_BEAM: dict[str, Value] = {"Modality": "CT", "cone_beam": True}


@dataclass(frozen=True)
class Offer:
    """The `remark` says what was left out, or why nothing is wanted."""

    patient_id: str | None
    wanted: list[tuple[Pacs, Entry]]
    remark: str


def offer_for(sources: Sequence[Pacs], key: Key, value: str, config: Config) -> Offer:
    """A series that several have is taken from the first."""
    found: dict[str, tuple[Pacs, Entry]] = {}
    left_out: set[str] = set()
    for pacs in reversed(sources):
        entries = pacs.series_in(*pacs.studies(key, value))
        found |= {each.uid: (pacs, each) for each in entries}
        if not any(map(takes_cone_beam, config.rules.values())):
            left_out |= made_by_imagers(pacs, entries)
    wanted = [(p, e) for p, e in found.values() if e.modality in KINDS and e.uid not in left_out]
    wanted.sort(key=lambda pair: (pair[1].study.day, KINDS.index(pair[1].modality)))
    if left_out:
        counts = Counter(found[uid][1].modality for uid in left_out)
        listed = ", ".join(f"{count} {kind}" for kind, count in sorted(counts.items()))
        remark = f"A linac's imager made these, which are left out: {listed}."
    elif not wanted:
        remark = "It has no scan, structure set or dose." if found else why_unknown(value)
    else:
        remark = ""
    return Offer(patient_id_of([each for _, each in found.values()]), wanted, remark)


def takes_cone_beam(rule: Rule) -> bool:
    asked = CONE_BEAM.keys() & rule.when.keys()
    is_barred = any(any(rule.when[fact].unmet([CONE_BEAM[fact]])) for fact in asked)
    return bool(rule.enabled and rule.pipeline) and not is_barred


def made_by_imagers(pacs: Pacs, entries: Sequence[Entry]) -> set[str]:
    """By the model names that the rules know. A description is typed, so it is no safe sign."""
    studies = list(dict.fromkeys(each.study for each in entries if each.modality == "CT"))
    with suppress(InputError):  # the key is optional, so a PACS may turn it down
        models = pacs.ask_of_series("ManufacturerModelName", studies)
        made = {uid for uid, model, _ in models if names_a_treatment_machine(model.upper())}
        return made & {each.uid for each in entries if each.modality in OF_AN_IMAGER}
    return set()


def patient_id_of(found: list[Entry]) -> str | None:
    """The one PatientID. Another person's scans must not come along."""
    ids = {e.study.patient_id for e in found}
    issuers = {e.study.issuer for e in found} - {""}
    if len(ids) > 1:
        raise InputError(f"{len(ids)} patients have this accession number. List the PatientID.")
    if len(issuers) > 1:
        raise InputError(f"{len(issuers)} issuers use this PatientID. List accession numbers.")
    return next(iter(ids), None)
