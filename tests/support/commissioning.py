"""Past patients for a commissioning report, and what it wrote of them."""

import csv
import html
import re

import toy

from agent.archive.models import commissioning
from agent.demo.tps import draw_structures
from agent.dicom.write.synthetic import new_study
from agent.reports.agreement.commissioning_scans import look_up_scans
from tests.support.patients.scans import series, toy_image


def past(patient_id, wider=3, cut=False, **more):
    """The toy's left gland is 6 columns wide, so Dice is 12 / (12 + wider)."""
    image = toy_image(cut=cut)
    scan = series(image, new_study(patient_id, PatientName="Secret^Sam"))
    mask = image == toy.LEFT
    mask[22 - wider : 22, 6:14, 0 if cut else 2 : 8] = 1
    return [*scan, draw_structures({"Lt Parotid": mask, **more}, scan)]


def table(site, name="commissioning"):
    with (site.path.parent / "out" / f"{name}.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def figures(row, *keys):
    return [float(row[key]) for key in keys]


def written(site):
    return " ".join(path.read_text("utf-8") for path in (site.path.parent / "out").iterdir())


def newest_report(site):
    with site.archive.reading() as db:
        report = commissioning.read(db, commissioning.newest_first(db)[0])
        look_up_scans(db, report.cases)
    return report


def words_in(page):
    return " ".join(html.unescape(re.sub("<.*?>", " ", page)).split())
