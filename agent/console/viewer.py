"""What the review page shows of a result: its scan, and whatever else the pipeline was given."""

from __future__ import annotations

import threading
import time
from typing import Any, Literal

import numpy as np
import SimpleITK as sitk

from agent.archive.store import Archive
from agent.archive.tables import Job
from agent.common.structure_names import Aliases
from agent.config.plugins import load_pipeline
from agent.console.slices import PLANES, Slices, picture
from agent.dicom.volumes import load_volume
from agent.inputs.search_box import SEARCH_BOX
from agent.inputs.supplies import SUPPLIES, Loaded
from agent.results.encodings import Editions
from pipelines.contract import Baseline, InputError, Scan

Window = Literal["soft tissue", "bone", "brain", "normal", "brighter", "darker"]
CT_WINDOWS_HU = {"soft tissue": (-160, 240), "bone": (-500, 1300), "brain": (-10, 90)}
MR_WINDOWS = {"normal": 1, "brighter": 0.6, "darker": 1.6}
HOTTEST_SUV = 5
MOST_KEPT, KEPT_SECONDS = 3, 600


class Viewer:
    def __init__(self, archive: Archive, job: Job, aliases: Aliases) -> None:
        result = Editions(archive, job)
        image, masks, self.names = load_volume(result.stack), dict(result.masks), [*result.masks]
        self.compact = [each.name for each in job.structures if each.is_compact]
        self.is_ct = result.stack.frames[0].words("Modality") == ("CT",)
        subject, needs = (
            Loaded(None, {Scan(image): result.stack}),
            load_pipeline(job.pipeline).inputs,
        )
        self.baseline: Slices | None = None
        pet = None
        for name in job.inputs.keys() & needs.keys() - {job.origin.draws_on}:
            paths = archive.paths_of(job.inputs[name])
            match SUPPLIES[type(needs[name])].load(paths, subject, aliases).value:
                case Baseline(scan=scan, masks=drawn):
                    self.baseline = Slices(scan.image, drawn)
                case Scan(image=uptake, facts={"modality": "PT"}):
                    pet = uptake
                case sitk.Image() as box:
                    masks[SEARCH_BOX] = box
        self.scan = Slices(image, masks)
        self.pet = pet and sitk.Resample(pet, self.scan.image)
        scans = () if self.is_ct else (self.scan, self.baseline)
        self.tops = {each: brightest(each) for each in scans if each}

    def describe(self) -> dict[str, Any]:
        scan, names = self.scan, [name for name in self.names if name in self.scan.patches]
        framed = [name for name in scan.patches if name in self.compact or name not in names]
        return {
            "size": scan.size,
            "spacing": scan.spacing.tolist(),
            "extent": scan.extent_of(framed or names).tolist(),
            "centres": {name: scan.extent_of([name]).mean(0).round().tolist() for name in names},
            "windows": [*(CT_WINDOWS_HU if self.is_ct else MR_WINDOWS)],
            "baseline": bool(self.baseline),
            "pet": self.pet and HOTTEST_SUV,
        }

    def cut(self, axis: int, index: int, window: Window, of_baseline: bool) -> dict[str, Any]:
        """The baseline's slice is the one that lies as far from its glands' middle."""
        slices, shift = self.scan, np.zeros(3)
        if of_baseline and self.baseline:
            slices = self.baseline
            shared = [name for name in self.scan.patches if name in slices.patches]
            ours, theirs = (
                (s.extent_of(shared).mean(0) + 0.5) * s.spacing for s in (self.scan, slices)
            )
            shift = theirs - ours
            index = int(
                ((index + 0.5) * self.scan.spacing[axis] + shift[axis]) // slices.spacing[axis]
            )
        index = min(max(index, 0), slices.size[axis] - 1)
        if window not in (CT_WINDOWS_HU if self.is_ct else MR_WINDOWS):
            raise InputError("That window is for another modality.")
        levels = CT_WINDOWS_HU.get(window) or (0, self.tops[slices] * MR_WINDOWS[window])
        return {
            "title": f"{PLANES[axis].title()} {index + 1} of {slices.size[axis]}",
            "mm": (slices.spacing * slices.size).tolist(),
            "shift": shift.tolist(),
            "marks": slices.marks(axis),
            "image": picture(slices.plane(slices.image, axis, index), *levels),
            "pet": self.pet and picture(slices.plane(self.pet, axis, index), 0, HOTTEST_SUV),
            "outlines": slices.outlines(axis, index),
        }


def brightest(slices: Slices) -> float:
    """An MR's white. It is taken around the structures: fat near a coil would leave them black."""
    low, high = slices.extent_of([*slices.patches])
    near = sitk.GetArrayViewFromImage(slices.image)[tuple(map(slice, low[::-1], high[::-1] + 1))]
    return 1.15 * float(np.percentile(near, 99))


class Viewers:
    """The last few results looked at stay in memory for a while, so that scrolling is quick."""

    def __init__(self, archive: Archive, aliases: Aliases) -> None:
        self.archive, self.aliases, self.loading = archive, aliases, threading.Lock()
        self.kept: dict[int, tuple[float, Viewer]] = {}

    def of(self, job: Job) -> Viewer:
        if job.removed or not job.structures:
            raise InputError("This job has no contours to show.")
        if not (found := self.kept.get(job.id)):
            with self.loading:
                self.forget(MOST_KEPT - 1)
                found = self.kept.get(job.id) or (
                    time.monotonic(),
                    Viewer(self.archive, job, self.aliases),
                )
                self.kept[job.id] = found
        self.kept[job.id] = time.monotonic(), found[1]
        return found[1]

    def forget(self, keep: int = MOST_KEPT) -> None:
        for age, (job, (used, _)) in enumerate(
            sorted([*self.kept.items()], key=lambda e: -e[1][0])
        ):
            if age >= keep or time.monotonic() - used > KEPT_SECONDS:
                self.kept.pop(job, None)
