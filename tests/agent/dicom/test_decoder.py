import numpy as np
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames

from agent.dicom.decoder import IDLE
from agent.dicom.files import pixels_of, read
from pipelines.contract import InputError
from pipelines.imaging.geometry import upright
from tests.support import call
from tests.support.patients.scans import enhanced, save, series, toy_image

NOISE = np.random.default_rng(0).integers(-1000, 2000, (2, 64, 64)).astype(np.float32)
DAMAGES = {
    "a wrong table": lambda stream: stream[:33] + b"\0" + stream[34:],
    "half": lambda stream: stream[: len(stream) // 2],
    "half, and its end mark": lambda stream: stream[: len(stream) // 2] + stream[-2:],
    "a hole": lambda stream: stream[:1000] + stream[2000:],
}


@pytest.fixture(params=[uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEG2000Lossless])
def compressed(request, tmp_path):
    dataset = series(upright(NOISE, (1, 1, 1), (0, 0, 0)))[0]
    pixels, (path,) = pixels_of(dataset), save([dataset], tmp_path)
    if request.param == uid.JPEGLosslessSV1:
        call("dcmcjpeg", path, path, check=True)
        return read(path), pixels
    dataset.compress(request.param)
    return dataset, pixels


def test_a_damaged_stream_is_refused_and_the_next_one_decodes(compressed):
    dataset, pixels = compressed
    (stream,) = generate_frames(dataset.PixelData, number_of_frames=1)
    for name, damage in DAMAGES.items():
        if name != "a wrong table" or dataset.file_meta.TransferSyntaxUID == uid.JPEGLosslessSV1:
            dataset.PixelData = encapsulate([damage(stream)])
            with pytest.raises(InputError, match="are damaged"):
                pixels_of(dataset)
    dataset.PixelData = encapsulate([stream])
    assert np.array_equal(pixels_of(dataset), pixels)


def test_a_decoder_that_was_killed_costs_no_image():
    dataset = enhanced(series())
    pixels = pixels_of(dataset)
    dataset.compress(uid.RLELossless)
    pixels_of(dataset)
    IDLE.queue[-1].child[0].kill()
    assert np.array_equal(pixels_of(dataset), pixels)


def test_a_missing_frame_is_noticed():
    dataset = enhanced(series())
    dataset.compress(uid.RLELossless)
    dataset.PixelData = encapsulate([*generate_frames(dataset.PixelData, number_of_frames=12)][1:])
    with pytest.raises(InputError, match="are damaged"):
        pixels_of(dataset)


def test_twelve_bit_jpeg_decodes_as_dcmtk_has_it(tmp_path):
    (path,) = save(series(toy_image())[5:6], tmp_path)
    call("dcmcjpeg", "+ee", path, path, check=True)
    call("dcmdjpeg", path, plain := tmp_path / "plain", check=True)
    assert read(path).BitsStored == 12
    assert np.abs(pixels_of(read(path)).astype(int) - pixels_of(read(plain))).max() <= 1
