"""A patient's baselines: clinicians' contours on a T2, of which one is in use."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.jobs.orders import withdraw_users_of
from agent.archive.store import of_patient, route_again
from agent.archive.tables import BaselineRecord, Patient, Series
from pipelines.contract import InputError


def atlases_of(db: Session, patient_key: str) -> Sequence[BaselineRecord]:
    query = select(BaselineRecord).join(Series).where(Series.patient_key == patient_key)
    return db.scalars(query.order_by(BaselineRecord.drawn_at, BaselineRecord.id)).all()


def standing(atlases: Sequence[BaselineRecord]) -> list[BaselineRecord]:
    """For each scan, the set that was chosen, or else drawn on it, approved, or drawn last."""
    usable = [each for each in atlases if not each.retired]
    usable.sort(key=lambda each: (each.chosen, not each.carried, each.approved))
    return list({each.series_uid: each for each in usable}.values())


def in_use(atlases: Sequence[BaselineRecord]) -> BaselineRecord | None:
    """The chosen one, or else the earliest scan's: change is measured from before treatment.

    One that was carried yields to a clinician's own on any scan, but not to a follow-up's review.
    """
    usable = standing(atlases)
    has_own = any(not (each.carried or each.is_review) for each in usable)
    return min(
        usable,
        key=lambda a: (not a.chosen, has_own and a.carried, a.scan.study_date, a.carried),
        default=None,
    )


def state_of(atlas: BaselineRecord, atlases: Sequence[BaselineRecord]) -> str:
    if atlas is in_use(atlases):
        return "in use"
    if is_dropped(atlas):
        return "dropped"
    return "retired" if atlas.retired else "spare" if atlas in standing(atlases) else "replaced"


def is_dropped(atlas: BaselineRecord) -> bool:
    """No gland of it counts as a clinician's."""
    return not atlas.volumes


def adopt(db: Session, atlas: BaselineRecord, is_repeat: bool) -> BaselineRecord:
    """Returns the row that stands for it. `is_repeat` says that its file was adopted before."""
    query = select(BaselineRecord).filter_by(series_uid=atlas.series_uid)
    on_scan = db.scalars(query.order_by(BaselineRecord.drawn_at, BaselineRecord.id)).all()
    known = db.scalars(select(BaselineRecord).filter_by(drawing_id=atlas.drawing_id)).first()
    if known:
        return refresh(db, known, atlas)
    for twin in reversed(on_scan) if is_repeat else standing(on_scan):
        if twin.digest == atlas.digest:  # the same contours, exported again
            twin.drawn_at = twin.drawn_at if is_repeat else max(twin.drawn_at, atlas.drawn_at)
            twin.approved |= atlas.approved
            twin.carried &= atlas.carried
            route_follow_ups(db, twin)
            return twin
    db.add(atlas)
    db.flush()
    for other in on_scan:
        is_later = other.drawn_at <= atlas.drawn_at and other.approved <= atlas.approved
        if other.chosen and (other.carried or is_later) and other.carried >= atlas.carried:
            other.chosen, atlas.chosen = False, True  # a correction inherits the choice
    changed(db, atlas, audit.BASELINE_STORED, audit.NODE)
    return atlas


def refresh(db: Session, known: BaselineRecord, atlas: BaselineRecord) -> BaselineRecord:
    if known.volumes.keys() - atlas.volumes.keys():
        why = "A gland of its baseline is no clinician's."
        withdraw_users_of(db, known.scan.patient_key, known.drawing_id, why)
    if known.digest != atlas.digest or known.approved < atlas.approved:
        route_follow_ups(db, known)
    if not known.digest:  # it was dropped, not retired by a user
        known.retired = False
        changed(db, known, audit.BASELINE_STORED, audit.NODE)
    known.volumes, known.partial, known.digest = atlas.volumes, atlas.partial, atlas.digest
    known.approved |= atlas.approved
    return known


