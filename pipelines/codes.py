"""The codes of findings, verdicts and errors. Plug-ins import them from `pipelines.contract`."""

from __future__ import annotations

from enum import StrEnum, auto


class Code(StrEnum):
    """What kind of thing a finding, a verdict or an error says. Programs test it, not the text.

    Beneath each code stand its cause and its mend. The manual's list is made from them.
    """

    # Why a rule did not take a series.
    RULE_OFF = auto()
    """The rule that would take the series has `enabled = false`.

    Switch the rule on, and run `contourd series UID --again`."""
    PEER_BARRED = auto()
    """The sender's `rules` do not list this rule, or the CT was only fetched as a prior.

    Add the rule to that list, or send the CT to the node."""
    OTHER_KIND_OF_SCAN = auto()
    """The rule is for another kind of series.

    Nothing is needed, unless the wrong series was sent."""
    CONDITION_UNMET = auto()
    """The series is of the rule's kind, but fails a condition. The verdict names the condition and
    the value.

    Send the right series. Or change the rule, and run `contourd series UID --again`."""
    INAPPLICABLE = auto()
    """The rule has no use for this object, such as a structure set with no gland or an EQD2 copy of
    a dose.

    Send what the verdict asks for, if you expected a result."""
    NOT_A_PLANNING_CT = auto()
    """The CT is a daily image, is part of a PET/CT, or comes from a scanner that is not in
    `simulators`.

    If you plan on that scanner, add it to `simulators`, and run `contourd series UID --again`."""
    RIVAL_PREFERRED = auto()
    """Another series of the same scan, another structure set or another dose is used in its place.

    If the choice is wrong, change the rule's `prefer`, or approve the set that should count."""
    OWN_OUTPUT = auto()
    """The node's own result came back, neither edited nor approved.

    Approve or edit it in the planning system, and send it again."""
    NOT_A_CLINICIANS = auto()
    """The structure set is rejected, or its contours are other software's and are not approved.

    Have a clinician approve it, and send it again."""
    INPUT_AWAITED = auto()
    """Something is still missing, such as a baseline, the images under a set, a plan or a beam's
    dose.

    Send what the verdict names. The node then goes on by itself."""
    UNUSABLE_INPUT = auto()
    """The series has a gap, a damaged file or unsound geometry, or is past a limit. On a re-plan,
    the earlier CT or one of its contours cannot be used.

    Export the series again, and send it whole."""
    # Findings about the input.
    INPUT_NOTE = auto()
    """The node left something out of the input, or read it in a special way. This holds nothing.

    Read the note."""
    UNUSUAL_INPUT = auto()
    """The scan is not what the model expects. Examples are a dual-energy material map, and fat
    suppression that differs between two visits.

    Check the contours with care, or send the usual series."""
    INCOMPLETE_SCAN = auto()
    """The transfer broke off, slices or time points seem to be missing, or the CT ends high in the
    neck.

    Send the whole series again. If the scan is short on purpose, release the result."""
    INPUT_CHANGED = auto()
    """An image came again under the same UID, with other content.

    Check that the planning system has the same images, and then release the result."""
    CHILD = auto()
    """The patient is under 18, and the models learnt from adults.

    Check every contour, and then release or reject the result."""
    BASELINE_DOUBTED = auto()
    """The baseline lacks a gland or some slices, has an ROI whose name is not understood, or comes
    from a doubtful structure set.

    Correct the baseline and send it again, or accept it with `contourd baselines choose`."""
    IDENTITY_CLASH = auto()
    """One PatientID came with two names or birth dates, or one study came under two PatientIDs.

    Find out whose scan it is. Then release the result, or correct the scan and send it again."""
    # Findings about the contours.
    NOTHING_DRAWN = auto()
    """The pipeline found nothing to contour, so the job is skipped.

    Check that the scan shows the right body part, and that its orientation is right."""
    STRUCTURE_MISSING = auto()
    """A structure was not found, or a derived one lacks a source. This holds the set if it is a
    main structure.

    Draw it in the planning system."""
    STRUCTURE_CUT = auto()
    """Part of a structure is missing, so its name has the mark `~`. A parotid that is cut off holds
    the set.

    Complete it in the planning system, or send a longer scan."""
    IMPLAUSIBLE = auto()
    """A structure has the wrong size, place or HU, or the model is unsure of it.

    Look at it. Release the result with or without it, or reject the result."""
    WRONG_SIDE = auto()
    """A structure lies on the wrong side of the head.

    Check the patient's position in the scan's tags, and the model's orientation. Reject the result
    if the sides are wrong."""
    LEFT_EMPTY = auto()
    """A minor structure was in doubt, so the set goes out with that ROI empty.

    Draw it in the planning system."""
    SIGNS_OF_SURGERY = auto()
    """The tissue in a parotid's outline looks like a flap, a scar or fluid.

    Check the patient's history. If the gland was removed, release the result without it."""
    GOOD_MATCH = auto()
    """Two scans register well, and the warp folds nowhere.

    The figure is of the whole region, so still check the fusion around each target."""
    FAIR_MATCH = auto()
    """Two scans register less than well, or the warp folds in a few places.

    Check the fusion around each contour."""
    POOR_MATCH = auto()
    """Two scans register poorly, the warp folds, or the patient moved too far.

    Check the fusion and each contour. Reject the result if they are wrong."""
    ANOTHER_PERSON = auto()
    """The spine and skull base differ between the two scans, or too little of them shows.

    Check whose both scans are before you decide."""
    MODEL_UNPROVEN = auto()
    """The model is on probation, has not been scored on real patients, or was not made for this
    protocol.

    Review its results. `contourd models approve NAME` ends a probation."""
    PART_FAILED = auto()
    """A further model or a plug-in failed or is not active, so its structures are missing.

    Mend the cause and retry the job, or release the rest."""
    CARRIED = auto()
    """A clinician's contours were carried over from an earlier CT. Such a set is always held.

    Check the fusion and each carried contour, and then release the result."""
    PROPOSED_BASELINE = auto()
    """Glands were carried from the planning CT onto a T2.

    Release the result to make it the baseline, or correct it and send it back."""
    OTHER = auto()
    """The finding has no code of its own, as is usual for a plug-in's.

    Read its text."""
    # Holds that the site or a person has asked for.
    REVIEW_RULE = auto()
    """The rule says `release = "review"`.

    Release or reject the result. Remove that line to hold only doubtful results."""
    TRAINING_LABELS = auto()
    """The result is a set of labels from PSMA PET.

    Release it to make it a training case, or reject it."""
    SIBLING_REJECTED = auto()
    """A person rejected the result for another series of the same scan.

    Read their reason, and then decide."""
    EARLIER_REJECTED = auto()
    """A person rejected an earlier result for this series.

    Read their reason, and then decide."""
    EARLIER_LEFT_OUT = auto()
    """A person released an earlier result without a structure that this one has.

    Release this one with or without that structure."""
    # Why a job stopped.
    SUPERSEDED = auto()
    """The job was withdrawn before it was sent, because an input changed or a revision took its
    place.

    Look at the newer job, if there is one."""
    BY_A_PERSON = auto()
    """A person rejected or cancelled the job.

    `contourd jobs retry` computes it again."""
    BAD_SETTINGS = auto()
    """The settings are faulty, or no longer have the job's rule or destination.

    Run `contourd check`, and mend what it names."""
    DAMAGED_ON_DISK = auto()
    """A stored file no longer has the hash that it came with.

    Run `contourd verify`. Send the series again, or copy the file from a backup."""
    DISK_FULL = auto()
    """The disk had no room for the result.

    Make room. The node tries the job again by itself."""
    TIME_LIMIT = auto()
    """The pipeline showed no progress for `jobs.time_limit_seconds`.

    Raise the limit or free the machine, and retry the job."""
    CRASH = auto()
    """The worker died, as when memory runs out, or the node met a fault of its own.

    Read the log, and retry the job. Report the fault if it comes again."""
    PIPELINE_FAULT = auto()
    """A plug-in's declaration or result breaks the rules for pipelines. The message names the
    field.

    Have its author mend it."""


class InputError(Exception):
    """Input that cannot be used. The message names the cause, and is shown to the user."""

    code, exit_code = Code.UNUSABLE_INPUT, 1
