"""Follow one place through the frames. A breath or a swallow moves it while the head rests."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from pipelines.dce.motion import NEGLIGIBLE_PIXELS
from pipelines.imaging.fields import Volume
from pipelines.imaging.geometry import Floats
from pipelines.imaging.normalise import WINDOW_VOXELS, normalised

LEVEL_MM, REACH_MM = 3, 10
MEMORY = 4  # frames: the template follows the contrast as it comes and goes
LEAST_GAIN = 0.05  # of correlation


def follow(frames: Iterable[Volume], reference: int) -> Floats:
    """For each frame, by how many mm along (slices, rows, columns) it lies from the `reference`."""
    details = []
    for frame in frames:
        level = frame.coarsened(LEVEL_MM)
        details.append(normalised(level, WINDOW_VOXELS * LEVEL_MM)[0].numpy())
    mm = level.spacing[::-1]
    size = np.array(details[0].shape)
    matcher = Matcher(size, np.minimum(np.ceil(REACH_MM / mm), (size - 1) // 2).astype(int))
    shifts = np.zeros((len(details), 3))
    voxels = mm / frame.spacing[::-1]
    for indices in (range(reference - 1, -1, -1), range(reference + 1, len(details))):
        template = details[reference]
        for index in indices:
            detail = details[index]
            shift = matcher.shift_of(detail, template)
            if np.linalg.norm(shift * voxels) > NEGLIGIBLE_PIXELS:
                shifts[index] = shift * mm
                detail = ndimage.shift(detail, -shift, order=1, mode="nearest")
            template = template + (detail - template) / MEMORY
    return shifts


class Matcher:
    """Tries every shift within reach, since a breath leaves no trail from one frame to the next."""

    def __init__(self, size: NDArray[np.int_], reach: NDArray[np.int_]) -> None:
        self.reach = reach
        self.padded = [fft.next_fast_len(n, True) for n in size + reach]
        self.window = np.ix_(*(np.arange(-each, each + 1) for each in reach))
        self.ones = fft.rfftn(np.ones(size, np.float32), self.padded)

    def shift_of(self, frame: Floats, template: Floats) -> Floats:
        """In voxels. It is zero unless a shift fits clearly better than none."""
        a, b, aa, bb = (fft.rfftn(x, self.padded) for x in (frame, template, frame**2, template**2))
        both, frame_energy, template_energy = (
            fft.irfftn(x * y.conj(), self.padded)[self.window]
            for x, y in ((a, b), (aa, self.ones), (self.ones, bb))
        )
        fit = both / np.sqrt(np.maximum(frame_energy * template_energy, 1e-9))
        best = np.array(np.unravel_index(fit.argmax(), fit.shape))
        shift = (best - self.reach).astype(float)
        top = fit.max()
        for axis, step in enumerate(np.eye(3, dtype=int)):
            if 0 < best[axis] < 2 * self.reach[axis]:  # to the top of a parabola
                below, above = fit[tuple(best - step)], fit[tuple(best + step)]
                part = (above - below) / (2 * (2 * fit.max() - below - above) + 1e-9)
                shift[axis] += part
                top += part * (above - below) / 4
        is_better = top > fit[tuple(self.reach)] + LEAST_GAIN
        return np.asarray(shift) if is_better else np.zeros(3)