def drop_atlases(db: Session, drawing_ids: Collection[int]) -> bool:
    """Their rows stay, retired, so that no job that used one can be tried again."""
    found = db.scalars(select(BaselineRecord).where(BaselineRecord.drawing_id.in_(drawing_ids)))
    dropped = [atlas for atlas in found if not is_dropped(atlas)]
    for atlas in dropped:
        if not atlas.retired:  # what a user retired stays so under any export of it
            atlas.digest = ""
        atlas.retired, atlas.chosen, atlas.volumes, atlas.partial = True, False, {}, {}
        changed(db, atlas, audit.BASELINE_RETIRED, audit.NODE)
    return bool(dropped)


def passed_over(db: Session, atlas: BaselineRecord) -> list[str]:
    """Why a set is not used for its scan, if that is for want of approval."""
    return [
        f"It is not approved, so approved baseline {other.id} stays. To use it all the same: "
        f"contourd baselines choose {atlas.id}."
        for other in standing(atlases_of(db, atlas.scan.patient_key))
        if other.series_uid == atlas.series_uid
        and other.approved > atlas.approved
        and not atlas.retired
    ]


def displaced(db: Session, atlas: BaselineRecord) -> list[str]:
    """What to say of a set that has moved the baseline to a later scan."""
    atlases = atlases_of(db, atlas.scan.patient_key)
    return [
        f"Change is now measured from a later scan than that of baseline {other.id}, which was "
        f"carried from the CT. To go back to that: contourd baselines choose {other.id}."
        for other in standing(atlases)
        if other.carried
        and other.scan.study_date < atlas.scan.study_date
        and in_use(atlases) is not other
    ]


def find_atlas(db: Session, atlas_id: int) -> BaselineRecord:
    atlas = db.get(BaselineRecord, atlas_id) if 0 < atlas_id < 2**31 else None
    if atlas is None:
        raise InputError(f"There is no baseline {atlas_id}. `contourd baselines` lists them.")
    return atlas


def choose(db: Session, atlas_id: int, actor: str) -> None:
    atlas = find_atlas(db, atlas_id)
    if is_dropped(atlas):
        raise InputError(
            f"Baseline {atlas.id} was rejected, or is automatic and unapproved. Have a clinician "
            "approve a set, and send that."
        )
    for other in atlases_of(db, atlas.scan.patient_key):
        other.chosen = other is atlas
    atlas.retired = False
    changed(db, atlas, audit.BASELINE_CHOSEN, actor)


def retire(db: Session, atlas_id: int, actor: str) -> None:
    atlas = find_atlas(db, atlas_id)
    atlas.retired, atlas.chosen = True, False
    withdraw_users_of(db, atlas.scan.patient_key, atlas.drawing_id, "Its baseline was retired.")
    changed(db, atlas, audit.BASELINE_RETIRED, actor)


def changed(db: Session, atlas: BaselineRecord, event: audit.Event, actor: str) -> None:
    audit.record(db, event, actor, atlas.scan, baseline=atlas.id)
    route_follow_ups(db, atlas)


def route_follow_ups(db: Session, atlas: BaselineRecord) -> None:
    route_again(db, Series.patient_key == atlas.scan.patient_key, Series.modality == "MR")


def find_atlases(
    db: Session, patient_id: str | None, *wanted: ColumnElement[bool], limit: int | None = None
) -> Sequence[BaselineRecord]:
    query = (
        select(BaselineRecord).join(Series).join(Patient).where(*of_patient(patient_id), *wanted)
    )
    return db.scalars(query.order_by(BaselineRecord.id.desc()).limit(limit)).all()


def baseline_in_use(db: Session, patient_id: str, issuer: str | None) -> BaselineRecord:
    patients = {
        each.scan.patient.issuer: each.scan.patient_key for each in find_atlases(db, patient_id)
    }
    if issuer is None and len(patients) > 1:
        raise InputError(
            f"That ID has the issuers {', '.join(map(repr, patients))}. Give --issuer."
        )
    key = next((key for name, key in patients.items() if issuer in (None, name)), "")
    if (atlas := in_use(atlases_of(db, key))) is None:
        raise InputError("That patient has no baseline. `contourd baselines` lists those who have.")
    return atlas
