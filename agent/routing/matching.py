"""Put a series that has just been read to each rule's conditions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from agent.archive.states import Purpose, Status
from agent.archive.tables import Series
from agent.archive.tables.json_types import NO_RULE_FOR_IT, StoredVerdict
from agent.archive.tables.record_types import RuleMatch
from agent.config.rules import Lookup, Rule, rule_taking_over
from agent.config.schema import Config
from agent.inputs.catalogue import LEAST_DYNAMIC
from agent.inputs.causes import cause_and_mend, how_to_change, time_points_in
from pipelines.contract import Code

# A rule for another kind of scan is farther off than one that misses any number of details.
OTHER_WEIGHTING, NOT_DYNAMIC = 100, 200


def matches_of(series: Series, lookup: Lookup, config: Config) -> list[RuleMatch]:
    mismatches = {
        n: mismatch_of(n, rule, series, lookup, config) for n, rule in config.rules.items()
    }
    matching = {name: rule for name, rule in config.rules.items() if not mismatches[name]}
    matches = []
    for name, rule in config.rules.items():
        mismatch = mismatches[name] or taken_over(name, matching)
        match = RuleMatch(
            rule=name,
            pipeline=rule.pipeline,
            store=rule.store,
            mismatch=mismatch,
            preferences=dict.fromkeys(rule.prefer) if mismatch else rule.preferences(lookup),
        )
        matches.append(match)
    return matches


def taken_over(name: str, matching: Mapping[str, Rule]) -> StoredVerdict | None:
    if not (other := rule_taking_over(name, matching)):
        return None
    reasons = [f"The rule {other} takes it instead."]
    return StoredVerdict(
        rule=name, status=Status.NO_MATCH, reasons=reasons, code=Code.CONDITION_UNMET, distance=1
    )


def mismatch_of(
    name: str, rule: Rule, series: Series, lookup: Lookup, config: Config
) -> StoredVerdict | None:
    """Its reasons are the cause with its mend, and then each condition that is not met."""
    objections = rule.objections(lookup)
    bar = bar_to(name, rule, series, config)
    if not (objections or bar):
        return None
    distance = distance_in_kind(rule, lookup)
    code = Code.OTHER_KIND_OF_SCAN if distance else Code.CONDITION_UNMET
    if distance == NO_RULE_FOR_IT:
        reasons = dict.fromkeys(objections, code)
    elif not objections:
        reasons = bar
    elif not rule.enabled:  # no change to the series would have it taken
        distance = NO_RULE_FOR_IT
        reasons = {"The rule is off.": Code.RULE_OFF} | dict.fromkeys(objections, code)
    else:
        cause = cause_and_mend(name, rule, lookup)
        further = (each for each in objections if each not in cause)
        reasons = dict.fromkeys((cause, *further), code) | bar
    return StoredVerdict(
        rule=name,
        status=Status.NO_MATCH,
        reasons=list(reasons),
        code=next(iter(reasons.values())),
        distance=distance + 2 * len(objections) + len(bar),
    )


def distance_in_kind(rule: Rule, lookup: Lookup) -> int:
    """A single T1 is nearer to a T2 than to a dynamic study."""

    def misses(name: str) -> bool:
        return name in rule.when and any(rule.when[name].unmet(lookup(name)))

    if misses("Modality"):
        return NO_RULE_FOR_IT
    distance = OTHER_WEIGHTING if misses("weighting") else 0
    if misses("time_points") and time_points_in(lookup) < LEAST_DYNAMIC:
        distance += NOT_DYNAMIC
    return distance


def bar_to(name: str, rule: Rule, series: Series, config: Config) -> dict[str, Code]:
    if not rule.enabled:
        return {f"The rule is off. {how_to_change(f'`enabled` of [rules.{name}]')}": Code.RULE_OFF}
    if series.purpose == Purpose.COHORT:  # a person asked for it, and nothing is sent
        return {}
    senders = [each for key, each in config.senders.items() if key in series.peers]
    if senders and all(peer.rules is not None and name not in peer.rules for peer in senders):
        cause = f"Its sender, {', '.join(series.peers)}, may not start this rule."
        return {f"{cause} {how_to_change('the `rules` of that sender')}": Code.PEER_BARRED}
    if series.purpose == Purpose.PRIOR and series.modality == "CT" and not rule.store:
        return {"It was only fetched as a prior. Send it to have it contoured.": Code.PEER_BARRED}
    return {}


def as_matched_before(matches: Sequence[RuleMatch], series: Series) -> list[RuleMatch]:
    """For an upgrade: the rules that an earlier release matched it with, whatever they are now."""
    kept = []
    for match in matches:
        earlier = [each for each in series.verdicts if each.rule == match.rule]
        if any(each.status != Status.NO_MATCH for each in earlier):
            kept.append(match.model_copy(update={"mismatch": None}))
        elif match.store == "dose" and not match.mismatch:  # it once took no treatment records
            kept.append(match)
        elif earlier and earlier[0].distance and earlier[0].code != Code.INAPPLICABLE:
            kept.append(match.model_copy(update={"mismatch": earlier[0]}))
        elif earlier or match.store:  # a set may serve by a rule that is newer than it
            kept.append(match)
    return kept
