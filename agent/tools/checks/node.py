"""What `contourd check` looks at: everything that the node needs in order to work."""

from __future__ import annotations

import ipaddress
import os
import shutil
import socket
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from sqlalchemy.exc import DBAPIError

from agent.archive.database import open_postgresql, open_sqlite
from agent.archive.models.store import ModelStore
from agent.archive.startup_checks import INDEX, require_openable, require_pair
from agent.config.parties import Folder, Peer
from agent.config.plugins import load_pipeline, may_join, pipelines_in_use
from agent.config.schema import Config
from agent.config.tls import https_context, tls_context
from agent.config.web import LOOPBACK
from agent.dicom.files import LOSSLESS, can_decode
from agent.dimse import commitment
from agent.dimse.scu import Caller, UnreachableError
from agent.inputs.models import advice_on, choose_models
from agent.tools.checks.dicomweb import try_web_peer
from agent.tools.checks.notify import notify_checks
from agent.tools.checks.simulators import simulator_checks
from agent.tools.checks.structures import structure_faults, undrawn_organs
from agent.tools.checks.syslog_ldap import hospital_checks
from pipelines.contract import InputError
from pipelines.imaging.device_choice import choose_device


@dataclass(frozen=True)
class Check:
    subject: str
    ok: bool
    detail: str


def check_up(config: Config) -> Iterator[Check]:
    yield from (Check(subject, True, detail) for subject, detail in addresses(config).items())
    yield check_disk(config)
    if config.database_url:
        yield check_database(config.database_url)
    yield check_archive(config)
    yield from check_certificates(config)
    for subject, ok, detail in hospital_checks(config):
        yield Check(subject, ok, detail)
    yield from (Check(*each) for each in notify_checks(config))
    if config.shadow:
        yield Check("shadow mode", True, "It is on: everything is computed, and nothing is sent.")
    for name, folder in config.folders.items():
        yield check_folder(f"folder {name}", folder)
    if not config.senders:
        yield Check("peers", False, "There are none, so nobody may connect. Add a [peers.NAME].")
    for name, peer in config.peers.items():
        yield check_peer(f"peer {name}", peer, config)
    yield from (check_web_peer(name, config) for name in config.dicomweb)
    for name, rule in config.rules.items():
        if rule.enabled and rule.pipeline:
            yield check_rule(name, rule.pipeline, config)
    yield from (Check(*each) for each in simulator_checks(config))
    yield from check_models(config)
    yield from (Check("structures", False, fault) for fault in structure_faults(config))
    yield from (Check("template", True, note) for note in undrawn_organs(config))
    yield check_device(config)
    lacking = [syntax.name for syntax in LOSSLESS if not can_decode(syntax)]
    works = "JPEG Lossless, JPEG-LS, JPEG 2000 and RLE"
    yield Check("decoders", not lacking, f"Missing: {', '.join(lacking)}" if lacking else works)


def addresses(config: Config) -> dict[str, str]:
    """What to type into a scanner, and into a browser."""
    listen = config.listen
    reach = "from this machine only" if LOOPBACK.fullmatch(listen.host) else "from the network"
    return {
        "node": f"Peers call {listen.ae_title} on port {listen.port}, {reach}",
        "web pages": f"The console is at {config.console.origin}",
    }


def check_device(config: Config) -> Check:
    from pipelines.imaging.device import describe_device  # torch is slow to import

    choose_device(config.jobs.device)
    try:
        return Check("device", True, describe_device())
    except InputError as error:
        return Check("device", False, str(error))


