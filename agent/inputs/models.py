"""Fill a pipeline's needs for models. They are chosen when a job runs."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from agent.archive.models.store import ModelStore
from agent.config.plugins import model_needs
from pipelines.contract import Code, Finding, InputError, NeedsModels, Pipeline
from pipelines.models import Model
from pipelines.quality import hold


@dataclass
class Chosen:
    """`arguments` are for the pipeline. `lacking` says which models were wanted, and are not."""

    arguments: dict[str, Model | tuple[Model, ...] | None] = field(default_factory=dict)
    lacking: list[Finding] = field(default_factory=list)

    @property
    def joining(self) -> list[Model]:
        groups = (each for each in self.arguments.values() if isinstance(each, tuple))
        return [model for group in groups for model in group]

    @property
    def all(self) -> list[Model]:
        single = [each for each in self.arguments.values() if isinstance(each, Model)]
        return [*single, *self.joining]


def choose_models(
    pipeline: Pipeline, shelf: ModelStore, only: Collection[str] | None = None
) -> Chosen:
    """Of a kind of which several are active, `only` names those that are wanted."""
    chosen, wanted = Chosen(), set(only or ())
    for name, need in model_needs(pipeline).items():
        if isinstance(need, NeedsModels):
            names = names_for(need, shelf, only)
            there = {model.card.name: model for model in shelf.all()}
            chosen.arguments[name] = tuple(there[each] for each in names if each in there)
            wanted.update(names)
        elif model := shelf.active(need.kind):
            shelf.refuse_demo(model)
            chosen.arguments[name] = model
        elif need.optional:
            chosen.arguments[name] = None
        else:
            raise InputError(
                f"No {need.kind} model is active. Choose one with `contourd models activate`."
            )
    for name in sorted(wanted - {model.card.name for model in chosen.all}):
        text = f"The model '{name}' is wanted, but is gone or not active. See `contourd models`."
        chosen.lacking.append(hold(Code.PART_FAILED, text))
    return chosen


def names_for(need: NeedsModels, shelf: ModelStore, only: Collection[str] | None) -> list[str]:
    return [each for each in shelf.choices(need.kind) if only is None or each in only]


def takes_several(pipeline: Pipeline, shelf: ModelStore, only: Collection[str] | None) -> bool:
    """Whether any model of a kind of which several can be active would run. These are slow."""
    needs = model_needs(pipeline).values()
    return any(isinstance(need, NeedsModels) and names_for(need, shelf, only) for need in needs)


def advice_on(pipelines: Iterable[Pipeline], shelf: ModelStore) -> list[str]:
    """How to get the models that some pipelines can do without, and lack. Each is said once."""
    needs = (need for pipeline in pipelines for need in model_needs(pipeline).values())
    return sorted({n.if_absent for n in needs if n.if_absent and not shelf.in_use(n.kind)})
