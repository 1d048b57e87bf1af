"""What `contourd check` tries of a DICOMweb peer. It stores nothing, and names no patient."""

from __future__ import annotations

from agent.config.schema import Config
from agent.dicom.write.header import item
from agent.dicomweb.client import connect
from agent.dicomweb.qido import search
from agent.dicomweb.stow import probe, store_nothing
from agent.intake.stow.listener import token_faults
from pipelines.contract import InputError

NOBODY = "contourd-check"


def try_web_peer(config: Config, name: str) -> str:
    """Says what works, or raises InputError or UnreachableError."""
    peer = config.dicomweb[name]
    works = []
    if config.stow and peer.inbound_token_file:
        if fault := token_faults(config.web_senders).get(name):
            raise InputError(fault)
        works.append(f"It may send to {config.stow.url}")
    if peer.url:
        with connect(peer) as client:
            if peer.send:
                probe(client)
                store_nothing(client)
                works.append(f"{peer.url} answers STOW-RS")
            if peer.retrieve:
                asked = item(QueryRetrieveLevel="STUDY", PatientID=NOBODY, StudyInstanceUID="")
                search(client, asked, most=0)
                works.append(f"{peer.url} answers QIDO-RS")
    return "; ".join(works)
