"""An audit entry's details in words. What is stored, exported and sent by syslog keeps its keys."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from agent.archive import audit
from pipelines.digits import counted

PLURALS = {"entry": "entries", "series": "series"}


def in_words(value: object) -> str:
    """Of any value that JSON can hold."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Mapping):
        return ", ".join(f"{key} {in_words(each)}" for key, each in value.items())
    if isinstance(value, list):
        return ", ".join(map(in_words, value))
    return str(value)


def of_patients(value: Any) -> str:
    return counted(len(value) if isinstance(value, list) else value, "patient")


def of_objects(value: Any) -> str:
    """A count, counts by how they arrived, or each sent object's UID by its modality."""
    if isinstance(value, int):
        return counted(value, "object")
    if all(isinstance(each, str) for each in value.values()):
        return ", ".join(value)
    return "objects: " + ", ".join(f"{count} {how}" for how, count in value.items())


def of_structures(value: Any) -> str:
    """Their names, or each one's ruling by its name."""
    if isinstance(value, list):
        return f"{counted(len(value), 'structure')}: {in_words(value)}"
    by_ruling: dict[str, list[str]] = {}
    for name, ruling in value.items():
        by_ruling.setdefault(ruling, []).append(name)
    return "; ".join(f"{ruling}: {in_words(names)}" for ruling, names in by_ruling.items())


def of_page(name: str) -> str:
    return f"by `{name}`" if name.startswith("contourd ") else f"on the {name} page"


def counting(noun: str, before: str = "") -> Callable[[Any], str]:
    return lambda count: f"{before}{counted(count, noun, PLURALS.get(noun))}"


def either(if_so: str, if_not: str = "") -> Callable[[Any], str]:
    return lambda is_so: if_so if is_so else if_not


# A text has a place for the value. A key that is not here is shown as it is, with spaces.
PHRASES: dict[str, str | Callable[[Any], str]] = {
    "added": "added the account {}",
    "ae_title": "AE title {}",
    "baseline": "baseline {}",
    "by": "by {}",
    "code": lambda code: f"cause: {code.replace('_', ' ')}",
    "confirmed": lambda count: f"{counted(count, 'object')} confirmed",
    "destination": "destination {}",
    "destinations": "to {}",
    "dose": "dose {}",
    "draws_on": "",
    "earlier_scan": either("the earlier scan beside it"),
    "entries": counting("entry"),
    "faults": counting("fault"),
    "files": counting("file"),
    "found": "{} found",
    "host": "from {}",
    "identified": either("with the patients' IDs", "under pseudonyms"),
    "job": "job {}",
    "jobs": counting("job"),
    "joined": "with the rules {}",
    "keys": of_patients,
    "kind": "of the kind {}",
    "labels": either("as training labels"),
    "model": "model {}",
    "models": "models: {}",
    "new_password_for": "a new password for {}",
    "objects": of_objects,
    "outcome": "{}",
    "page": of_page,
    "path": "at the address {}",
    "patients": of_patients,
    "peer": "PACS {}",
    "pipeline": "pipeline {}",
    "pulled": either("of a pulled cohort"),
    "reason": "{}",
    "reasons": "{}",
    "removed": "removed the account {}",
    "report": "report {}",
    "role": "as a {}",
    "rules": "rules that are on: {}",
    "seconds": lambda stages: f"took {sum(stages.values()):.1f} s",
    "send": either("results are sent", "results are kept here"),
    "series": counting("series"),
    "sets": counting("structure set", "for "),
    "sha256": "SHA-256 {}",
    "shadow": either("in shadow mode"),
    "status": lambda status: "accepted" if status == "0000" else f"answered with status {status}",
    "structures": of_structures,
    "study": lambda uid: f"on the page of the study whose UID ends in {uid[-8:]}",
    "successor": "goes on as job {}",
    "transaction": "transaction {}",
    "trend": either("the trend of gland volumes"),
    "user": "the account {}",
    "version": "version {}",
    "worker": "worker {}",
}


def phrase_for(key: str, value: object) -> str:
    phrase = PHRASES.get(key)
    if isinstance(phrase, str):
        return phrase.format(in_words(value))
    try:
        if phrase:
            return phrase(value)
    except (AttributeError, LookupError, TypeError, ValueError):
        pass  # an earlier release stored something else under that key
    return f"{key.replace('_', ' ')}: {in_words(value)}"


def gist_of_entry(entry: audit.Entry) -> str:
    said = ((key, value) for key, value in entry.details.items() if value not in (None, "", [], {}))
    return " · ".join(dict.fromkeys(filter(None, (phrase_for(*each) for each in said))))
