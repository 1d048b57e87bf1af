"""What a person types into a search box, as conditions on series. Nothing in it is a pattern."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from sqlalchemy import ColumnElement, Select, SQLColumnExpression, and_, or_, select

from agent.archive.database import Mentions
from agent.archive.tables import Job, Patient, Series
from agent.common.spelling import folded, spellings
from agent.common.typed_dates import days_meant, spans_of
from pipelines.contract import InputError

Condition = ColumnElement[bool]
Time = SQLColumnExpression[float]
ARRIVAL = Series.first_arrival, Series.last_arrival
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


def on_any_of(days: Sequence[str], times: Sequence[Time]) -> Condition:
    dated = (each.like(day) for day in days for each in (Series.study_date, Series.birth_date))
    spans = [(start.timestamp(), end.timestamp()) for day in days for start, end in spans_of(day)]
    return or_(*dated, *((start <= at) & (at < end) for start, end in spans for at in times))


def matching(
    typed: str | None, has: Callable[[str], Condition] = in_series, times: Sequence[Time] = ARRIVAL
) -> list[Condition]:
    """A condition for each word or date. What reads as a date may also be an ID or a name.

    A date is that of the study, of the patient's birth, or of one of the `times`.
    """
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
        conditions.append(or_(as_text, on_any_of(days, times)) if days else as_text)
    return conditions


def jobs_matching(jobs: Select[Job], typed: str | None) -> Select[Job]:
    """Narrow a query of jobs, which must already be joined to their patients."""
    found = matching(
        re.sub(r"(?i)\bjob (?=\d)", "#", typed or ""), in_job, (*ARRIVAL, Job.created_at)
    )
    return jobs.join(Job.series).where(*found) if found else jobs


def patients_matching(typed: str) -> Select[Patient]:
    """By who they are and when they were scanned, and not by when that arrived."""
    keys = select(Series.patient_key).where(*matching(typed, times=()))
    return select(Patient).where(Patient.key.in_(keys))
