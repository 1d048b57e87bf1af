"""How well the node's contours agree with clinicians'."""

from __future__ import annotations

from operator import attrgetter
from typing import TYPE_CHECKING

from agent.cli.options import AsJson, ConfigFile, open_archive, settings
from agent.cli.terminal import figure, print_json, print_table, say

if TYPE_CHECKING:
    from agent.reports.agreement.monthly import MonthsAgreement


def agreement(config: ConfigFile = None, as_json: AsJson = False) -> None:
    """Show how much clinicians changed the contours, by month, structure and model."""
    from agent.reports.agreement.monthly import agreement_by_month

    with open_archive(settings(config)).reading() as db:
        rows = agreement_by_month(db)
    if as_json:
        print_json(rows)
        return
    advice = "Send the node the structure sets that clinicians edit or approve."
    print_agreement(rows, f"No reviews yet. {advice}")


def print_agreement(rows: list[MonthsAgreement], empty: str) -> None:
    from agent.reports.agreement.monthly import SCORES, in_groups, numbered_notes

    keys = "month", "structure", "model", "reviews", "accepted", "edited", "untouched"
    scores = "Dice", "Surface Dice", "HD95 mm", "Added path mm", "Mean dose off, Gy"
    notes = numbered_notes(rows)
    headings = [*map(str.title, keys), *scores]
    if notes:
        headings.append("Notes on dose")

    def cells(row: MonthsAgreement) -> tuple[object, ...]:
        dose = f"{row.dose_difference_gy:.2f} (of {row.with_dose})" if row.with_dose else None
        means = (figure(each) if row.reviews else None for each in attrgetter(*SCORES)(row))
        marks = [row.marks(notes)] if notes else []
        return *attrgetter(*keys)(row), *means, dose, *marks

    for number, (group, own) in enumerate(in_groups(rows).items()):
        if number:
            say()
        say(group.value)
        print_table(headings, map(cells, own))
    for note, number in notes.items():
        say(f"[{number}] {note}")
    if not rows:
        say(empty)
