"""Troubles that last: a destination that stays down, and a disk that fills.

Each is told when it begins and when it ends. `told` has those that a channel knows of, with the
time at which it heard. Each function returns its news, and what the channel knows after that.
"""

from __future__ import annotations

import time
from collections.abc import Mapping

from sqlalchemy import select
from sqlalchemy.orm import Session

from agent.archive.states import DeliveryState
from agent.archive.tables import Delivery
from agent.config.node import Limits
from agent.config.notify import Notify
from agent.config.schema import Config
from agent.monitoring.notify.message import News, Paragraph, duration
from agent.monitoring.status import DestinationStatus, destination_status

Told = Mapping[str, float]
DISK_LOW, DISK_FULL = "disk low", "disk full"
RECOVERY_GB = 2  # or a disk at a limit would be reported with each scan that comes or goes
MAKE_ROOM = "Add space, or shorten [retention] in the settings."


def destination_news(
    db: Session, config: Config, settings: Notify, told: Told
) -> tuple[list[News], Told]:
    news, known = [], {}
    for name in config.destinations:
        key = f"destination {name}"
        status = destination_status(db, config, name)
        if key not in told:
            has_lasted = status.waiting.oldest_seconds >= 60 * settings.down_minutes
            if status.state == "failing" and has_lasted:
                known[key] = time.time()
                news.append(outage(status))
        elif ending := end_of_outage(db, status, told[key]):
            news.append(ending)
        else:
            known[key] = told[key]
    return news, known


def outage(status: DestinationStatus) -> News:
    """Without the destination's own words, which may name the patient."""
    text = (
        f"Results are not reaching {status.name}. {waiting_for(status)} The node keeps trying. "
        "The console shows the last answer."
    )
    return News(f"results are not reaching {status.name}", [Paragraph(text, "/")])


def waiting_for(status: DestinationStatus) -> str:
    count, wait = status.waiting.count, duration(status.waiting.oldest_seconds)
    if count == 0:
        return "No result waits for it."
    if count == 1:
        return f"1 result has waited for {wait}."
    return f"{count} results wait, the oldest for {wait}."


def end_of_outage(db: Session, status: DestinationStatus, told_at: float) -> News | None:
    """Only a result that has arrived shows that a destination is back."""
    if status.state == "failing":
        return None
    name = status.name
    sent = select(Delivery.id).filter_by(destination=name, state=DeliveryState.SENT)
    if db.scalars(sent.where(Delivery.sent_at >= told_at).limit(1)).first():
        text = f"Results are reaching {name} again."
        return News(f"results are reaching {name} again", [Paragraph(text, "/")])
    if status.waiting.count:
        return None
    text = (
        f"The results that waited for {name} have not arrived, and are no longer being sent. They "
        "were cancelled, held again or refused. It may still be down."
    )
    return News(f"the results for {name} are no longer being sent", [Paragraph(text, "/")])


def disk_news(
    free_gb: float, limits: Limits, settings: Notify, told: Told
) -> tuple[list[News], Told]:
    before = next((level for level in (DISK_FULL, DISK_LOW) if level in told), None)
    level = disk_level(free_gb, limits, settings)
    if before and level != DISK_FULL:
        cautious = disk_level(free_gb - RECOVERY_GB, limits, settings)
        level = before if cautious in (before, DISK_FULL) else cautious
    known = {level: told.get(level, time.time())} if level else {}
    if level == before:
        return [], known
    headlines = {
        DISK_FULL: "the disk is full, and images are refused",
        DISK_LOW: "images are taken again" if before else "the disk is filling",
        None: "the disk has room again",
    }
    return [News(headlines[level], [Paragraph(disk_text(level, free_gb, limits), "/")])], known


def disk_level(free_gb: float, limits: Limits, settings: Notify) -> str | None:
    if free_gb < limits.least_free_gb:
        return DISK_FULL
    if free_gb < limits.least_free_gb + settings.disk_margin_gb:
        return DISK_LOW
    return None


def disk_text(level: str | None, free_gb: float, limits: Limits) -> str:
    free = f"The node's disk has {free_gb:.1f} GB free."
    if level == DISK_FULL:
        return f"{limits.too_full} The node refuses all images until there is room. {MAKE_ROOM}"
    if level == DISK_LOW:
        return f"{free} Below {limits.least_free_gb:g} GB the node refuses images. {MAKE_ROOM}"
    return free