def check_disk(config: Config) -> Check:
    folder = next(path for path in (config.data_dir, *config.data_dir.parents) if path.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        return Check("disk", False, f"This user cannot write into {folder}.")
    free = shutil.disk_usage(folder).free / 1e9
    return Check(
        "disk", free >= config.limits.least_free_gb, f"{free:.1f} GB free for {config.data_dir}"
    )


def check_database(url: str) -> Check:
    engine = open_postgresql(url)
    try:
        with engine.connect() as connection:
            version = ".".join(map(str, connection.dialect.server_version_info or ()))
    except DBAPIError as error:
        return Check("database", False, str(error.orig).splitlines()[0])
    finally:
        engine.dispose()
    return Check("database", True, f"PostgreSQL {version} answers")


def check_archive(config: Config) -> Check:
    """Whether the node would start on it. The index is neither created nor migrated."""
    folder = config.data_dir
    url = config.database_url
    try:
        require_openable(folder, url)
        if not (url or (folder / INDEX).exists()):
            return Check("archive", True, "There is none yet. The node makes it when it starts")
        engine = open_postgresql(url) if url else open_sqlite(folder / INDEX, durable=True)
        try:
            with engine.connect() as connection:
                require_pair(connection, folder)
        finally:
            engine.dispose()
    except (InputError, OSError) as error:
        return Check("archive", False, str(error))
    except DBAPIError as error:
        return Check("archive", False, str(error.orig).splitlines()[0])
    return Check("archive", True, "The index fits the data folder")


def check_certificates(config: Config) -> Iterator[Check]:
    for subject, load in (
        ("tls", config.tls and partial(tls_context, config.tls, server=True)),
        ("console", config.console.certificate and partial(https_context, config.console)),
        ("stow", config.stow and partial(https_context, config.stow)),
    ):
        try:
            if load and load():
                yield Check(subject, True, "The certificate and its key match")
        except InputError as error:
            yield Check(subject, False, str(error))


def check_folder(subject: str, folder: Folder) -> Check:
    writes = folder.remove or not folder.watch
    if not folder.path.is_dir():
        return Check(subject, False, f"{folder.path} does not exist. Create or mount it.")
    if not os.access(folder.path, os.X_OK | (os.W_OK if writes else os.R_OK)):
        return Check(subject, False, f"This user cannot {'write' if writes else 'read'} there.")
    return Check(subject, True, f"{folder.path} {'is watched' if folder.watch else 'gets results'}")


def check_peer(subject: str, peer: Peer, config: Config) -> Check:
    try:
        must_call = not peer.send or peer.ask_commitment or peer.answer_commitment
        if is_loopback(config.listen.host) and not is_loopback(peer.host) and must_call:
            advice = (
                'The node accepts connections only from this machine. Set host = "0.0.0.0" under '
                "[listen]."
            )
            return Check(subject, False, advice)
        if peer.port is None:
            socket.getaddrinfo(peer.host, None)
            return Check(subject, True, f"{peer.ae_title} may send from {peer.host}")
        Caller.of(config).echo(peer)
        if peer.ask_commitment:
            commitment.probe(Caller.of(config), peer, as_scp=False)
        if peer.answer_commitment:
            commitment.probe(Caller.of(config), peer, as_scp=True)
    except UnreachableError as error:
        return Check(subject, False, str(error))
    except (OSError, UnicodeError) as error:
        return Check(subject, False, f"A host name cannot be looked up: {error}")
    also = ", and takes storage commitment" if peer.ask_commitment or peer.answer_commitment else ""
    return Check(subject, True, f"{peer.ae_title} at {peer.host}:{peer.port} answers C-ECHO{also}")


def check_web_peer(name: str, config: Config) -> Check:
    try:
        return Check(f"dicomweb {name}", True, try_web_peer(config, name))
    except (InputError, UnreachableError) as error:
        return Check(f"dicomweb {name}", False, str(error))


def is_loopback(host: str) -> bool:
    addresses = (str(found[4][0]) for found in socket.getaddrinfo(host, None))
    return all(ipaddress.ip_address(address).is_loopback for address in addresses)


def check_rule(name: str, pipeline: str, config: Config) -> Check:
    try:
        only = config.rules[name].models
        models = choose_models(load_pipeline(pipeline), ModelStore(config.data_dir), only)
    except (InputError, OSError) as error:
        return Check(f"rule {name}", False, str(error))
    if models.lacking:
        return Check(f"rule {name}", False, " ".join(each.text for each in models.lacking))
    parts = [
        f"pipeline {pipeline}",
        *(f"model {model.version}" for model in models.all),
        f"to {', '.join(config.destinations_of(name)) or 'no destination'}",
    ]
    if config.rules[name].release == "review":
        parts.append("after a person's review")
    with suppress(InputError):  # the other rule's own check reports that
        for other, rule in config.rules.items():
            if rule.enabled and may_join(name, other, config):
                parts.append(f"joins the set of {other}")
    return Check(f"rule {name}", True, ", ".join(parts))


def check_models(config: Config) -> Iterator[Check]:
    with suppress(InputError, OSError):  # a rule's own check reports that
        for advice in advice_on(pipelines_in_use(config).values(), ModelStore(config.data_dir)):
            yield Check("models", True, advice)
