"""Write four structures on a CT and read them back, beside rt-utils. Both start from the files."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from rt_utils import RTStructBuilder

from agent.archive.model_store import Shelf
from agent.dicom.drawings import Drawing
from agent.dicom.encode import as_file
from agent.dicom.result_header import Origin
from agent.dicom.rtstruct import build_rtstruct
from agent.dicom.synthetic import new_study, slices_of
from agent.inputs.supplies import layout_of
from pipelines.ct import predictor
from pipelines.imaging.geometry import voxels
from tests.benchmarks import beside, median_seconds
from tests.benchmarks._jobs import planning_ct
from tests.support.scans import regions_of, save


def ours(scan, path, masks):
    regions = regions_of(masks, layout_of([*scan.iterdir()]).only_stack())

    def write():
        stack = layout_of([*scan.iterdir()]).only_stack()
        rtstruct = build_rtstruct(regions, stack, Origin("a", "1"))
        path.write_bytes(as_file(rtstruct, stack.headers[0]))

    def read():
        grid = layout_of([*scan.iterdir()]).only_stack().grid()
        return [voxels(roi.rasterise(grid).mask) for roi in Drawing.open(path).rois]

    return write, read


def theirs(scan, path, masks):
    def write():
        rtstruct = RTStructBuilder.create_new(str(scan))
        for name, mask in masks.items():
            rtstruct.add_roi(mask.transpose(1, 2, 0), name=name)
        rtstruct.ds.save_as(path)

    def read():
        rtstruct = RTStructBuilder.create_from(str(scan), str(path))
        return [rtstruct.get_roi_mask_by_name(name).transpose(2, 0, 1) for name in masks]

    return write, read


if __name__ == "__main__":
    ct, seconds, wrong = planning_ct(), [], []
    masks = {n: voxels(m) for n, m in predictor(Shelf(None).active("ct")).predict(ct).masks.items()}
    with TemporaryDirectory() as folder:
        save(slices_of(ct, **new_study("B", StudyID="1")), scan := Path(folder, "ct"))
        for way in (ours, theirs):
            write, read = way(scan, Path(folder, "structures.dcm"), masks)
            seconds.append((median_seconds(write), median_seconds(read)))
            wrong.append(np.count_nonzero(np.not_equal(read(), [*masks.values()])))
    accuracy = "{} voxels come back changed; through rt-utils, {}.".format(*wrong)
    for work, one, other in zip(("Writing", "Reading"), *seconds, strict=True):
        beside(work, one, "rt-utils", other, accuracy)
