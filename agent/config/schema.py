"""The TOML file as typed, frozen settings."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

from pydantic import (
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from agent.common.structure_names import (
    PAIRS,
    every_name,
    is_one_piece,
    squash,
    standard_name,
)
from agent.config.commissioning import Commissioning
from agent.config.hospital import Directory, Syslog
from agent.config.node import Console, Jobs, Limits, Listen, Retention, Tls
from agent.config.notify import Notify
from agent.config.parties import Dicomweb, Folder, Party, Peer
from agent.config.rules import Rule, changed, with_variants_filled
from agent.config.section import Label, Listed, Name, Place, nearest
from agent.config.structure_set import NamedTemplate, Template
from agent.config.web import Stow
from pipelines.contract import Code, InputError

PARTIES = ("peers", "folders", "dicomweb")
RULE_KINDS = ("pipeline", "store", "instead_of")
URLS = {"database_url": "postgresql://", "webhook": "https?://"}


class ConfigError(InputError):
    """The configuration file is missing or wrong."""

    code, exit_code = Code.BAD_SETTINGS, 2


class Config(Template):
    data_dir: Place = Field(default=Path("data"), validate_default=True)
    """The folder for images, results, models and the index. Without `database_url` it must be on a
    local disk."""
    database_url: str | None = None
    """A PostgreSQL database, as in `"postgresql://contourd@host/contourd"`. Workers on other
    machines need it."""
    shadow: bool = False
    """Compute everything, and send nothing."""
    simulators: Listed[str] = ()
    """The CT scanners that you plan on, by StationName, model or serial number. `*` and `?` are
    wildcards. Once it is set, other scanners' CTs are not contoured."""
    risk_models: Listed[Place] = ()
    """Files with the site's own risk models."""
    webhook: str | None = None
    """An address that is told, in JSON, of held and failed work."""
    listen: Listen = Listen()
    stow: Stow | None = None
    tls: Tls | None = None
    console: Console = Console()
    directory: Directory | None = None
    syslog: Syslog | None = None
    notify: Notify | None = None
    """Who is told of work that waits, by e-mail or chat."""
    jobs: Jobs = Jobs()
    limits: Limits = Limits()
    retention: Retention = Retention()
    commissioning: Commissioning = Commissioning()
    peers: Mapping[Name, Peer] = {}
    folders: Mapping[Name, Folder] = {}
    dicomweb: Mapping[Name, Dicomweb] = {}
    aliases: Mapping[Label, tuple[str, ...]] = {}
    """The site's own names for structures, as in `Parotid_L = ["OSD li"]`."""
    templates: Mapping[Name, NamedTemplate] = {}
    rules: Mapping[Name, Rule] = Field(default={}, validate_default=True)

    @field_validator(*URLS)
    @classmethod
    def is_a_url(cls, url: str, info: ValidationInfo) -> str:
        """The message does not quote it, since it may hold a secret."""
        scheme = URLS[info.field_name or ""]
        if not re.fullmatch(rf"{scheme}[!-~]+", url):
            raise ValueError(f"must begin with {scheme.replace('?', '')}, and hold no space")
        return url

    @field_validator("aliases", mode="before")
    @classmethod
    def as_lists(cls, typed: Any) -> Any:
        if not isinstance(typed, dict):
            raise ValueError('must be a table, with lines such as Parotid_L = ["OSD li"]')
        return {
            name: names if isinstance(names, list | tuple) else [names]
            for name, names in typed.items()
        }

    @model_validator(mode="after")
    def aliases_are_clear(self) -> Self:
        owners = {squash(name): name for name in self.aliases} | self.names_sent
        for name, spellings in self.aliases.items():
            if hint := misspelt(name):
                raise ValueError(f"aliases: no structure is called `{name}`. {hint}")
            for typed in spellings:
                other = standard_name(typed) or owners.setdefault(squash(typed), name)
                if not squash(typed):
                    raise ValueError(f"aliases.{name}: a spelling is empty")
                if other != name:
                    raise ValueError(f"aliases.{name}: `{typed}` already stands for {other}")
                if is_one_piece(name) and re.search("prv|ptv", typed, re.IGNORECASE):
                    raise ValueError(
                        f"aliases.{name}: `{typed}` is a planning volume, not an organ"
                    )
        return self

    @field_validator("rules", mode="before")
    @classmethod
    def over_the_defaults(cls, typed: Any) -> Any:
        """A rule with a default rule's name changes only the keys and conditions that it gives."""
        if not isinstance(typed, dict):
            return typed
        rules = default_rules()
        for name, changes in typed.items():
            if name in rules and isinstance(changes, dict):
                changes = changed(rules[name], changes)
            elif isinstance(changes, dict) and changes.keys().isdisjoint(RULE_KINDS):
                hint = nearest(name, rules)
                raise ValueError(f"a new rule `{name}` needs a `pipeline` or `instead_of`. {hint}")
            rules[name] = changes
        return with_variants_filled(rules)

    @model_validator(mode="after")
    def names_exist(self) -> Self:
        if twice := self.peers.keys() & self.folders.keys():
            raise ValueError(f"a peer and a folder are both called {min(twice)}")
        if twice := self.dicomweb.keys() & {*self.peers, *self.folders}:
            raise ValueError(f"dicomweb.{min(twice)} has the name of a peer or folder")
        for name, rule in self.rules.items():
            if unknown := set(rule.destinations or ()) - set(self.destinations):
                raise ValueError(
                    f"rules.{name}.destinations: {min(unknown)} is not a peer with `send`, nor "
                    "such a folder"
                )
            if rule.template is not None and rule.template not in self.templates:
                hint = nearest(rule.template, self.templates)
                raise ValueError(f"rules.{name}: there is no [templates.{rule.template}]. {hint}")
        for name, party in self.senders.items():
            if unknown := set(party.rules or ()) - set(self.rules):
                raise ValueError(
                    f"{self.table_of(name)}.rules: there is no "
                    f"rule {min(unknown)}; the rules are {', '.join(self.rules)}"
                )
        callers = {(peer.ae_title, peer.host): peer for peer in self.peers.values()}
        for name, peer in self.peers.items():
            twin = callers[peer.ae_title, peer.host]
            if (twin.rules, twin.tls) != (peer.rules, peer.tls):
                raise ValueError(
                    f"peers.{name} shares its AE title and host, but not its `rules` or `tls`"
                )
        return self

    @model_validator(mode="after")
    def structures_are_spelt_right(self) -> Self:
        """A plug-in may use any spelling. `check` knows more, since it reads the models' cards."""
        in_use = {rule.pipeline for rule in self.rules.values() if rule.enabled and rule.pipeline}
        for title in (None, *self.templates):
            template = self.template_named(title)
            derived = {name.casefold() for name in template.derived}
            for place, name in template.mentions(title):
                meant = standard_name(name) or name
                is_misspelt = name.casefold() not in (meant.casefold(), *derived)
                if is_misspelt and in_use <= own_pipelines():
                    raise ValueError(
                        f"{place}: no structure is called `{name}`. Did you mean `{meant}`?"
                    )
        return self

    @model_validator(mode="after")
    def parts_fit(self) -> Self:
        if not self.tls and (self.listen.tls_port or any(p.tls for p in self.peers.values())):
            raise ValueError("TLS needs a [tls] table, with `certificate`, `key` and `authority`")
        ports = [self.listen.port, self.listen.tls_port, self.console.port]
        if len(set(ports)) < len(ports):
            raise ValueError("listen.port, listen.tls_port and console.port must differ")
        if bool(self.stow) != bool(self.web_senders):
            raise ValueError("[stow] and a [dicomweb.NAME] with `inbound_token_file` go together")
        if self.stow and self.stow.port in ports:
            raise ValueError("stow.port must differ from the ports of [listen] and [console]")
        if not (self.jobs.on_node or self.database_url):
            raise ValueError("jobs.on_node = false needs workers, and they need a `database_url`")
        places = {"data_dir": self.data_dir} | {n: each.path for n, each in self.folders.items()}
        for name, folder in self.hot_folders.items():
            for other, path in places.items():
                one, another = folder.path.resolve(), path.resolve()
                if other != name and (one.is_relative_to(another) or another.is_relative_to(one)):
                    raise ValueError(f"the watched folder {name} overlaps {other}. Keep them apart")
        return self

    @property
    def hot_folders(self) -> dict[str, Folder]:
        return {name: folder for name, folder in self.folders.items() if folder.watch}

    @property
    def web_senders(self) -> dict[str, Dicomweb]:
        return {name: peer for name, peer in self.dicomweb.items() if peer.inbound_token_file}

    @property
    def senders(self) -> dict[str, Party]:
        web = {n: p for n, p in self.dicomweb.items() if p.inbound_token_file or p.retrieve}
        return {**self.peers, **self.hot_folders, **web}

    @property
    def sources(self) -> list[str]:
        """The peers that priors are fetched from."""
        peers: dict[str, Peer | Dicomweb] = {**self.peers, **self.dicomweb}
        return [name for name, peer in peers.items() if peer.retrieve]

    @property
    def destinations(self) -> dict[str, Party]:
        parties: dict[str, Party] = {**self.peers, **self.folders, **self.dicomweb}
        return {name: party for name, party in parties.items() if party.send}

    @property
    def spellings(self) -> dict[str, str]:
        """From the site's own names for structures, squashed, to the node's."""
        typed = {squash(each): name for name, names in self.aliases.items() for each in names}
        return self.names_sent | typed

    @property
    def names_sent(self) -> dict[str, str]:
        """From the names that destinations give structures, squashed, to the node's own."""
        appearances = (
            each for party in self.destinations.values() for each in party.structures.items()
        )
        return {
            squash(appearance.name): name for name, appearance in appearances if appearance.name
        }

    def template_named(self, name: str | None) -> Template:
        """Without a name, the site's [structures] and [derived]."""
        if name is None:
            return Template(structures=self.structures, derived=self.derived)
        return self.templates[name].template

    def table_of(self, party: str) -> str:
        return next(f"{kind}.{party}" for kind in PARTIES if party in getattr(self, kind))

    def destinations_of(self, rule: str) -> dict[str, Party]:
        if rule not in self.rules:
            raise InputError(
                f"The settings no longer have the rule {rule}, so its destinations are unknown."
            )
        named = self.rules[rule].destinations
        return {n: party for n, party in self.destinations.items() if named is None or n in named}


def default_rules() -> dict[str, Any]:
    text = (files("agent.config") / "defaults.toml").read_text("utf-8")
    return dict(tomllib.loads(text)["rules"])


def own_pipelines() -> set[str]:
    return {rule["pipeline"] for rule in default_rules().values() if "pipeline" in rule}


def misspelt(name: str) -> str:
    """What was meant, if a name is nearly one of the table's. Any other is the site's own."""
    if stem := next((stem for stem in PAIRS if standard_name(f"{name} L") == f"{stem}_L"), None):
        return f"Give its side: `{stem}_L` or `{stem}_R`."
    close = [] if re.search(r"\d", name) else get_close_matches(name, every_name(), 1, 0.9)
    meant = standard_name(name) or next(iter(close), name)
    return f"Did you mean `{meant}`?" if meant != name else ""
