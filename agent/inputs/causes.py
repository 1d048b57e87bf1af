"""Say in a physicist's words why a series misses a rule's conditions, and what mends that."""

from __future__ import annotations

from agent.config.rules import Condition, Lookup, Rule, Value, show
from agent.inputs.facts import UNKNOWN

NO_NEED = "Nothing needs to be done."
# By a fact and its value. What the series is comes before what is amiss with it.
KINDS_OF_IMAGE: dict[tuple[str, Value], str] = {
    ("projection", True): (
        "It is a localizer or a projection, such as a MIP, and is not contoured. Send the scan "
        "itself, if that has not come."
    ),
    ("derived_map", True): (
        "It is a subtraction or a computed map, and is not contoured. Send the images that it was "
        "made from, if they have not come."
    ),
    ("cone_beam", True): (
        f"It is a daily image from a treatment machine, and not a planning CT. {NO_NEED}"
    ),
    ("breathing_phase", True): (
        "It is one breathing phase of a 4D CT. Send the average or the free-breathing CT."
    ),
    ("hounsfield", False): (
        "Its values are not in HU, as in a dual-energy map of iodine or of electron density. Send "
        "the scan's conventional reconstruction."
    ),
    ("attenuation_corrected", False): (
        "It is not corrected for attenuation, so it has no SUV. Send the corrected PET."
    ),
}
WEIGHTINGS = {
    "T1": "T1-weighted",
    "T2": "T2-weighted",
    "FLAIR": "a FLAIR",
    "echo-planar": "echo-planar or diffusion-weighted",
    "other": "neither T1- nor T2-weighted",
}


def cause_and_mend(name: str, rule: Rule, lookup: Lookup) -> str:
    """For the one unmet condition that tells most. The rule must have one."""
    unmet = {key: each for key, each in rule.when.items() if any(each.unmet(lookup(key)))}
    for (fact, value), text in KINDS_OF_IMAGE.items():
        if fact in unmet and value in lookup(fact):
            return text
    for fact in unmet:
        for found in map(show, lookup(fact)):
            if found.startswith(UNKNOWN):
                return f"The fact {fact} is {found}. Correct its header, and send it again."
    for fact, explain in EXPLANATIONS.items():
        if fact in unmet and (explained := explain(unmet[fact], lookup)):
            return explained
    return f"{rule.objections(lookup)[0]} {how_to_change(f'[rules.{name}.when]')}"


def how_to_change(setting: str) -> str:
    return f"To have such a series taken, change {setting} in the settings, and send it again."


def wanted_of(condition: Condition) -> str:
    return " or ".join(map(show, condition.one_of or ()))


def found_in(lookup: Lookup, name: str) -> str:
    return " and ".join(map(show, lookup(name)))


def of_weighting(condition: Condition, lookup: Lookup) -> str | None:
    if not (wanted := wanted_of(condition)):
        return None
    if not lookup("weighting"):
        return (
            "Its header lacks the EchoTime or the RepetitionTime, so it cannot be shown to be a "
            f"{wanted}. Export it with both."
        )
    kind = " and ".join(WEIGHTINGS[show(each)] for each in lookup("weighting"))
    echo, repetition = (
        found_in(lookup, each).removesuffix(".0") for each in ("EchoTime", "RepetitionTime")
    )
    timing = f"TE {echo} ms, TR {repetition} ms"
    return (
        f"It is {kind} ({timing}), and the rule takes a {wanted}. Send the {wanted} of that "
        "visit, if it has not come."
    )


def of_tracer(condition: Condition, lookup: Lookup) -> str | None:
    if not (tracer := found_in(lookup, "tracer")):
        return None
    return f"Its tracer is {tracer}, which the rule is not meant for. {NO_NEED}"


def of_plane(condition: Condition, lookup: Lookup) -> str | None:
    if not (plane := found_in(lookup, "plane")):
        return (
            "Its images have no position or orientation in the patient, as with a screenshot or a "
            "dose report. Send the scan itself, if that has not come."
        )
    if not (wanted := wanted_of(condition)):
        return None
    return f"Its slices are {plane}. Send the scan's {wanted} series, if that has not come."


def of_slices(condition: Condition, lookup: Lookup) -> str | None:
    if not lookup("slices"):
        return of_plane(condition, lookup)
    count = int(min(lookup("slices")))
    if condition.at_least is None or count >= condition.at_least:
        return None
    slices = "1 slice" if count == 1 else f"{count} slices"
    return (
        f"It has only {slices}, and the rule needs {condition.at_least:g}. If the scan has more, "
        "send the whole series again."
    )


def of_time_points(condition: Condition, lookup: Lookup) -> str | None:
    count = time_points_in(lookup)
    if condition.at_least is None or count >= condition.at_least:
        return None
    points = "1 time point has" if count == 1 else f"{count} time points have"
    return (
        f"Only {points} come, and the rule needs {condition.at_least:g}. If it is part of a "
        "dynamic study, send all of that study's series."
    )


def time_points_in(lookup: Lookup) -> int:
    return int(max(lookup("time_points"), default=0))


def of_uptake(condition: Condition, lookup: Lookup) -> str | None:
    if False not in lookup("contrast_uptake"):
        return None
    return (
        "Its signal does not rise over time as it does with contrast agent. Send the original "
        "images of the run with the injection, and not their subtraction."
    )


EXPLANATIONS = {
    "weighting": of_weighting,
    "tracer": of_tracer,
    "plane": of_plane,
    "slices": of_slices,
    "time_points": of_time_points,
    "contrast_uptake": of_uptake,
}
