"""Four imported models on one real CT, in one process: their time, memory and shared work.

They are raicontours, two nnU-Nets of the usual size, and a large residual one with the patch and
spacing of CADS. The last three have seeded weights. To save time, the usual ones have 2 mm voxels.
"""

import multiprocessing
import time
from unittest.mock import patch

import SimpleITK as sitk

from pipelines import ct, progress
from pipelines.contract import Code, Scan
from pipelines.imaging import body
from pipelines.imported.grids import View, matrix_of
from pipelines.imported.published import MODELS
from pipelines.models import default_models
from tests.benchmarks import peak_gb
from tests.benchmarks._imports import imported, own_precision, raicontours, real_planning_ct, timed


def measure(models):
    scan, bundled = Scan(real_planning_ct()), {each.card.kind: each for each in default_models()}
    parts, sampling, tile = {}, [], View.tile

    def note(part):
        parts.setdefault(part, []).append((time.perf_counter(), peak_gb()))

    def timed_tile(*given):
        start, values = time.thread_time(), tile(*given)
        sampling.append(time.thread_time() - start)
        return values

    progress.listeners.append(note)
    with (
        patch.object(body, "body_of", wraps=body.body_of) as outlines,
        patch.object(sitk, "DICOMOrient", wraps=sitk.DICOMOrient) as turnings,
        patch.object(View, "tile", timed_tile),
    ):
        own = bundled[ct.MODEL.kind], bundled[ct.NECK_MODEL.kind]
        result, seconds = timed(lambda: ct.run(scan, *own, organs=models))
    assert not [each.text for each in result.findings if each.code is Code.PART_FAILED]
    print(f"Four models in {own_precision()}: {seconds:.0f} s, and {peak_gb():.2f} GB at the peak.")
    for name in (model.card.name for model in models):
        (start, _), *steps, (end, peak) = parts[name]
        print(f"  {name}: {len(steps)} patches, {end - start:.0f} s; {peak:.2f} GB so far.")
    turned = sum(call.args[0] is scan.image for call in turnings.call_args_list)
    print(f"  Outlines of the body: {outlines.call_count}. Turnings of the scan: {turned}.")
    used = matrix_of.cache_info()
    print(f"  Resampling matrices: {used.misses} made, {used.hits} used again.")
    print(f"  Sampling the patches took {sum(sampling):.1f} s of the calling threads' time.")


if __name__ == "__main__":
    from tests.benchmarks.imported._seeded import LARGE, seeded_model

    large = seeded_model(LARGE, [1.5] * 3, [192] * 3, ["background", *MODELS["cads"].structures])
    usual = seeded_model(spacing=[2.0] * 3)
    folders = {"usual-1": usual, "usual-2": usual, "large": large}
    models = [imported(each, name=name, orientation="RAS") for name, each in folders.items()]
    # Apart, so that the memory of nnU-Net's package and of the imports is not counted.
    process = multiprocessing.get_context("spawn").Process(
        target=measure, args=([raicontours(), *models],)
    )
    process.start()
    process.join()
    raise SystemExit(process.exitcode)
