"""How results reach each kind of destination. A new kind needs a `Channel` in `channel_to`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Protocol

from pydicom import Dataset
from sqlalchemy.orm import Session

from agent.archive.store import Archive
from agent.config.parties import Dicomweb, Folder, Peer
from agent.config.schema import Config
from agent.delivery.folders import FolderChannel
from agent.delivery.peers import PeerChannel
from agent.delivery.web import WebChannel
from agent.dimse.scu import Answer, Caller

Send = Callable[[bytes], Answer]
"""Takes a DICOM file's content."""


class Channel(Protocol):
    """`note_identity` and `open` raise `UnreachableError` while the destination is away."""

    def note_identity(self) -> None:
        """Note how to recognise the destination later. It is tried from the node's start."""

    def forget_identity(self, db: Session) -> None:
        """A person has said that the destination was replaced on purpose."""

    def open(self, samples: Iterable[Dataset]) -> AbstractContextManager[Send]:
        """For one result. The `samples` show which kinds of object will be sent."""


def channel_to(archive: Archive, config: Config, name: str) -> Channel:
    match config.destinations[name]:
        case Folder(path=folder):
            return FolderChannel(archive, name, folder)
        case Peer() as peer:
            return PeerChannel(Caller.of(config), peer)
        case Dicomweb() as server:
            return WebChannel(server)
        case other:
            raise NotImplementedError(f"No channel leads to a {type(other).__name__}.")


def open_channel(
    archive: Archive, config: Config, name: str, samples: Iterable[Dataset]
) -> AbstractContextManager[Send]:
    return channel_to(archive, config, name).open(samples)
