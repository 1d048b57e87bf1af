"""The published models that contourd knows, by the table in `published.toml`."""

from __future__ import annotations

import tomllib
from collections.abc import Collection, Mapping
from importlib.resources import files
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict

TABLE = tomllib.loads((files("pipelines.imported") / "published.toml").read_text("utf-8"))


def with_both_sides(labels: Mapping[str, str]) -> dict[str, str]:
    return {
        label.replace("*", word): name.replace("*", letter)
        for label, name in labels.items()
        for word, letter in (("left", "L"), ("right", "R"))
    }


LabelNames = Annotated[dict[str, str], AfterValidator(with_both_sides)]


class Entry(BaseModel):
    """The table explains each field."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    warnings: tuple[str, ...] = ()
    labels: LabelNames = {}


class Publisher(Entry):
    credit: str
    page: str
    orientation: str | None = None
    separate_z: bool | None = None
    other_datasets: frozenset[str] = frozenset()


class PublishedModel(Entry):
    name: str
    publisher: Publisher
    summary: str
    file: str
    address: str | None = None
    requirement: str | None = None
    sha256: str | None = None
    megabytes: int
    licence: str
    pick: str = ""
    tried: bool = False
    notes: tuple[str, ...] = ()

    @property
    def url(self) -> str | None:
        return self.address and f"{self.address}/{self.file}"

    @property
    def structures(self) -> list[str]:
        return list(dict.fromkeys(self.labels.values()))

    @property
    def cautions(self) -> list[str]:
        """All that a site should read before it uses the model."""
        warnings = *self.publisher.warnings, *self.warnings
        cautions = [*(f"Its makers warn: {each}" for each in warnings), *self.notes]
        if not self.tried:
            cautions.append("contourd's developers have not run it on a real CT.")
        return cautions


def model_in(name: str, entry: Mapping[str, Any]) -> PublishedModel:
    keys = {**TABLE["models"].get(entry.get("like"), {}), **entry, "name": name}
    keys.pop("like", None)
    return PublishedModel.model_validate(keys | {"publisher": PUBLISHERS[keys["publisher"]]})


PUBLISHERS = {name: Publisher.model_validate(each) for name, each in TABLE["publishers"].items()}
MODELS = {name: model_in(name, entry) for name, entry in TABLE["models"].items()}
LABEL_NAMES = with_both_sides(TABLE["labels"])


def publisher_of(datasets: Collection[str]) -> Publisher | None:
    """With the labels of that dataset too.

    Only an exact name counts: a site may well name its own dataset in a publisher's style.
    """
    for model in MODELS.values():
        if model.file.removesuffix(".zip") in datasets:
            labels = model.publisher.labels | model.labels
            return model.publisher.model_copy(update={"labels": labels})
    for publisher in PUBLISHERS.values():
        if not publisher.other_datasets.isdisjoint(datasets):
            return publisher
    return None
