"""Sort past patients' files into cases: a scan each, with the sets and doses that lie on it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import select

from agent.archive.instances.incomplete_series import REST
from agent.archive.instances.series_key import SCANS, kind_of
from agent.archive.integrity import Stored
from agent.archive.models.commissioning import ReportScope
from agent.archive.patients import keys_for_patient_id
from agent.archive.states import Status
from agent.archive.store import Archive
from agent.archive.tables import Instance, MissingPart, Patient, Review, Series
from agent.archive.tables.commissioning_types import Omission
from agent.dicom.dose.attributes import DOSE, PLAN
from agent.dicom.files import text
from agent.dicom.structures.structure_set import MODALITIES, StructureSet
from agent.intake.folders.survey import Survey
from pipelines.contract import InputError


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
    """One case. `names` are all that a model's card may know its patient by."""

    patient_id: str
    names: set[str]
    scans: list[CaseSeries]
    others: list[CaseSeries] = field(default_factory=list)
    sets: list[Path] = field(default_factory=list)
    omission: Omission | None = None
    detail: str = ""

    @property
    def all_series(self) -> list[CaseSeries]:
        return [*self.scans, *self.others]


class SetOnFrame(NamedTuple):
    """A structure set's file, a frame of reference in it, and the series that it names there."""

    series: CaseSeries
    path: Path
    frame_uid: str
    series_uids: set[str]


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
    patient_id: str, all_series: Sequence[CaseSeries], keys: Iterable[str]
) -> list[PastCase]:
    """A patient's cases. An unreadable set may be the latest on any scan, so it stops them all."""
    names = {
        patient_id,
        *keys,
        *(name for series in all_series for name in (*series.folders, series.frame_uid)),
    }
    scans = [series for series in all_series if series.modality in SCANS]
    try:
        drawn = sorted(sets_in(all_series), key=lambda each: not each.series_uids)
    except InputError as error:
        return [PastCase(patient_id, names, scans, omission=Omission.UNUSABLE, detail=str(error))]
    cases: dict[tuple[CaseSeries, ...], PastCase] = {}
    for series, path, frame, named in drawn:
        near = tuple(each for each in scans if each.frame_uid == frame)
        own = tuple(each for each in near if each.uid in named)
        if named and not own:
            continue
        # A set that names no series joins those that do. An MR run may span many series.
        places = [key for key in cases if key[0] in near and not named]
        if not places and near:
            places = [own if own and own[0].modality == "CT" else near]
        for key in places:
            # A dose has its CT's study date, and another day's CT may share the frame.
            days = {each.day for each in near if each.modality == "CT"} - {key[0].day}
            dosed = (p for p in all_series if p.modality == DOSE and p.frame_uid == frame)
            doses = (p for p in dosed if key[0].modality != "CT" or p.day not in days)
            plans = (p for p in all_series if p.modality == PLAN)
            case = cases.setdefault(key, PastCase(patient_id, names, list(key), [*plans, *doses]))
            if series not in case.others:
                case.others.append(series)
            case.sets.append(path)
    lack = Omission.NO_SCAN if drawn else Omission.NO_SET
    return list(cases.values()) or [
        PastCase(patient_id, names, scans, list(all_series), omission=lack)
    ]


def sets_in(all_series: Sequence[CaseSeries]) -> Iterator[SetOnFrame]:
    """Each structure set but the node's own, once for each of its frames of reference."""
    for series in (each for each in all_series if each.modality in MODALITIES):
        for path in series.checked():
            structure_set = StructureSet.open(path)
            if not structure_set.is_ours or series.rulings:
                for frame in sorted(structure_set.frame_uids):
                    yield SetOnFrame(series, path, frame, structure_set.within(frame).series_uids)
