"""Write 30 structures on 512 x 512 x 180 and read them back, beside rt-utils.

Both start from the CT's files. Each has the masks in its own form: crops for contourd, and whole
arrays for rt-utils. The organs are those of `many_structures`.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from rt_utils import RTStructBuilder

from agent.dicom.structures.structure_set import StructureSet
from agent.dicom.write.encode import as_file
from agent.dicom.write.header import Origin, Region
from agent.dicom.write.rtstruct import build_rtstruct
from agent.dicom.write.synthetic import new_study, slices_of
from agent.inputs.registry import layout_of
from pipelines.imaging.geometry import upright, voxels, widened
from tests.benchmarks import beside, median_seconds
from tests.benchmarks.agent.many_structures import SHAPE, SPACING, organs
from tests.support.patients.scans import save


def ours(scan, path, crops, _):
    def write():
        stack = layout_of([*scan.iterdir()]).only_stack()
        regions = [Region(n, n, "ORGAN", (9, 99, 199), c, False, "1.2") for n, c in crops.items()]
        rtstruct = build_rtstruct(regions, stack, Origin("a", "1"))
        path.write_bytes(as_file(rtstruct, stack.headers[0]))

    def read():
        grid = layout_of([*scan.iterdir()]).only_stack().grid()
        return [voxels(roi.rasterise(grid).mask) for roi in StructureSet.open(path).rois]

    return write, read


def theirs(scan, path, _, masks):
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
    ct, seconds, wrong = upright(np.zeros(SHAPE, np.float32), SPACING, (-256, -256, -180)), [], []
    crops = dict(organs(ct))
    masks = {name: voxels(widened(crop, ct)) for name, crop in crops.items()}
    with TemporaryDirectory() as folder:
        save(slices_of(ct, **new_study("B", StudyID="1")), scan := Path(folder, "ct"))
        for way in (ours, theirs):
            write, read = way(scan, Path(folder, "structures.dcm"), crops, masks)
            seconds.append((median_seconds(write), median_seconds(read)))
            wrong.append(sum(map(np.count_nonzero, map(np.not_equal, read(), masks.values()))))
    accuracy = "{} voxels come back changed; through rt-utils, {}.".format(*wrong)
    for work, one, other in zip(("Writing", "Reading"), *seconds, strict=True):
        beside(work, one, "rt-utils", other, accuracy)
