"""The TOML file as typed, frozen settings."""

from __future__ import annotations

import tomllib
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, ValidationError, field_validator, model_validator
from pydantic_core import ErrorDetails

from agent.names import standard_name
from agent.routing.rules import Rule
from agent.settings import Name, Section, nearest
from pipelines.contract import InputError

Modality = Literal["RTSTRUCT", "SEG", "SR"]
Port = Annotated[int, Field(ge=1, le=65535, strict=True)]
Channel = Annotated[int, Field(ge=0, le=255)]
ASCII = r"^[ -\[\]-~]+$"  # printable, without the backslash that separates DICOM values
AeTitle = Annotated[str, StringConstraints(strip_whitespace=True, max_length=16, pattern=ASCII)]
Label = Annotated[str, StringConstraints(strip_whitespace=True, max_length=63, pattern=ASCII)]
Host = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[A-Za-z0-9_.:-]+$")]
PATTERN_HINTS = {
    ASCII: "must be ASCII text, not empty and without a backslash",
    r"^[A-Za-z0-9_.:-]+$": "must be one host name or IP address",
    r"^[A-Z0-9_ ]{1,16}$": "must be a DICOM term in capitals, such as ORGAN",
}


class ConfigError(InputError):
    """The configuration file is missing or wrong."""

    exit_code = 2


class Listen(Section):
    ae_title: AeTitle = "CONTOURD"
    host: Host = "127.0.0.1"
    port: Port = 11112
    quiet_seconds: float = Field(default=15, gt=0, le=86_400)


class Console(Section):
    port: Port = 8080


class Jobs(Section):
    time_limit_seconds: float = Field(default=600, gt=0, le=86_400)


class Appearance(Section):
    """How a destination wants one structure."""

    name: Label | None = None
    type: Annotated[str, StringConstraints(pattern=r"^[A-Z0-9_ ]{1,16}$")] | None = None
    colour: tuple[Channel, Channel, Channel] | None = None


class Peer(Section):
    ae_title: AeTitle
    host: Host
    port: Port | None = None
    send: tuple[Modality, ...] = ()
    rules: tuple[str, ...] | None = None
    holes: Literal["nested", "keyhole"] = "nested"
    structures: Mapping[str, Appearance] = {}

    @model_validator(mode="after")
    def is_consistent(self) -> Self:
        if self.send and self.port is None:
            raise ValueError("a peer with `send` needs a `port`")
        if len(set(self.send)) < len(self.send):
            raise ValueError("`send` names an object twice")
        for name in self.structures:
            if (standard := standard_name(name)) not in (None, name):
                raise ValueError(f"no structure is called `{name}`. Did you mean `{standard}`?")
        labels = [(look.name or name).casefold() for name, look in self.structures.items()]
        if len(set(labels)) < len(labels):
            raise ValueError("two structures are given one name")
        return self


class Config(Section):
    data_dir: Path = Path("data")
    listen: Listen = Listen()
    console: Console = Console()
    jobs: Jobs = Jobs()
    peers: Mapping[Name, Peer] = {}
    rules: Mapping[Name, Rule] = Field(default={}, validate_default=True)

    @field_validator("rules", mode="before")
    @classmethod
    def over_the_defaults(cls, typed: Any) -> Any:
        """A rule with a default rule's name changes only the keys and conditions that it gives."""
        if not isinstance(typed, dict):
            return typed
        text = (files("agent.routing") / "defaults.toml").read_text("utf-8")
        rules = tomllib.loads(text)["rules"]
        for name, changes in typed.items():
            if name in rules and isinstance(changes, dict):
                if isinstance(changes.get("when"), dict):
                    changes = changes | {"when": rules[name]["when"] | changes["when"]}
                changes = rules[name] | changes
            elif isinstance(changes, dict) and not {"pipeline", "store"} & changes.keys():
                raise ValueError(f"a new rule `{name}` needs a `pipeline`. {nearest(name, rules)}")
            rules[name] = changes
        return rules

    @model_validator(mode="after")
    def names_exist(self) -> Self:
        for name, rule in self.rules.items():
            if unknown := set(rule.destinations or ()) - set(self.destinations):
                raise ValueError(
                    f"rules.{name}.destinations: {min(unknown)} is not a peer with `send`"
                )
        for name, peer in self.peers.items():
            if unknown := set(peer.rules or ()) - set(self.rules):
                raise ValueError(
                    f"peers.{name}.rules: there is no rule {min(unknown)}; the rules are "
                    f"{', '.join(self.rules)}"
                )
        callers = {(peer.ae_title, peer.host): peer.rules for peer in self.peers.values()}
        for name, peer in self.peers.items():
            if callers[peer.ae_title, peer.host] != peer.rules:
                raise ValueError(f"peers.{name} shares its AE title and host, but not its `rules`")
        return self

    @property
    def destinations(self) -> dict[str, Peer]:
        return {name: peer for name, peer in self.peers.items() if peer.send}

    def destinations_of(self, rule: str) -> dict[str, Peer]:
        named = self.rules[rule].destinations if rule in self.rules else None
        return {n: peer for n, peer in self.destinations.items() if named is None or n in named}


def load_config(path: Path) -> Config:
    try:
        config = Config.model_validate(tomllib.loads(path.read_text("utf-8-sig")))
    except FileNotFoundError:
        raise ConfigError(
            f"There is no {path}. Write one with `contourd init`, or name one with --config."
        ) from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from None
    except ValidationError as error:
        faults = "".join(f"\n  {describe(fault)}" for fault in error.errors())
        raise ConfigError(f"{path} needs mending:{faults}") from None
    data_dir = path.absolute().parent / config.data_dir.expanduser()
    return config.model_copy(update={"data_dir": data_dir})


def describe(fault: ErrorDetails) -> str:
    message = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "string_pattern_mismatch":
        message = PATTERN_HINTS.get(fault["ctx"]["pattern"], "must be letters, digits, - and _")
    if isinstance(fault["input"], str | int | float) and fault["type"] != "value_error":
        message += f" (it is {fault['input']!r})"
    place = ".".join(str(part) for part in fault["loc"])
    return f"{place}: {message}" if place else message
