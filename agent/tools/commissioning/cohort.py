"""Sort past patients' files into cases: a scan each, with the sets and doses that lie on it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import select

from agent.archive.instances.incomplete_series import REST
from agent.archive.instances.series_key import SCANS, kind_of
from agent.archive.integrity import Stored
from agent.archive.models.commissioning import ReportScope
from agent.archive.states import Status
from agent.archive.store import Archive, keys_for_patient_id
from agent.archive.tables import Instance, MissingPart, Patient, Review, Series
from agent.archive.tables.commissioning_types import Omission
from agent.dicom.dose.rtdose import DOSE, PLAN
from agent.dicom.files import text
from agent.dicom.structures.structure_set import MODALITIES, StructureSet
from agent.intake.folders.survey import Survey
from pipelines.contract import InputError


@dataclass(eq=False)
class Part:
    """One series. That of the archive has its patient's key, and its `stored` files by id.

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
    scans: list[Part]
    others: list[Part] = field(default_factory=list)
    sets: list[Path] = field(default_factory=list)
    omission: Omission | None = None
    detail: str = ""

    @property
    def parts(self) -> list[Part]:
        return [*self.scans, *self.others]


def in_folders(files: Iterable[Path], survey: Survey) -> dict[str, list[Part]]:
    """By PatientID. Headers are bulky, so none is kept."""
    patients: dict[str, dict[str, Part]] = defaultdict(dict)
    for header in survey.headers(files):
        keywords = "PatientID", "SeriesInstanceUID", "FrameOfReferenceUID", "StudyDate"
        patient_id, uid, frame, day = (text(header.dataset, each) for each in keywords)
        path, kind = header.path.absolute(), kind_of(header.dataset)
        new = Part(uid, kind, frame, day, folders=Path(survey.names.get(path, path)).parent.parts)
        patients[patient_id].setdefault(f"{kind} {uid}", new).paths.append(path)
    return {patient_id: list(parts.values()) for patient_id, parts in patients.items()}


def in_archive(archive: Archive, wish: ReportScope) -> dict[str, list[Part]]:
    """The patients that are asked for, or else all who have a set that is not the node's own."""
    kept = Series.status != Status.REMOVED
    drawn = select(Patient.patient_id).join(Series).where(Series.modality.in_(MODALITIES))
    drawn = drawn.where(kept, Series.status != Status.OWN_OUTPUT).distinct()
    lacking = select(MissingPart.series_uid).where(MissingPart.awaited != REST)
    kept &= ~(Series.modality.in_(SCANS) & Series.uid.in_(lacking))  # it would pass for whole
    patients: dict[str, list[Part]] = defaultdict(list)
    with archive.reading() as db:
        for patient_id in dict.fromkeys(wish.patient_ids or db.scalars(drawn)):
            theirs = select(Series).where(
                Series.patient_key.in_(keys_for_patient_id(patient_id)), kept
            )
            for row in db.scalars(theirs.order_by(Series.first_arrival)).all():
                if any(each.status == Status.OWN_OUTPUT for each in row.verdicts):
                    continue
                part = Part(row.uid, row.modality, row.frame_uid, row.study_date)
                files = select(Instance).filter_by(series_uid=row.uid, current=True)
                for file in db.scalars(files.order_by(Instance.id)):
                    part.stored[file.id] = archive.file_of(file)
                    part.paths.append(archive.path_of(file).absolute())
                reviews = select(Review).where(Review.drawing_id.in_(part.stored))
                for each in db.scalars(reviews) if row.modality in MODALITIES else ():
                    path = part.stored[each.drawing_id or 0].path.absolute()
                    part.rulings[path, each.roi] = each.ruling
                part.patient_key = row.patient_key
                patients[patient_id].append(part)
    return patients


def cases_of(patient_id: str, parts: Sequence[Part], keys: Iterable[str]) -> list[PastCase]:
    """A set that cannot be read may be the last word on any scan, so it stops them all."""
    names = {
        patient_id,
        *keys,
        *(name for part in parts for name in (*part.folders, part.frame_uid)),
    }
    scans = [part for part in parts if part.modality in SCANS]
    try:
        drawn = sorted(sets_in(parts), key=lambda each: not each[3])
    except InputError as error:
        return [PastCase(patient_id, names, scans, omission=Omission.UNUSABLE, detail=str(error))]
    cases: dict[tuple[Part, ...], PastCase] = {}
    for part, path, frame, named in drawn:
        near = tuple(each for each in scans if each.frame_uid == frame)
        own = tuple(each for each in near if each.uid in named)
        if named and not own:
            continue
        # A set that names no series joins those that do. An MR run may span many series.
        places = [key for key in cases if key[0] in near and not named]
        for key in places or filter(None, [own if own and own[0].modality == "CT" else near]):
            # A dose has its CT's study date, and another day's CT may share the frame.
            days = {each.day for each in near if each.modality == "CT"} - {key[0].day}
            dosed = (p for p in parts if p.modality == DOSE and p.frame_uid == frame)
            doses = (p for p in dosed if key[0].modality != "CT" or p.day not in days)
            plans = (p for p in parts if p.modality == PLAN)
            case = cases.setdefault(key, PastCase(patient_id, names, list(key), [*plans, *doses]))
            case.others += [part] * (part not in case.others)
            case.sets.append(path)
    lack = Omission.NO_SCAN if drawn else Omission.NO_SET
    return list(cases.values()) or [PastCase(patient_id, names, scans, list(parts), omission=lack)]


def sets_in(parts: Sequence[Part]) -> Iterator[tuple[Part, Path, str, set[str]]]:
    """Each, but the node's own, with a frame of reference and the series that it names there."""
    for part in (each for each in parts if each.modality in MODALITIES):
        for path in part.checked():
            if not (drawing := StructureSet.open(path)).is_ours or part.rulings:
                for frame in sorted(drawing.frame_uids):
                    yield part, path, frame, drawing.within(frame).series_uids
