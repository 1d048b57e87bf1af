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
    MEASURES,
    comparisons_of,
    outcomes_of,
    rows_of,
    verdicts_on,
)
from agent.reports.agreement.scoring import TOLERANCE_MM, is_tube

CLINICIANS_TINT = "#ffd23f"
MODELS_TINT = "#35c4f0"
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
TEMPLATES.globals |= {"is_tube": is_tube, "verdicts_on": verdicts_on, "tolerance_mm": TOLERANCE_MM}
TEMPLATES.globals |= {"clinicians_tint": CLINICIANS_TINT, "models_tint": MODELS_TINT}


def page(
    report: CommissioningReport,
    identify: bool,
    links: Mapping[str, str] | None = None,
    icon: str = "",
) -> bytes:
    """With `links` and an `icon` it is the console's, which allows no style within a page."""
    rows = rows_of(report)
    html = TEMPLATES.get_template("commissioning.html").render(
        report=report,
        made=f"{datetime.fromtimestamp(report.made_at):%Y-%m-%d %H:%M}",
        rows=rows,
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
        yield line | {"with_dose": sum(s.dose_difference_gy is not None for _, s in row.scored)}


def case_rows(report: CommissioningReport, identify: bool) -> Iterator[dict[str, object]]:
    for case in report.cases:
        who: dict[str, object] = {"case": case.pseudonym}
        if identify:
            who["patient_id"] = case.patient_id
        for score in case.figures.scores:
            holds = {"holds": " ".join(score.holds), "held": bool(score.holds)}
            yield {**who, **score.model_dump(), **holds, "left_out": ""}
        if omission := case.figures.omission:
            yield {**who, "left_out": Omission[omission].value}


def spreadsheet(rows: Iterable[Mapping[str, object]]) -> bytes:
    lines = [
        {key: round(v, 4) if isinstance(v, float) else cell(v) for key, v in row.items()}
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
