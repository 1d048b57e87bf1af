"""Who published a model, by the table in `published.toml`."""

from __future__ import annotations

import tomllib
from collections.abc import Collection
from importlib.resources import files

from pydantic import BaseModel, ConfigDict


class Publisher(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    credit: str
    orientation: str
    separate_z: bool
    datasets: frozenset[str]
    labels: dict[str, str] = {}


TABLE = tomllib.loads((files("pipelines.imported") / "published.toml").read_text("utf-8"))
PUBLISHERS = [Publisher.model_validate(each) for each in TABLE.values()]


def publisher_of(names: Collection[str]) -> Publisher | None:
    """Only an exact name counts: a site may well name its own dataset in a publisher's style."""
    return next((each for each in PUBLISHERS if not each.datasets.isdisjoint(names)), None)
