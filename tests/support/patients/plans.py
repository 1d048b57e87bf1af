"""A toy patient's planning CTs, what a clinician drew on them, and a clinic's registration."""

from datetime import date, timedelta

import numpy as np
import SimpleITK as sitk
import toy
from pydicom import FileMetaDataset, uid

from agent.config.loading import load_config
from agent.demo.tps import draw_structures
from agent.dicom.write.header import item
from agent.dicom.write.synthetic import new_study
from pipelines.contract import Registration
from tests.support.patients.scans import series, toy_image


def inheriting(site, more="", rule=""):
    site.configure(more, rule, pipeline="toy-replan")
    site.path.write_text(site.path.read_text().replace("toy-followup", "toy-proposal"))
    site.config = load_config(site.path)


def ct(week=0, **tags):
    return series(study=new_study("P", date(2024, 1, 1) + timedelta(weeks=week)), **tags)


def tumour(columns=4):
    mask = toy_image() < 0
    mask[12 : 12 + columns, 4:9, 3:8] = 1
    return mask


def planned(slices, masks=None, types=None, approval="APPROVED", **changes):
    masks = masks or {"Lt Parotid": toy_image() == 700, "GTV 70": tumour()}
    rtstruct = draw_structures(masks, slices)
    for name, observation in zip(masks, rtstruct.RTROIObservationsSequence, strict=True):
        observation.RTROIInterpretedType = (types or {}).get(name, "")
    rtstruct.update({"ApprovalStatus": approval, **changes})
    return rtstruct


def carried_in(job):
    return {s["name"]: s for s in job["structures"] if s.get("source") == "(carried)"}


def said_of(job):
    return " ".join(each["text"] for each in job["findings"])


def registration(registered, source, *matrices):
    """The matrices take the `source` image's points, in turn, to the `registered` one's frame."""
    steps = [item(FrameOfReferenceTransformationMatrix=np.ravel(m).tolist()) for m in matrices]
    moved = item(
        FrameOfReferenceUID=source.FrameOfReferenceUID,
        MatrixRegistrationSequence=[item(MatrixSequence=steps)],
    )
    shared = "PatientID", "PatientName", "StudyInstanceUID", "StudyDate", "FrameOfReferenceUID"
    dataset = item(
        **{keyword: registered.get(keyword) for keyword in shared},
        SOPClassUID=uid.SpatialRegistrationStorage,
        SOPInstanceUID=uid.generate_uid(),
        SeriesInstanceUID=uid.generate_uid(),
        Modality="REG",
        RegistrationSequence=[moved],
    )
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    return dataset


def toy_warp(shift=(3, 0, 0), folds_from_column=None):
    """Vectors on the toy scan's grid, but for its last four rows."""
    vectors = np.tile(np.array(shift, np.float32), (12, 20, 32, 1))
    if folds_from_column:
        vectors[5:7, 8:12, folds_from_column:, 0] -= 6
    shifts = sitk.GetImageFromArray(vectors, isVector=True)
    shifts.SetSpacing(toy_image().GetSpacing())
    shifts.SetOrigin(toy_image().GetOrigin())
    return shifts


def replanned(site, monkeypatch, shifts, first, later, masks=None):
    """The toy pipeline's re-plan, as if it had found this warp. Returns the job's number."""
    monkeypatch.setattr(toy, "Registration", lambda to, rigid, _: Registration(to, rigid, shifts))
    site.take([*first, planned(first, masks, OperatorsName="Ito^Aya"), *later])
    return max(job["id"] for job in site.jobs() if job["series_uid"] == later[0].SeriesInstanceUID)
