"""The node as it would be with one model, set to work on a past case in a scratch index."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from agent.archive.models.store import DEMO_MARKER_FILE, ModelStore, joins
from agent.archive.startup_checks import INDEX
from agent.archive.store import Archive
from agent.config.plugins import is_planning, load_pipeline
from agent.config.rules import Rule
from agent.config.schema import Config, default_rules
from agent.config.structure_set import Structures
from agent.inputs.models import choose_models
from agent.tools.batch import Batch
from pipelines.contract import InputError
from pipelines.models import Model, models_in

# With no baseline or planning set, no clinician's contour is propagated in place of a model's.
STORES = ("review", "dose", "search box")
ARRIVAL_CONDITIONS = ("peer", "study_age_days")


@dataclass(frozen=True)
class Trial:
    """With a `model`, that one's structures alone are scored. `config` has a folder of its own."""

    config: Config
    model: Model | None

    @classmethod
    def within(cls, folder: Path, site: Config, model: Model | None) -> Trial:
        model_store = copy_of_model_store(site.data_dir, folder)
        structures = site.structures
        rules = rules_for_the_past(site)
        if model:
            name = model.card.name
            drawn = model.card.structures
            model_store.activate(model)
            if joins(model.card.kind):
                model_store.choose(model.card.kind, [name])
                rules = {key: r.model_copy(update={"models": None}) for key, r in rules.items()}
            drawn_names = {each.casefold() for each in drawn}
            source = {k: v for k, v in structures.source.items() if k.casefold() not in drawn_names}
            omit = tuple(each for each in structures.omit if each.casefold() not in drawn_names)
            structures = Structures(omit=omit, source=source | dict.fromkeys(drawn, name))
        Archive(folder, scratch=True).close()  # each case gets a copy, which saves migrating
        changes = {"data_dir": folder, "database_url": None, "structures": structures}
        trial = cls(site.model_copy(update=changes | {"rules": rules}), model)
        if model and not trial.models_of(rules):
            raise InputError(f"No rule that is on would use {model.card.name}.")
        return trial

    def models_of(self, rules: Iterable[str]) -> list[Model]:
        """The models on trial, among those that some rules use."""
        found: list[Model] = []
        for rule in (self.config.rules[name] for name in rules):
            if rule.pipeline:
                model_store = ModelStore(self.config.data_dir)
                found += choose_models(load_pipeline(rule.pipeline), model_store, rule.models).all
        return [each for each in found if not self.model or each.card == self.model.card]

    def drawable(self, rules: Iterable[str]) -> dict[str, str]:
        """The structures that the models can draw, each with the version that is preferred."""
        found: dict[str, str] = {}
        rules = list(rules)
        planning = [each for name in rules if is_planning(each := self.config.rules[name])]
        for title in dict.fromkeys(rule.template for rule in planning) or [None]:
            preferences = self.config.template_named(title).structures
            omitted = {name.casefold() for name in preferences.omit}
            for model in self.models_of(rules):
                for name in (e for e in model.card.structures if e.casefold() not in omitted):
                    if name not in found or preferences.source.get(name) == model.card.name:
                        found[name] = model.version
        return found

    @property
    def without_pipelines(self) -> Trial:
        """It contours nothing, but still makes a patient's record."""
        stores = {name: rule for name, rule in self.config.rules.items() if rule.store}
        return Trial(self.config.model_copy(update={"rules": stores}), None)

    @contextmanager
    def run(self, files: Iterable[Path]) -> Iterator[Batch]:
        with TemporaryDirectory(dir=self.config.data_dir) as scratch:
            shutil.copy(self.config.data_dir / INDEX, scratch)
            with Archive(Path(scratch), scratch=True) as archive:
                batch = Batch(archive, self.config)
                batch.index(files)
                batch.settle()
                yield batch


def copy_of_model_store(data_dir: Path, folder: Path) -> ModelStore:
    """A copy of the node's models. Activating one in it changes nothing on the node."""
    models = folder / "models"
    models.mkdir(parents=True)
    for model in models_in(data_dir / "models"):
        (models / model.folder.name).symlink_to(model.folder.absolute())
    for path in data_dir.glob("models/*.active"):
        shutil.copy(path, models)
    if ModelStore(data_dir).is_demo:
        (folder / DEMO_MARKER_FILE).touch()
    return ModelStore(folder)


def rules_for_the_past(site: Config) -> dict[str, Rule]:
    """Who sent a scan, and how old it is, say nothing of how the node would contour it."""
    rules = {}
    for name, rule in site.rules.items():
        if rule.enabled and rule.pipeline and not load_pipeline(rule.pipeline).makes_labels:
            when = {key: each for key, each in rule.when.items() if key not in ARRIVAL_CONDITIONS}
            rules[name] = rule.model_copy(update={"when": when})
    defaults = default_rules().items()
    return rules | {name: Rule(**typed) for name, typed in defaults if typed.get("store") in STORES}
