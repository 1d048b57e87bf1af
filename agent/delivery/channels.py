"""The two ways out: a DICOM association, or a folder. Each is opened for one result."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from pydicom import Dataset

from agent.archive.disk import write_file
from agent.config import Config, Folder, Peer
from agent.delivery.scu import Answer, Caller, Fate, UnreachableError, contexts_for, send
from agent.dicom.files import read, text
from agent.plain import file_name

Send = Callable[[Path], Answer]


@contextmanager
def open_channel(config: Config, name: str, samples: Iterable[Dataset]) -> Iterator[Send]:
    """The `samples` show which kinds of object will be sent."""
    match config.destinations[name]:
        case Folder(path=folder):
            if not folder.is_dir():  # creating it would hide a share that is not mounted
                raise UnreachableError(f"The folder {folder} does not exist.")
            yield partial(put, folder)
        case Peer() as peer:
            kinds = {(each.SOPClassUID, each.file_meta.TransferSyntaxUID) for each in samples}
            contexts = contexts_for((kind for kind, _ in kinds), kinds)
            with Caller.of(config).connect(peer, contexts) as association:
                yield lambda path: send(association, read(path))


def put(folder: Path, source: Path) -> Answer:
    """Whoever may read the folder may read the file. It appears whole, or not at all."""
    content = source.read_bytes()
    dataset = read(content)
    patient = folder / file_name(text(dataset, "PatientID"))
    name = file_name(f"{text(dataset, 'Modality')}_{text(dataset, 'SOPInstanceUID')}")
    try:
        mode = folder.stat().st_mode & 0o2777
        if not patient.is_dir():
            patient.mkdir()
            with suppress(PermissionError):
                patient.chmod(mode)
        write_file(patient / f"{name}.dcm", content, mode & 0o666)
    except OSError as error:
        return Answer(Fate.LATER, f"The folder cannot be written: {error.strerror}.")
    return Answer(Fate.STORED)
