"""Fill a pipeline's needs for models. They are chosen when a job runs."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from agent.archive.model_store import Shelf
from agent.config.plugins import model_needs
from pipelines.contract import Code, Finding, InputError, NeedsModels, Pipeline, Structure
from pipelines.models import Model
from pipelines.quality import hold


@dataclass
class Chosen:
    """`arguments` are for the pipeline. `lacking` says which models were wanted, and are not."""

    arguments: dict[str, Model | tuple[Model, ...] | None] = field(default_factory=dict)
    lacking: list[Finding] = field(default_factory=list)

    @property
    def joining(self) -> list[Model]:
        return [each for its in self.arguments.values() if isinstance(its, tuple) for each in its]

    @property
    def all(self) -> list[Model]:
        return [*(its for its in self.arguments.values() if isinstance(its, Model)), *self.joining]

    def versions_behind(self, structures: Iterable[Structure]) -> list[str]:
        """A model that joined and gave nothing to the set is not held against it."""
        sources = {each.source for each in structures if not each.carried}
        is_clear = bool(sources & {model.card.name for model in self.all})
        idle = [model for model in self.joining if is_clear and model.card.name not in sources]
        return [model.version for model in self.all if model not in idle]


def choose_models(pipeline: Pipeline, shelf: Shelf, only: Collection[str] | None = None) -> Chosen:
    """Of a kind of which several are active, `only` names those that are wanted."""
    chosen, wanted = Chosen(), set(only or ())
    for name, need in model_needs(pipeline).items():
        if isinstance(need, NeedsModels):
            names = [each for each in shelf.choices(need.kind) if only is None or each in only]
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
        said = f"The model '{name}' is wanted, but is gone or not active. See `contourd models`."
        chosen.lacking.append(hold(Code.PART_FAILED, said))
    return chosen


def advice_on(pipeline: Pipeline, models: Chosen) -> list[str]:
    """How to get the models that a pipeline can do without, and lacks."""
    needs = model_needs(pipeline).items()
    return [need.if_absent for name, need in needs if need.if_absent and not models.arguments[name]]
