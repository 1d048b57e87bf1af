"""The codes of findings, verdicts and errors. Plug-ins import them from `pipelines.contract`."""

from __future__ import annotations

from enum import StrEnum, auto


class Code(StrEnum):
    """What kind of thing a finding, a verdict or an error says. Programs test it, not the text."""

    OTHER = auto()
    # Why a rule did not take a series.
    RULE_OFF = auto()
    PEER_BARRED = auto()
    OTHER_KIND_OF_SCAN = auto()
    CONDITION_UNMET = auto()
    INAPPLICABLE = auto()
    NOT_A_PLANNING_CT = auto()
    RIVAL_PREFERRED = auto()
    OWN_OUTPUT = auto()
    NOT_A_CLINICIANS = auto()
    INPUT_AWAITED = auto()
    UNUSABLE_INPUT = auto()
    # What the input gives reason to check.
    INPUT_NOTE = auto()
    UNUSUAL_INPUT = auto()
    INCOMPLETE_SCAN = auto()
    INPUT_CHANGED = auto()
    CHILD = auto()
    BASELINE_DOUBTED = auto()
    IDENTITY_CLASH = auto()
    # What a pipeline, or the quality gate, found.
    NOTHING_DRAWN = auto()
    STRUCTURE_MISSING = auto()
    STRUCTURE_CUT = auto()
    IMPLAUSIBLE = auto()
    WRONG_SIDE = auto()
    LEFT_EMPTY = auto()
    SIGNS_OF_SURGERY = auto()
    POOR_MATCH = auto()
    ANOTHER_PERSON = auto()
    MODEL_UNPROVEN = auto()
    PART_FAILED = auto()
    CARRIED = auto()
    PROPOSED_BASELINE = auto()
    # What the site has asked to see.
    REVIEW_RULE = auto()
    TRAINING_LABELS = auto()
    SIBLING_REJECTED = auto()
    EARLIER_REJECTED = auto()
    EARLIER_LEFT_OUT = auto()
    # Why a job stopped.
    SUPERSEDED = auto()
    BY_A_PERSON = auto()
    BAD_SETTINGS = auto()
    DAMAGED_ON_DISK = auto()
    DISK_FULL = auto()
    TIME_LIMIT = auto()
    CRASH = auto()
    PIPELINE_FAULT = auto()


class InputError(Exception):
    """Input that cannot be used. The message names the cause, and is shown to the user."""

    code, exit_code = Code.UNUSABLE_INPUT, 1
