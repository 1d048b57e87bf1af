"""What a person types into a search box, as conditions on series. Nothing in it is a pattern."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable

from sqlalchemy import ColumnElement, Select, and_, or_, select

from agent.archive.database import Mentions
from agent.archive.tables import Job, Patient, Series
from agent.common.spelling import folded, spellings
from agent.common.typed_dates import days_meant
from pipelines.contract import InputError

Condition = ColumnElement[bool]
MOST_CHARACTERS = 200
MOST_WORDS_IN_A_DATE = 4  # 15th of March 2026


def in_series(word: str) -> Condition:
    places = [Series.words.contains(each, autoescape=True) for each in spellings(word)]
    if re.fullmatch(r"[\d.]{8,}", word):  # fewer digits, as of an ID, stand in some UID by chance
        uids = Series.uid, Series.study_uid
        places += [uid.contains(word) if "." in word else uid.endswith(word) for uid in uids]
    return or_(False, *places)


def in_job(word: str) -> Condition:
    """A job keeps its PatientID when its scan is sent again under another."""
    places = [in_series(word), Mentions(Job.rule, word), Mentions(Patient.patient_id, word)]
    if number := re.fullmatch(r"#?([0-9]{1,9})", word):
        places.append(Job.id == int(number[1]))
    return or_(*places)


def on_any_of(days: Iterable[str]) -> Condition:
    return or_(*(each.like(day) for day in days for each in (Series.study_date, Series.birth_date)))


def matching(typed: str | None, has: Callable[[str], Condition] = in_series) -> list[Condition]:
    """A condition for each word or date. What reads as a date may also be an ID or a name."""
    if len(typed or "") > MOST_CHARACTERS:
        raise InputError(f"A search can have {MOST_CHARACTERS} characters. Give fewer words.")
    words = re.findall(r'[^\s^=,;"]+', folded(typed or ""))
    conditions = []
    while words:
        for count in range(MOST_WORDS_IN_A_DATE, 0, -1):
            if days := sorted(set(days_meant(" ".join(words[:count])))):
                break
        as_text = and_(*map(has, words[:count]))
        words = words[count:]
        conditions.append(or_(as_text, on_any_of(days)) if days else as_text)
    return conditions


def jobs_matching(jobs: Select[Job], typed: str | None) -> Select[Job]:
    """Narrow a query of jobs, which must already be joined to their patients."""
    found = matching(re.sub(r"(?i)\bjob (?=\d)", "#", typed or ""), in_job)
    return jobs.join(Job.series).where(*found) if found else jobs


def patients_matching(typed: str) -> Select[Patient]:
    return select(Patient).where(
        Patient.key.in_(select(Series.patient_key).where(*matching(typed)))
    )
