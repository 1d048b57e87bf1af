"""Find the structures that a plug-in's finding concerns, if it names them only in its text."""

from __future__ import annotations

import re
from dataclasses import replace

from pipelines.contract import Code, Outcome, Result

ABOUT_CONTOURS = (Code.STRUCTURE_MISSING, Code.STRUCTURE_CUT, Code.IMPLAUSIBLE)


def with_structures_listed(result: Result, is_joining: bool) -> Result:
    """A plug-in's author meant such a doubt to hold the set, so what it names becomes `main`."""
    structures = list(result.structures)
    findings = []
    doubted: set[str] = set()
    for finding in result.findings:
        is_doubt = finding.outcome is not Outcome.RELEASED
        is_about_contours = is_joining or finding.source or finding.code in ABOUT_CONTOURS
        if not finding.structures and (is_about_contours or not is_doubt):
            names = dict.fromkeys(e.name for e in structures if is_named(e.name, finding.text))
            finding = replace(finding, structures=tuple(names))
            if is_doubt:
                doubted.update(names)
        findings.append(finding)
    structures = [replace(each, main=each.main or each.name in doubted) for each in structures]
    return replace(result, structures=structures, findings=findings)


def is_named(name: str, text: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text))
