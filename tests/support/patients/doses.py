"""Doses whose figures are known, for the toy scan and for shapes."""

import numpy as np
from pydicom import uid

from agent.demo.doses import new_object, rtdose, rtplan, study_of
from agent.dicom.write.header import item
from agent.dosimetry.update import Dosimetry, next_due
from agent.reports.dose.history import history_of
from agent.reports.dose.plans import plannings_of, rows_of, standing_figures
from pipelines.imaging.geometry import index_to_patient, on_grid, transform, upright

# The toy's glands have their middles at x = 16.75 and -11.75, and the dose is 30 Gy + x.
LEFT_GY, RIGHT_GY = 46.75, 18.25


def field(gy=lambda x, y, z: 30 + x, origin=(-28, -34, 90), step=4, direction=None, size=16):
    grid = upright(np.zeros((size, size, size), np.float32), (step,) * 3, origin)
    if direction is not None:
        grid.SetDirection(np.ravel(direction).astype(float).tolist())
    points = transform(index_to_patient(grid), np.indices(grid.GetSize()).T)
    values = gy(*np.moveaxis(points, -1, 0)) + np.zeros(points.shape[:3])
    return on_grid(np.maximum(values, 0).astype(np.float32), grid)


def dose_on(image, share=1, **attributes):
    """Of a plan that is not sent."""
    return rtdose(field() * share, rtplan(**study_of(image)), **attributes)


def outlined(study, **rois):
    """A structure set with no images, from each ROI's outlines in millimetres."""
    frame, names, drawn = study["FrameOfReferenceUID"], [], []
    for number, (name, outlines) in enumerate(rois.items(), 1):
        names.append(item(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=frame))
        contours = [
            item(ContourGeometricType="CLOSED_PLANAR", NumberOfContourPoints=len(each))
            for each in outlines
        ]
        for contour, points in zip(contours, outlines, strict=True):
            contour.add_new("ContourData", "UT", "\\".join(f"{v:.3f}" for v in np.ravel(points)))
        drawn.append(item(ReferencedROINumber=number, ContourSequence=contours))
    own = {"StructureSetROISequence": names, "ROIContourSequence": drawn}
    dataset = new_object(uid.RTStructureSetStorage, "RTSTRUCT", study | own)
    dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    return dataset


def circle(x, y, z, radius, points=90):
    turn = np.linspace(0, 2 * np.pi, points, endpoint=False)
    return np.array([x + radius * np.cos(turn), y + radius * np.sin(turn), z + 0 * turn]).T


def ball(x, y, z, radius, step):
    heights = np.arange(step / 2 - radius, radius, step)
    return [circle(x, y, z + up, np.sqrt(radius**2 - up**2)) for up in heights]


def settle(site):
    """Do all that the node would, with the dose process's work done here."""
    site.work()
    while dose := next_due(site.archive):
        Dosimetry(site.archive, dose, site.config.spellings).settle()
        site.route()


def take(site, *datasets):
    site.receive(datasets)
    settle(site)


def means(site, dataset):
    """Those that stand for the patient whom a series is filed under."""
    with site.archive.reading() as db:
        history = history_of(db, site.verdict(dataset)["patient_key"])
        return {
            (row.statistics.structure, row.statistics.drawn_by): round(row.statistics.mean_gy, 1)
            for planning in plannings_of(history)
            for dose in planning.doses
            for row in rows_of(dose, standing_figures(history, dose))
            if row.statistics.structure == "Parotid_L"
        }
