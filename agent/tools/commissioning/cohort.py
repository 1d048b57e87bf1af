"""Sort past patients' files into cases: a scan each, with the sets and doses that lie on it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from sqlalchemy import select

from agent.archive.clinical.anatomy import UNPLACED, DosePlace, is_same_anatomy
from agent.archive.clinical.doses import scans_in
from agent.archive.clinical.record import PatientRecord
from agent.archive.instances.incomplete_series import REST
from agent.archive.instances.series_key import SCANS, kind_of
from agent.archive.integrity import Stored
from agent.archive.models.commissioning import ReportScope
from agent.archive.patients import keys_for_patient_id
from agent.archive.states import Status
from agent.archive.store import Archive
from agent.archive.tables import Dose, Instance, MissingPart, Patient, Review, Series
from agent.archive.tables.commissioning_types import Omission
from agent.dicom.dose.attributes import DOSE, PLAN
from agent.dicom.files import text
from agent.dicom.structures.structure_set import MODALITIES
from agent.intake.folders.survey import Survey


@dataclass(eq=False)
class CaseSeries:
    """A series of a past case. One from the archive has its patient's key and its `stored` files.

    `rulings` are the archive's reviews of a set, by file and ROI.
    """

    uid: str
    modality: str
    frame_uid: str
    day: str
    paths: list[Path] = field(default_factory=list)
    folders: Sequence[str] = ()
    patient_key: str | None = None
    stored: dict[int, Stored] = field(default_factory=dict)
    rulings: dict[tuple[Path, int], str] = field(default_factory=dict)

    def checked(self) -> list[Path]:
        for file in self.stored.values():
            file.sound_path()
        return self.paths


@dataclass
class PastCase:
    """One case. `names` are all that a model's card may know its patient by.

    `sets` has the numbers of each set's ROIs that lie on its scan. The doses with the `unplaced`
    UIDs may be another scan's.
    """

    patient_id: str
    names: set[str]
    scans: list[CaseSeries]
    others: list[CaseSeries] = field(default_factory=list)
    sets: dict[Path, list[int]] = field(default_factory=dict)
    unplaced: set[str] = field(default_factory=set)
    omission: Omission | None = None
    detail: str = ""

    @property
    def all_series(self) -> list[CaseSeries]:
        return [*self.scans, *self.others]


def in_folders(files: Iterable[Path], survey: Survey) -> dict[str, list[CaseSeries]]:
    """Each PatientID's series. Headers are bulky, so none is kept."""
    patients: dict[str, dict[str, CaseSeries]] = defaultdict(dict)
    for header in survey.headers(files):
        keywords = "PatientID", "SeriesInstanceUID", "FrameOfReferenceUID", "StudyDate"
        patient_id, uid, frame, day = (text(header.dataset, each) for each in keywords)
        path = header.path.absolute()
        kind = kind_of(header.dataset)
        new = CaseSeries(
            uid, kind, frame, day, folders=Path(survey.names.get(path, path)).parent.parts
        )
        patients[patient_id].setdefault(f"{kind} {uid}", new).paths.append(path)
    return {patient_id: list(all_series.values()) for patient_id, all_series in patients.items()}


def in_archive(archive: Archive, scope: ReportScope) -> dict[str, list[CaseSeries]]:
    """The patients that are asked for, or else all who have a set that is not the node's own."""
    kept = Series.status != Status.REMOVED
    drawn = select(Patient.patient_id).join(Series).where(Series.modality.in_(MODALITIES))
    drawn = drawn.where(kept, Series.status != Status.OWN_OUTPUT).distinct()
    lacking = select(MissingPart.series_uid).where(MissingPart.awaited != REST)
    kept &= ~(Series.modality.in_(SCANS) & Series.uid.in_(lacking))  # it would pass for whole
    patients: dict[str, list[CaseSeries]] = defaultdict(list)
    with archive.reading() as db:
        for patient_id in dict.fromkeys(scope.patient_ids or db.scalars(drawn)):
            patients_series = select(Series).where(
                Series.patient_key.in_(keys_for_patient_id(patient_id)), kept
            )
            for row in db.scalars(patients_series.order_by(Series.first_arrival)).all():
                if any(each.status == Status.OWN_OUTPUT for each in row.verdicts):
                    continue
                series = CaseSeries(row.uid, row.modality, row.frame_uid, row.study_date)
                files = select(Instance).filter_by(series_uid=row.uid, current=True)
                for file in db.scalars(files.order_by(Instance.id)):
                    series.stored[file.id] = archive.file_of(file)
                    series.paths.append(archive.path_of(file).absolute())
                if row.modality in MODALITIES:
                    reviews = select(Review).where(Review.drawing_id.in_(series.stored))
                    for each in db.scalars(reviews):
                        path = series.stored[each.drawing_id or 0].path.absolute()
                        series.rulings[path, each.roi] = each.ruling
                series.patient_key = row.patient_key
                patients[patient_id].append(series)
    return patients


