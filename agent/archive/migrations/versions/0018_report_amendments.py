"""A report's case has its scan, and an erased one leaves its pseudonym and the time."""

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"

SCANS_OF_PICTURES = """
    UPDATE report_cases SET scan_uid = (
        SELECT min(instances.series_uid)
        FROM report_pictures JOIN instances ON instances.id = report_pictures.file_id
        WHERE report_pictures.case_id = report_cases.id
    )
"""
CASES = sa.table(
    "report_cases",
    sa.column("report_id", sa.Integer()),
    sa.column("pseudonym", sa.String()),
    sa.column("figures", sa.JSON()),
    sa.column("erased_at", sa.Double()),
)


def upgrade() -> None:
    op.add_column("report_cases", sa.Column("scan_uid", sa.String()))
    op.add_column("report_cases", sa.Column("erased_at", sa.Double()))
    op.execute(SCANS_OF_PICTURES)
    db = op.get_bind()
    for report in db.scalars(sa.text("SELECT id FROM commissionings")).all():
        # Patients were numbered from 1, so a gap shows an earlier erasure.
        pseudonyms = db.scalars(sa.select(CASES.c.pseudonym).where(CASES.c.report_id == report))
        numbers = {int(each.removeprefix("P").partition(".")[0]) for each in pseudonyms}
        for number in range(1, max(numbers, default=1) + 1):
            if number not in numbers:
                erased = {"pseudonym": f"P{number:02}", "figures": {}, "erased_at": 0}
                db.execute(CASES.insert().values(report_id=report, **erased))
