"""What the release decision needs: holds of the moment, results' hashes and models on probation."""

import hashlib
import json
from contextlib import suppress

import sqlalchemy as sa
from alembic import context, op

revision = "0004"
down_revision = "0003"

# These were fixed when a job was opened. They are now worked out each time that it may go out.
OF_THE_MOMENT = ("The rule holds every", "This study has also arrived", "This PatientID has also")


def upgrade() -> None:
    for name, empty in (("holds", "[]"), ("clashes", "[]"), ("digests", "{}")):
        op.add_column("jobs", sa.Column(name, sa.JSON(), nullable=False, server_default=empty))
    op.add_column("jobs", sa.Column("released_by", sa.String()))
    op.add_column(
        "atlases", sa.Column("approved", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.create_table(
        "standings",
        sa.Column("model", sa.String(), primary_key=True),
        sa.Column("on_probation", sa.Boolean(), nullable=False),
    )
    op.create_table(
        "folder_marks",
        sa.Column("path", sa.String(), primary_key=True),
        *(sa.Column(name, sa.String(), nullable=False) for name in ("token", "inode")),
    )
    describe_jobs()
    put_imported_models_on_probation()
    hold_unsent_simulated_work()
    rank_mismatches()
    # A rejected set, or another vendor's automatic one, may have been taken for a clinician's.
    op.execute(
        "UPDATE series SET unrouted = true WHERE status IN ('baseline', 'review', 'search box')"
    )


def describe_jobs() -> None:
    db = op.get_bind()
    lists = (sa.column(name, sa.JSON) for name in ("doubts", "holds", "clashes", "digests"))
    jobs = sa.table("jobs", *lists, *(sa.column(n) for n in ("id", "series_uid", "created_at")))
    for job in db.execute(sa.select(jobs)).all():
        holds = [each for each in job.doubts if each["text"].startswith(OF_THE_MOMENT)]
        changes = {
            "doubts": [each for each in job.doubts if each not in holds],
            "holds": holds,
            "clashes": series_seen_by(job.series_uid, job.created_at) if holds else [],
            "digests": digests_of(job.id),
        }
        db.execute(sa.update(jobs).where(jobs.c.id == job.id).values(changes))


def series_seen_by(uid: str, opened: float) -> list[str]:
    near = sa.text(
        "SELECT other.patient_key, other.uid, other.patient_name, other.birth_date "
        "FROM series AS ours JOIN series AS other "
        "ON other.patient_key = ours.patient_key OR other.study_uid = ours.study_uid "
        "WHERE ours.uid = :uid AND other.first_arrival <= :opened"
    )
    rows = op.get_bind().execute(near, {"uid": uid, "opened": opened})
    return [hashlib.sha256(json.dumps(list(row)).encode()).hexdigest()[:16] for row in rows]


def digests_of(job: int) -> dict[str, str]:
    folder, digests = context.config.attributes["folder"] / "results" / str(job), {}
    for path in (folder / "report.json", *folder.glob("[!.]*/*.dcm")):
        with suppress(OSError):  # a lost file must not keep the archive shut
            digests[str(path.relative_to(folder))] = hashlib.sha256(path.read_bytes()).hexdigest()
    return digests


def rank_mismatches() -> None:
    """How far each rule was from taking a series, which only its words have told so far."""
    db, far = op.get_bind(), {"Modality": 1000, "The": 2000, "Peer": 2000, "weighting": 100}
    series = sa.table(
        "series", sa.column("uid"), sa.column("status"), sa.column("verdicts", sa.JSON)
    )
    for row in db.execute(sa.select(series).where(series.c.status == "no match")).all():
        for each in row.verdicts:
            word = "".join(each["reasons"][:1]).partition(" ")[0]
            each["distance"] = far.get(word, 0) + 2 * len(each["reasons"])
        db.execute(sa.update(series).where(series.c.uid == row.uid).values(verdicts=row.verdicts))


def hold_unsent_simulated_work() -> None:
    """The bundled DCE model's results are now always held."""
    db, said = op.get_bind(), "Its model has never seen a patient."
    unsent = sa.text(
        "SELECT DISTINCT jobs.id FROM jobs JOIN deliveries ON job_id = jobs.id WHERE jobs.state = "
        "'released' AND deliveries.state = 'pending' AND CAST(origin AS text) LIKE :model"
    )
    jobs = sa.table("jobs", sa.column("id"), sa.column("state"), sa.column("holds", sa.JSON))
    cancel = "UPDATE deliveries SET state = 'cancelled' WHERE state = 'pending' AND job_id = :job"
    for job in db.scalars(unsent, {"model": '%"simulated-curves %'}).all():
        holds = [{"text": said, "outcome": "held"}]
        db.execute(sa.update(jobs).where(jobs.c.id == job).values(state="held", holds=holds))
        db.execute(sa.text(cancel), {"job": job})


def put_imported_models_on_probation() -> None:
    """One that was activated from its folder is taken to have been trained, and scored, here."""
    db, on_probation = op.get_bind(), dict[str, bool]()
    about_models = sa.text("SELECT body FROM audit WHERE body LIKE :events")
    for entry in map(json.loads, db.scalars(about_models, {"events": '%"event": "model %'})):
        if entry["event"] == "model imported":
            on_probation[entry["details"]["model"]] = True
        elif entry["event"] == "model activated":
            on_probation.setdefault(entry["details"]["model"], False)
    for model, is_on in on_probation.items():
        db.execute(sa.text("INSERT INTO standings VALUES (:a, :b)"), {"a": model, "b": is_on})