def cases_of(
    archive: Archive, record: PatientRecord, all_series: Sequence[CaseSeries], keys: Iterable[str]
) -> list[PastCase]:
    """A patient's cases, by what the record says of which sets count and where they lie.

    An unreadable set may be the latest on any scan, so it stops them all.
    """
    patient_id = record.patient_id
    names = {patient_id, *keys}
    names.update(name for each in all_series for name in (*each.folders, each.frame_uid))
    scans = [series for series in all_series if series.modality in SCANS]
    by_path = {path: series for series in all_series for path in series.paths}
    by_uid = {
        uid: by_path[path]
        for uid, row in record.series.items()
        for file in record.files_in(row).values()
        if (path := archive.path_of(file).absolute()) in by_path
    }
    cases: dict[tuple[CaseSeries, ...], PastCase] = {}
    lack = Omission.NO_SET
    for stored in record.sets:
        if not stored.current_file or stored.series_uid not in by_uid:
            continue
        if stored.fault:
            fault = stored.fault.text
            return [PastCase(patient_id, names, scans, omission=Omission.UNUSABLE, detail=fault)]
        if not stored.counts or stored.is_own_output:
            continue
        lack = Omission.NO_SCAN
        path = archive.path_of(stored.current_file).absolute()
        for number, scan_uid in stored.scans.items():
            if not (scan := by_uid.get(scan_uid)):
                continue
            near = tuple(each for each in scans if each.frame_uid == scan.frame_uid)
            key = (scan,) if scan.modality == "CT" else near  # an MR run may span many series
            if key not in cases:
                cases[key] = PastCase(patient_id, names, list(key))
                add_doses(cases[key], archive, record, record.series[scan_uid], by_uid)
            if path not in cases[key].sets:
                cases[key].others.append(replace(by_uid[stored.series_uid], paths=[path]))
            cases[key].sets.setdefault(path, []).append(number)
    return list(cases.values()) or [
        PastCase(patient_id, names, scans, list(all_series), omission=lack)
    ]


def add_doses(
    case: PastCase,
    archive: Archive,
    record: PatientRecord,
    scan: Series,
    by_uid: Mapping[str, CaseSeries],
) -> None:
    """All but those of another scan. One that the record refused comes too, to get its note."""
    in_frame = scans_in(record, scan.frame_uid, scan.person)
    doses = record.db.scalars(select(Dose).where(Dose.series_uid.in_(record.series))).all()
    here = [
        dose
        for dose in doses
        if is_same_anatomy(DosePlace(dose.scan_uid, dose.set_uid), scan.uid, in_frame)
    ]
    elsewhere = {file for dose in doses if dose not in here for file in dose.files}
    case.unplaced = {dose.uid for dose in here if UNPLACED in dose.notes}
    for uid, series in by_uid.items():
        if series.modality == PLAN:
            case.others.append(series)
        elif series.modality == DOSE and series.frame_uid == scan.frame_uid:
            files = record.files_in(record.series[uid]).values()
            unwanted = {archive.path_of(file).absolute() for file in files if file.id in elsewhere}
            paths = [path for path in series.paths if path not in unwanted]
            case.others.append(replace(series, paths=paths))
