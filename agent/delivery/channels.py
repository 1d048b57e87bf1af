"""The two ways out: a DICOM association, or a folder. Each is opened for one result."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pydicom import Dataset

from agent.archive.store import Archive
from agent.config.schema import Config, Folder, Peer
from agent.delivery.folders import put, require_mounted
from agent.dicom.files import read
from agent.dimse.scu import Answer, Caller, contexts_for, send

Send = Callable[[Path], Answer]


@contextmanager
def open_channel(
    archive: Archive, config: Config, name: str, samples: Iterable[Dataset]
) -> Iterator[Send]:
    """The `samples` show which kinds of object will be sent."""
    match config.destinations[name]:
        case Folder(path=folder):

            def put_there(path: Path) -> Answer:
                require_mounted(archive, name, folder)  # a share can go between two objects
                return put(folder, path)

            require_mounted(archive, name, folder)
            yield put_there
        case Peer() as peer:
            kinds = {(each.SOPClassUID, each.file_meta.TransferSyntaxUID) for each in samples}
            contexts = contexts_for((kind for kind, _ in kinds), kinds)
            with Caller.of(config).connect(peer, contexts) as association:
                yield lambda path: send(association, read(path))
