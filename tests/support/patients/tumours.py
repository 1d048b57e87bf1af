"""DCE studies with a known tumour, generated or real, and boxes around it."""

import numpy as np
import SimpleITK as sitk

from agent.demo.dce import DceStudy
from pipelines.contract import Scan, TimeSeries
from pipelines.dce.cascade import Cascade
from pipelines.dce.curves import Protocol
from pipelines.dce.shapes import around
from pipelines.dce.study import Study
from pipelines.dce.train import agreement
from pipelines.dce.tumours import Searched, views_of
from pipelines.imaging.geometry import upright, voxels
from pipelines.models import BUNDLED, Model
from tests.support import real_data

CASCADE = Cascade.load(Model.open(BUNDLED / "simulated-curves").verified_weights())


class Known:
    def __init__(self, drawn, still=True):
        series = TimeSeries([Scan(each, drawn.attributes) for each in drawn.frames], drawn.seconds)
        self.study, self.truth = Study.prepare(series, still), voxels(drawn.tissues["Tumour"])

    def box(self, margin_mm=7, shift_mm=(0, 0, 0)):
        box = np.zeros_like(self.truth)
        box[around(self.truth, self.study.mm, margin_mm)] = True
        return np.roll(box, np.rint(shift_mm / self.study.mm).astype(int), (0, 1, 2))

    def search(self, *box):
        (view,) = views_of(self.study, self.box(*box))
        return Searched.of(view, CASCADE)

    def overlap(self, *box):
        """Of all that is drawn."""
        searched = self.search(*box)
        found = searched.view.on_scan(sum(searched.tumours, searched.labels * 0) > 0)
        return agreement(found, self.truth)[0]


def liver():
    real = np.load(real_data("dce-curves/abdomen.npz"))
    place = real["spacing_zyx"][::-1], (0, 0, 0)
    frames = [upright(each.astype("f4"), *place) for each in real["signal"]]
    truth = {"Tumour": upright(real["tumour"], *place)}
    return DceStudy(frames, real["seconds"].tolist(), Protocol(), truth)


def prostate():
    frames, reader = [], sitk.ImageSeriesReader()
    folders = real_data("dynamic-mr/siemens-dce-prostate").iterdir()
    for folder in sorted(folders, key=lambda each: int(each.name.partition("-")[0])):
        frames.append(sitk.ReadImage(reader.GetGDCMSeriesFileNames(str(folder)), sitk.sitkFloat32))
    lesion = sitk.ReadImage(real_data("dce-curves/prostate-lesion.nii.gz")) > 0
    truth = {"Tumour": sitk.Resample(lesion, frames[0], interpolator=sitk.sitkNearestNeighbor)}
    return DceStudy(frames, [3.38 * n for n in range(len(frames))], Protocol(14, 4, 3), truth)
