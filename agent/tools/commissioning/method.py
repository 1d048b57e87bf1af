"""A commissioning report's method: the models, the cases that they learnt from, the settings."""

from __future__ import annotations

import platform
from collections.abc import Collection, Sequence
from importlib.metadata import version

from agent import NAME, VERSION
from agent.archive.models.approval import on_probation
from agent.archive.models.store import ModelStore
from agent.archive.store import Archive
from agent.archive.tables.commissioning_types import Criteria, Method, ModelFacts
from agent.common.structure_names import standard_name
from agent.config.commissioning import Commissioning
from agent.config.plugins import load_pipeline
from agent.config.schema import Config
from agent.reports.agreement.commissioning import NEAR_MAX
from agent.reports.agreement.scoring import TOLERANCE_MM
from agent.tools.commissioning.cohort import PastCase
from agent.tools.commissioning.trials import Trial
from pipelines.models import BUNDLED
from pipelines.quality.organs import is_serial

LIBRARIES = ("torch", "SimpleITK", "numpy", "scipy", "pydicom")


class TrainingOverlap:
    """Which cases the models on trial learnt from. Each name is hashed once, as that is slow."""

    def __init__(self, trials: Sequence[Trial]) -> None:
        models = (model for trial in trials for model in trial.models_of(trial.config.rules))
        self.cards = {model.version: model.card for model in models if model.card.learnt_from}
        self.seen: dict[str, set[str]] = {each: set() for each in self.cards}
        self.cases = dict.fromkeys(self.cards, 0)
        self.tried: set[str] = set()

    def include(self, case: PastCase) -> bool:
        for model, card in self.cards.items():
            self.seen[model] |= card.seen_among(case.names - self.tried)
            self.cases[model] += bool(case.names & self.seen[model])
        self.tried |= case.names
        return any(case.names & names for names in self.seen.values())


def has_near_max(settings: Commissioning, structure: str) -> bool:
    """A serial organ has, and so has any other that the site gives such a limit by its name."""
    is_named = NEAR_MAX.key in settings.for_structure(structure)
    return is_named or is_serial(standard_name(structure) or structure)


def criteria_of(settings: Commissioning, structures: list[str]) -> Criteria:
    """They stay with the report, whatever becomes of the settings."""
    limits = {name: settings.for_all | settings.for_structure(name) for name in structures}
    for name in structures:
        if not has_near_max(settings, name):
            limits[name].pop(NEAR_MAX.key, None)
    return Criteria(
        limits={name: given for name, given in limits.items() if given},
        pass_percent=settings.pass_percent,
        least_cases=settings.least_cases,
        unused=tuple(settings.unused_by(structures)),
    )


def status_of(is_active: bool, is_on_probation: bool) -> str:
    status = "active" if is_active else "not in use"
    return f"{status}, on probation" if is_on_probation else status


def method_of(
    site: Config,
    archive: Archive | None,
    trials: Sequence[Trial],
    used: Collection[str],
    overlap: TrainingOverlap,
    from_archive: bool,
) -> Method:
    """A rule's conditions are left out, since one may name a patient."""
    models = {model.version: model for trial in trials for model in trial.models_of(sorted(used))}
    model_store = ModelStore(site.data_dir)
    untried: list[str] = []
    active = [each.version for each in model_store.all() if model_store.is_active(each)]
    if archive:
        with archive.reading() as db:
            untried = on_probation(db, models)
    facts = [
        ModelFacts(
            version=name,
            kind=model.card.kind,
            data=model.card.data,
            standing=status_of(name in active, name in untried),
            is_bundled=model.folder.parent == BUNDLED,
            learnt=overlap.cases.get(name),
        )
        for name, model in models.items()
    ]
    pipelines = {name: site.rules[name].pipeline or "" for name in sorted(used)}
    ran = (Trial(trial.config, None).models_of(used) for trial in trials)
    settings: dict[str, list[str]] = {
        "Rules": [f"{name} (pipeline {each})" for name, each in pipelines.items()],
        "Models that also ran": sorted(
            {each.version for group in ran for each in group} - {*models}
        ),
        "Omitted structures": list(site.structures.omit),
        "Preferred models": [f"{name}: {each}" for name, each in site.structures.source.items()],
        "Aliases": [f"{name}: {', '.join(names)}" for name, names in site.aliases.items()],
        "Tolerance": [f"{TOLERANCE_MM:g} mm"],
        "Device": [site.jobs.device],
    }
    return Method(
        from_archive=from_archive,
        models=facts,
        versions={NAME: VERSION}
        | {f"pipeline {each}": load_pipeline(each).version for each in pipelines.values()}
        | {"Python": platform.python_version()}
        | {each: version(each) for each in LIBRARIES},
        settings={name: "; ".join(values) or "none" for name, values in settings.items()},
    )
