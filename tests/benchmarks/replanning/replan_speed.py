"""A re-plan's whole job, beside elastix's registration alone. The later CT is modelled."""

from datetime import date

from agent.demo.tps import draw_structures
from agent.dicom.write.synthetic import new_study, slices_of
from pipelines.imaging.geometry import voxels
from pipelines.imaging.scores import dice
from tests.benchmarks import beside
from tests.benchmarks._jobs import time_job
from tests.benchmarks._peers import BY_CENTRES, elastix
from tests.benchmarks.replanning.replan_accuracy import first_visit
from tests.support.patients.replans import Change, later_visit

WEEK_FOUR = Change(5, 4, 0.25, voxel_mm=(1, 1, 3), width_mm=511, z_mm=(-130, 140))

if __name__ == "__main__":
    first, drawn = first_visit()
    later, truth, _ = later_visit(first, drawn, WEEK_FOUR)
    before = slices_of(first, **new_study("B", date(2024, 1, 1)))
    after = slices_of(later, **new_study("B"))
    ours, masks = time_job([*before, draw_structures(drawn, before), *after])
    # Its centres of gravity need air at zero.
    carried, theirs = elastix(later + 1000, first + 1000, list(drawn.values()), BY_CENTRES)
    dices = (
        f"{name} {dice(voxels(masks[name]), voxels(truth[name])):.3f}"
        f" ({dice(peers, voxels(truth[name])):.3f})"
        for name, peers in zip(drawn, carried, strict=True)
    )
    beside("A re-plan's job", ours, "elastix", theirs, f"Dice (elastix's): {', '.join(dices)}.")
