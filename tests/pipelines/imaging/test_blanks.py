import numpy as np
import pytest

from pipelines.imaging.blanks import meets_blank
from pipelines.imaging.geometry import on_grid, upright


@pytest.mark.parametrize("mm", [1, 4])
@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize(("face", "is_cut"), [(-50, True), (-86, False), (-200, False)])
def test_an_organ_is_cut_by_a_blanked_face_and_not_by_the_skin(mm, turns, face, is_cut):
    z, y, x = np.ogrid[-30:30:6, -120:120:mm, -120:120:mm]
    head, blanked = (np.hypot(x, y) < 100) & (z < 99), (y < face) & (z > 0)
    organ = head & (np.sqrt((x - 30) ** 2 + y**2 + z**2) < 72) & ~blanked
    hu, organ = (np.rot90(each, turns, (1, 2)) for each in (head & ~blanked, organ))
    ct = upright(np.where(hu, 30, -1024).astype(np.int16), (mm, mm, 6), (0, 0, 0))
    assert meets_blank(ct, on_grid(organ.copy(), ct)) == is_cut
