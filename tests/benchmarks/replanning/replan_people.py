"""The likeness of a planning CT and another scan: real strangers', and one person's, modelled."""

from dataclasses import replace
from itertools import pairwise

from pipelines.contract import Scan
from pipelines.imaging.geometry import on_grid
from pipelines.propagate import onto_ct, onto_t2
from tests.benchmarks.replanning.replan_accuracy import first_visit
from tests.support import real_data
from tests.support.patients import replans
from tests.support.patients.people import head
from tests.support.patients.replans import PAROTIDS, drawn_on, middle_of
from tests.support.patients.scans import values

COARSE = replace(replans.CHANGES["all at once"], couch_mm=0, voxel_mm=(3.9, 3.9, 2.5))


def of_cts(earlier, later):
    return onto_ct.fit_of(later[0], drawn_on(*earlier), middle_of(later[1])).likeness


def of_t2(earlier, t2):
    return onto_t2.fit_of(Scan(t2), drawn_on(*earlier)).likeness


def report(case, found):
    found = [each or 0 for each in found]
    print(f"{case}: {min(found):.2f} to {max(found):.2f}, in {len(found)} pairs", flush=True)


def mirrored(image):
    return on_grid(values(image)[:, :, ::-1].copy(), image)


def main():
    folders = sorted((real_data("openkbp") / "validation").iterdir())
    people, (ct, masks) = [replans.openkbp(each.name) for each in folders], first_visit()
    fine = ct, {name: masks[name] for name in PAROTIDS}
    report("two OpenKBP patients", (of_cts(*pair) for pair in pairwise(people)))
    pairs = [(fine, each)[:: (-1) ** n] for n, each in enumerate(people[:10])]
    report("the 1 mm CT and an OpenKBP patient", (of_cts(*pair) for pair in pairs))
    mirror = mirrored(ct), {name: mirrored(mask) for name, mask in fine[1].items()}
    report("the 1 mm CT and its mirror image", [of_cts(fine, mirror)])
    later = (replans.later_visit(*each, COARSE, n)[:2] for n, each in enumerate(people[:10]))
    report("one OpenKBP patient, all changes", map(of_cts, people, later))
    noisy = replace(COARSE, voxel_mm=(1.3, 1.3, 5))
    later = replans.later_visit(*fine, noisy, noise=30)[:2]
    report("the 1 mm CT, all changes, 5 mm slices and 30 HU of noise", [of_cts(fine, later)])
    made, real = replans.t2_from(*fine)[0], head("baseline")
    report("a CT and a T2 made from a stranger's", (of_t2(each, made) for each in people[:5]))
    report("a CT and a stranger's real T2", (of_t2(each, real) for each in (fine, *people[:2])))


if __name__ == "__main__":
    main()
