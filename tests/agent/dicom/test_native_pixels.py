"""Pixels that are read straight from their file are those that pydicom gives."""

import numpy as np
import pytest
from pydicom import uid

from agent.dicom.files import UNCOMPRESSED, damage_to, pixels_of, read, read_header
from agent.dicom.write.synthetic import new_study, slices_of
from pipelines.contract import InputError
from pipelines.imaging.geometry import upright

NOISE = np.random.default_rng(0).integers(-(2**15), 2**15, (1, 6, 10)).astype(np.int16)


def saved(path, syntax=uid.ExplicitVRLittleEndian, **attributes):
    (dataset,) = slices_of(upright(NOISE, (1, 1, 1), (0, 0, 0)), **new_study("A"))
    dataset.update(attributes)
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(path, enforce_file_format=True)
    return path


def outcome(reading):
    try:
        pixels = reading()
    except InputError as error:
        return str(error)
    return pixels.dtype, pixels.tolist()


@pytest.mark.parametrize("syntax", UNCOMPRESSED)
@pytest.mark.parametrize("bits", [12, 16])
@pytest.mark.parametrize("signed", [0, 1])
def test_a_plain_slice_is_read_directly(tmp_path, syntax, bits, signed):
    path = saved(tmp_path / "a", syntax, BitsStored=bits, PixelRepresentation=signed)
    pixels = read_header(path).native_pixels
    assert outcome(lambda: pixels.read(path)) == outcome(lambda: pixels_of(read(path)))


def test_a_deflated_slice_is_inflated(tmp_path):
    path = saved(tmp_path / "a", uid.DeflatedExplicitVRLittleEndian)
    assert np.array_equal(read_header(path).read_pixels(), NOISE)


def test_a_file_that_is_cut_after_its_header_was_read_is_refused(tmp_path):
    header = read_header(path := saved(tmp_path / "a"))
    path.write_bytes(path.read_bytes()[:-2])
    with pytest.raises(InputError):
        header.read_pixels()


@pytest.mark.parametrize("syntax", UNCOMPRESSED)
def test_any_wrong_byte_in_the_layout_has_the_outcome_that_pydicom_gives(tmp_path, syntax):
    sound = (path := saved(tmp_path / "a", syntax)).read_bytes()
    start = read(path).get_item("SamplesPerPixel").value_tell - 8
    for place in range(start, len(sound) - NOISE.nbytes):
        for bit in (1, 16):
            path.write_bytes(sound[:place] + bytes([sound[place] ^ bit]) + sound[place + 1 :])
            try:
                header = read_header(path)
            except InputError:
                continue
            assert header.damage == damage_to(read(path), len(sound))
            assert outcome(header.read_pixels) == outcome(lambda: pixels_of(read(path)))
