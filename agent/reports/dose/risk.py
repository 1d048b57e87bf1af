"""QUANTEC's parotid limits, and published models of the risk of a dry mouth.

A model is a data file. Nothing in it is executed.
"""

from __future__ import annotations

import math
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from agent.reports.dose.course import CourseDose
from pipelines.contract import InputError

BUNDLED = Path(__file__).with_name("risk_models")
PAROTIDS = ("Parotid_L", "Parotid_R")
ONE_PAROTID_GY, BOTH_PAROTIDS_GY = 20, 25  # Deasy et al. 2010, doi:10.1016/j.ijrobp.2009.06.090
Doses = Mapping[str, CourseDose]
Text = Annotated[str, Field(min_length=1)]
Structures = Annotated[list[Text], Field(min_length=1)]


class Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Lyman(Strict):
    """The Lyman-Kutcher-Burman curve on the mean dose. Each structure has a risk of its own."""

    structures: Structures
    td50_gy: float = Field(gt=0)
    m: float = Field(gt=0)


class DoseTerm(Strict):
    """The coefficient times the structures' mean doses, each raised to the `power`, combined."""

    coefficient: float
    structures: Structures
    power: float = Field(default=1, gt=0, le=4)
    combine: Literal["sum", "mean", "lowest"] = "sum"

    def value(self, doses: Doses) -> float:
        terms = [math.pow(doses[name].mean_gy or 0, self.power) for name in self.structures]
        combined = {"sum": sum(terms), "mean": sum(terms) / len(terms), "lowest": min(terms)}
        return self.coefficient * combined[self.combine]


class Logistic(Strict):
    """`scores` has, for each score from before treatment, the term for each of its values."""

    intercept: float
    doses: list[DoseTerm] = Field(min_length=1)
    scores: dict[str, dict[int, float]] = Field(default={})


@dataclass(frozen=True)
class Risk:
    """Of one `structure`, or with none, of the patient. With no `percent`, the `note` says why."""

    model: RiskModel
    structure: str
    percent: float | None
    note: str = ""


class RiskModel(Strict):
    name: str = Field(pattern=r"^[a-z][a-z0-9_]{0,39}$")
    endpoint: Text
    citation: Text
    assumptions: Text
    lyman: Lyman | None = None
    logistic: Logistic | None = None

    @model_validator(mode="after")
    def has_one_curve(self) -> Self:
        if (self.lyman is None) == (self.logistic is None):
            raise ValueError("it needs either [lyman] or [logistic]")
        return self

    def risks(self, doses: Doses, scores: Mapping[str, float]) -> list[Risk]:
        if self.logistic:
            return [self.logistic_risk(self.logistic, doses, scores)]
        assert self.lyman
        return [self.lyman_risk(self.lyman, name, doses) for name in self.lyman.structures]

    def lyman_risk(self, curve: Lyman, structure: str, doses: Doses) -> Risk:
        if lacking := without_dose([structure], doses):
            return Risk(self, structure, None, f"{self.name} lacks {lacking}.")
        normal = NormalDist(curve.td50_gy, curve.m * curve.td50_gy)
        return Risk(self, structure, 100 * normal.cdf(doses[structure].mean_gy or 0))

    def logistic_risk(self, curve: Logistic, doses: Doses, scores: Mapping[str, float]) -> Risk:
        lacking = [without_dose([n for term in curve.doses for n in term.structures], doses)]
        total = curve.intercept
        for name, terms in curve.scores.items():
            score = scores.get(name)
            if score is not None and score.is_integer() and int(score) in terms:
                total += terms[int(score)]
            else:
                values = ", ".join(map(str, terms))
                lacking.append(f"the score {name} from before treatment (one of {values})")
        if any(lacking):
            return Risk(self, "", None, f"{self.name} lacks {' and '.join(filter(None, lacking))}.")
        total += sum(term.value(doses) for term in curve.doses)
        return Risk(self, "", 50 * (1 + math.tanh(total / 2)))  # 1 / (1 + e^-S)


def without_dose(structures: Iterable[str], doses: Doses) -> str:
    """A gland that is partly drawn, or partly outside the grid, has no true mean."""
    names = [n for n in dict.fromkeys(structures) if n not in doses or not doses[n].is_whole]
    return f"the dose to the whole of {', '.join(names)}" if names else ""


def quantec_of(doses: Doses) -> tuple[bool | None, str]:
    """Whether the limits are met; or else why that cannot be said."""
    if lacking := without_dose(PAROTIDS, doses):
        return None, f"QUANTEC's limits lack {lacking}."
    means = [doses[name].mean_gy or 0 for name in PAROTIDS]
    return min(means) < ONE_PAROTID_GY or max(means) < BOTH_PAROTIDS_GY, ""


def load_risk_models(of_site: Sequence[Path] = ()) -> list[RiskModel]:
    models: dict[str, RiskModel] = {}
    for path in (*sorted(BUNDLED.glob("*.toml")), *of_site):
        try:
            model = RiskModel.model_validate(tomllib.loads(path.read_text("utf-8-sig")))
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, e['loc']))} {e['msg']}".strip() for e in error.errors())
            raise InputError(f"The risk model {path} is wrong: {'; '.join(faults)}.") from None
        except (OSError, ValueError) as error:
            raise InputError(f"The risk model {path} cannot be read: {error}") from None
        if models.setdefault(model.name, model) is not model:
            raise InputError(f"Two risk models are named {model.name}. Rename that in {path}.")
    return list(models.values())
