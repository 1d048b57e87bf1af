"""Decode compressed pixels in processes of their own, since one wrong byte can crash a codec."""

from __future__ import annotations

import atexit
import errno
import json
import os
import re
import resource
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from io import BytesIO
from multiprocessing.connection import Connection, Pipe
from queue import LifoQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.encaps import encapsulate
from pydicom.pixels import get_decoder
from pydicom.uid import UID, JPEGExtended12Bit, SecondaryCaptureImageStorage

AT_ONCE = min(os.cpu_count() or 1, 4)
FRAME_SECONDS = 60
MOST_MEMORY_BYTES = 2**32
# libjpeg makes up what a stream lacks, and only prints this. Sound streams may have some padding.
DAMAGE = re.compile(rb"Corrupt JPEG data: (?!\d extraneous)|Premature end of JPEG")


class Decoder:
    """The process starts when it is first needed, and ends when this one does."""

    def __init__(self) -> None:
        self.child: tuple[subprocess.Popen[bytes], Connection] | None = None
        atexit.register(self.stop)

    def decode(self, stream: bytes, syntax: str, layout: Mapping[str, Any]) -> NDArray[Any] | None:
        """One frame, or None if it is damaged. `layout` has pydicom's decoding options."""
        for _ in range(2):  # the first death may have had another cause
            pipe = self.start()
            try:
                pipe.send_bytes(json.dumps([syntax, layout]).encode())
                pipe.send_bytes(stream)
                answer = pipe.recv_bytes()
            except (EOFError, ConnectionError):
                self.stop()
            except BaseException:
                self.stop()  # or its answer would be taken for the next frame's
                raise
            else:
                return np.load(BytesIO(answer)) if answer else None
        return None

    def start(self) -> Connection:
        if self.child is None:
            node_end, child_end = Pipe()
            with child_end:
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__],
                    stdin=child_end.fileno(),
                    stdout=subprocess.DEVNULL,
                    env=os.environ | {"OMP_NUM_THREADS": "1"},
                    start_new_session=True,
                )
            self.child = process, node_end
            try:
                node_end.recv_bytes()
            except EOFError:
                self.stop()
                raise OSError(errno.ECHILD, "The decoder's process did not start") from None
        return self.child[1]

    def stop(self) -> None:
        if self.child:
            process, pipe = self.child
            self.child = None
            pipe.close()
            process.kill()
            process.wait()


IDLE: LifoQueue[Decoder] = LifoQueue()  # so that one thread's work needs just one process
for _ in range(AT_ONCE):
    IDLE.put(Decoder())


def decode(stream: bytes, syntax: str, layout: Mapping[str, Any]) -> NDArray[Any] | None:
    decoder = IDLE.get()
    try:
        return decoder.decode(stream, syntax, layout)
    finally:
        IDLE.put(decoder)


def serve(pipe: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core dump would hold a patient's pixels
    with suppress(ValueError):  # there is a lower limit already
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY_BYTES, MOST_MEMORY_BYTES))
    complaints, stderr = os.pipe()
    os.dup2(stderr, 2)
    for end in (complaints, stderr):
        os.set_blocking(end, False)
    with suppress(EOFError, ConnectionError), os.fdopen(complaints, "rb", 0) as codec_output:
        pipe.send_bytes(b"ready")
        while True:
            syntax, layout = json.loads(pipe.recv_bytes())
            stream = pipe.recv_bytes()
            signal.alarm(FRAME_SECONDS)  # which ends this process, even within a codec
            answer = BytesIO()
            with suppress(Exception):  # each codec has errors of its own
                np.save(answer, decode_here(stream, UID(syntax), layout))
            signal.alarm(0)
            pipe.send_bytes(b"" if DAMAGE.search(codec_output.read() or b"") else answer.getvalue())


def decode_here(stream: bytes, syntax: UID, layout: Mapping[str, Any]) -> NDArray[Any]:
    if syntax == JPEGExtended12Bit and layout["bits_stored"] > 8:
        return decode_with_itk(stream, layout)
    frame, _ = get_decoder(syntax).as_array(encapsulate([stream]), **layout)
    return np.asarray(frame)


def decode_with_itk(stream: bytes, layout: Mapping[str, Any]) -> NDArray[Any]:
    """pydicom's own decoders of 12-bit JPEG are all under the GPL."""
    import SimpleITK as sitk

    blank = np.zeros((layout["rows"], layout["columns"]), np.uint16)
    image = Dataset()
    image.SOPClassUID = SecondaryCaptureImageStorage
    image.set_pixel_data(blank, "MONOCHROME2", 12)
    image.file_meta.TransferSyntaxUID = JPEGExtended12Bit
    image.PixelData = encapsulate([stream])
    with os.fdopen(os.memfd_create("frame"), "wb") as file:  # so that no disk ever has it
        image.save_as(file, enforce_file_format=True)
        file.flush()
        decoded = sitk.ReadImage(f"/proc/self/fd/{file.fileno()}", imageIO="GDCMImageIO")
    frame = sitk.GetArrayFromImage(decoded).reshape(blank.shape).astype(np.uint16)
    unused = 16 - layout["bits_stored"]
    signed = (frame << unused).view(np.int16) >> unused
    return np.asarray(signed if layout["pixel_representation"] else frame)


if __name__ == "__main__":
    serve(Connection(0))
