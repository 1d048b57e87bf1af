"""Take up changed rules and structures at once. A bad file leaves the old ones in force."""

from __future__ import annotations

from pathlib import Path

import structlog

from agent.config.loading import load_config
from agent.config.plugins import pipelines_in_use
from agent.config.schema import PARTIES, Config, ConfigError

log = structlog.get_logger()
LIVE_KEYS = ("rules", "structures", "derived", "templates", "simulators", "commissioning")
RESTART = "The rules are in force. The file's other changes need a restart."


class LiveConfig:
    """`problem` says how the file differs from the settings in force, if it does."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.problem = ""
        self.tried = self.seen = self.content()
        self.config = load_config(path)
        pipelines_in_use(self.config)

    def content(self) -> bytes:
        try:
            return self.path.read_bytes()
        except OSError:
            return b""

    def look(self) -> None:
        """Half a file can be valid TOML, so a change must stand for two looks."""
        earlier, self.seen = self.seen, self.content()
        if self.seen == self.tried or self.seen != earlier:
            return
        self.tried = self.seen
        try:
            typed = load_config(self.path)
            self.config = with_rules_of(typed, self.config)
        except ConfigError as error:
            self.problem = f"The old rules stay in force. {error}"
            log.error("rules not reloaded", reason=str(error))
            return
        self.problem = "" if typed == self.config else RESTART
        log.info("rules reloaded", needs_restart=bool(self.problem))


def with_rules_of(typed: Config, running: Config) -> Config:
    if not typed.senders:
        raise ConfigError("The file names no peer or watched folder.")
    pipelines_in_use(typed)
    for name, rule in typed.rules.items():
        if set(rule.destinations or ()) - running.destinations.keys():
            raise ConfigError(f"Rule {name} names a new destination, which needs a restart.")
    changes = {
        section: {
            name: each.model_copy(update={"rules": getattr(typed, section).get(name, each).rules})
            for name, each in getattr(running, section).items()
        }
        for section in PARTIES
    }
    live = {key: getattr(typed, key) for key in LIVE_KEYS}
    return running.model_copy(update=live | changes)
