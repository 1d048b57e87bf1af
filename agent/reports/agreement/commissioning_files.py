"""A commissioning report as a page that needs no other file, and as spreadsheets."""

from __future__ import annotations

import csv
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from importlib.resources import files
from io import StringIO

from jinja2 import Environment, PackageLoader, StrictUndefined

from agent import NOTICE
from agent.archive.models.commissioning import CommissioningReport
from agent.archive.tables.commissioning_types import Omission
from agent.common.escaping import cell, printable
from agent.reports.agreement.commissioning import (
    DOSE_MEASURES,
    MEASURES,
    STORED_DIGITS,
    WORST,
    Row,
    comparisons_of,
    dose_notes_of,
    models_by_hold,
    outcomes_of,
    rows_of,
)
from agent.reports.agreement.commissioning_verdicts import amendment_of, judge
from agent.reports.agreement.scoring import TOLERANCE_MM, is_tube

CLINICIANS_TINT = "#ffd23f"
MODELS_TINT = "#35c4f0"
ERASED = "The patient has been erased."
STYLE = (files("agent.reports") / "templates" / "commissioning.css").read_text("utf-8")
TEMPLATES = Environment(
    loader=PackageLoader("agent.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=lambda value: printable(value) if type(value) is str else value,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters["figure"] = lambda value, measure, sign="": f"{value:{sign}z.{measure.digits}f}"
TEMPLATES.globals |= {"notice": NOTICE, "measures": MEASURES, "omissions": Omission}
TEMPLATES.globals |= {"is_tube": is_tube, "tolerance_mm": TOLERANCE_MM, "most_pictures": WORST}
TEMPLATES.globals |= {"dose_measures": DOSE_MEASURES, "models_by_hold": models_by_hold}
TEMPLATES.globals |= {"clinicians_tint": CLINICIANS_TINT, "models_tint": MODELS_TINT}


def page(
    report: CommissioningReport,
    identify: bool,
    links: Mapping[str, str] | None = None,
    icon: str = "",
    links_cases: bool = False,
) -> bytes:
    """With `links` and an `icon` it is the console's, which allows no style within a page.

    A link from a case to its job shows who the patient is.
    """
    rows = rows_of(report)
    html = TEMPLATES.get_template("commissioning.html").render(
        report=report,
        made=f"{datetime.fromtimestamp(report.made_at):%Y-%m-%d %H:%M}",
        amendment=amendment_of(report),
        rows=rows,
        judged=[(row, judge(row)) for row in rows],
        dose_notes=dose_notes_of(rows),
        links_cases=links_cases,
        comparisons=comparisons_of(rows),
        outcomes=list(outcomes_of(report)),
        identify=identify,
        links=links,
        icon=icon,
        style=STYLE,
    )
    return html.encode()


def summary_rows(report: CommissioningReport) -> Iterator[dict[str, object]]:
    for row in rows_of(report):
        counts = {"cases": len(row.scored), "missed": len(row.missed), "untouched": row.untouched}
        line: dict[str, object] = {"structure": row.structure, "model": row.model, **counts}
        line |= {"held": row.held, "share_held": row.share_held}
        for measure in MEASURES:
            spread = row.spread(measure)
            line[f"{measure.key}_median"] = spread.median if spread else None
            line[f"{measure.key}_min"] = spread.least if spread else None
            line[f"{measure.key}_max"] = spread.most if spread else None
        line |= dose_columns(row) | verdict_columns(row)
        yield line | {"partly_drawn": len(row.partial), "erased_cases": len(report.erased)}


def dose_columns(row: Row) -> dict[str, object]:
    mean_dose, near_max = (row.spread(each) for each in DOSE_MEASURES)
    columns: dict[str, object] = {
        "with_dose": mean_dose.cases if mean_dose else 0,
        "with_near_max": near_max.cases if near_max else 0,
    }
    for measure in DOSE_MEASURES:
        bias = row.bias(measure)
        columns[f"{measure.bias_key}_mean"] = bias.mean if bias else None
        columns[f"{measure.bias_key}_sd"] = bias.sd if bias else None
        columns[f"{measure.bias_key}_min"] = bias.least if bias else None
        columns[f"{measure.bias_key}_max"] = bias.most if bias else None
    notes = (f"In {cases} of {len(row.scored)}: {note}" for note, cases in row.dose_notes.items())
    return columns | {"dose_notes": " ".join(notes)}


def verdict_columns(row: Row) -> dict[str, object]:
    judgement = judge(row)
    columns: dict[str, object] = {"verdict": judgement.verdict.value, "remark": judgement.remark}
    for measure in MEASURES:
        check = judgement.checks.get(measure.key)
        columns[f"{measure.key}_limit"] = check.limit if check else None
        columns[f"{measure.key}_within"] = check.within if check else None
        columns[f"{measure.key}_judged"] = check.cases if check else None
    return columns


def case_rows(report: CommissioningReport, identify: bool) -> Iterator[dict[str, object]]:
    for case in report.cases:
        who: dict[str, object] = {"case": case.pseudonym}
        if identify:
            who |= {"patient_id": case.patient_id, "job": case.job_id}
        for score in case.figures.scores:
            holds = {"holds": " ".join(score.holds), "held": bool(score.holds)}
            notes = " ".join(score.dose_notes)
            yield {**who, **score.model_dump(), **holds, "dose_notes": notes, "left_out": ""}
        if case.erased_at is not None:
            yield {**who, "left_out": ERASED}
        if omission := case.figures.omission:
            yield {**who, "left_out": Omission[omission].value}


def spreadsheet(rows: Iterable[Mapping[str, object]]) -> bytes:
    lines = [
        {
            key: round(v, STORED_DIGITS) if isinstance(v, float) else cell(v)
            for key, v in row.items()
        }
        for row in rows
    ]
    header = max((list(line) for line in lines), key=len, default=list[str]())
    text = StringIO()
    writer = csv.DictWriter(text, header)
    writer.writeheader()
    writer.writerows(lines)
    return text.getvalue().encode("utf-8-sig")  # Excel needs the byte-order mark


FILES: dict[str, Callable[[CommissioningReport, bool], bytes]] = {
    "commissioning.html": page,
    "commissioning.csv": lambda report, _: spreadsheet(summary_rows(report)),
    "cases.csv": lambda report, identify: spreadsheet(case_rows(report, identify)),
}
