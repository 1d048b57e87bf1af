import pytest
from sqlalchemy import select

from agent.archive.tables import Job
from agent.reports.cohort.table import cohort
from tests.support.patients.doses import dose_on, take
from tests.support.patients.plans import ct, inheriting, planned, tumour


@pytest.mark.parametrize(("columns", "change"), [(None, None), (4, None), (2, -50)])
def test_a_target_has_a_change_only_once_a_clinician_has_redrawn_it(site, columns, change):
    inheriting(site)
    first, later = ct(), ct(4)
    take(site, *first, planned(first, {"GTV": tumour(4)}), *later)
    with site.archive.writing() as db:  # the toy does not say what it began from
        job = db.scalars(select(Job).filter_by(series_uid=later[0].SeriesInstanceUID)).one()
        job.structures = [s.model_copy(update={"baseline_cm3": s.cm3}) for s in job.structures]
    site.actions.release(job.id)
    if columns:
        take(site, planned(later, {"GTV": tumour(columns)}), dose_on(later[0]))
    with site.archive.reading() as db:
        rows = [row for row in cohort(db, {}) if row.structure == "GTV"]
    assert rows[-1].change_percent == pytest.approx(change, abs=3)
