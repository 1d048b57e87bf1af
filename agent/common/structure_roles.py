"""Whether an ROI is a target, an organ, or something that was made for one plan.

A known name decides first, then a stated type, and the words of a name last. The type ORGAN states
nothing, since many planning systems give it to every new ROI.
"""

from __future__ import annotations

import re
from enum import StrEnum
from typing import cast, get_args

from agent.common.structure_names import HELPER, SPELLINGS, is_one_piece, standard_name, words_in
from pipelines.contract import Role

TARGETS = ("GTV", "CTV")
TISSUE = ("ORGAN", "OAR", "CAVITY", "")
FOR_THE_OPTIMISER = ("AVOIDANCE", "CONTROL")  # clinics give these to organs too

# The patterns below are matched against `words_in` a name, unless they say otherwise.
TARGET = re.compile(r"\b(?:[ipnlr]|[hil]r)?(gtv|ctv|itv)")
PTV = re.compile(r"^(?:\w{1,3} )?[ipnlr]?ptv")
# A target's name may give a margin or a dose, so fewer words speak against it than an organ.
MADE_FOR_A_PLAN = re.compile(
    r"ptv|prv|^[zx]+\b|^[zx]+[cg]tv|\b([cg]tv)?(opti?|optim\w*|rings?|help\w*|hilf\w*|aux|dummy)\b"
    r"|\b(minus|sub|out|outside|excl\w*|without|not|non|ohne|sans|hors|in) [cg]tv"
)
PLANNING_AID = re.compile(
    r"\b(planning|expan\w*|outside|excl\w*|avoid\w*|spare|sparing|tun(e|ing)|push|shell|block"
    r"|rvr|nt|ntt|normal tissue|hot|cold|(hot|cold)spot|dose|c?gy|tmp|test)\b|isodos|search"
)
NO_TISSUE = re.compile(
    r"couch|\btisch|bolus|arte?[fi]+a[ck]t|contrast|kontrast|equiv|aequiv|overrid|densit|fiducial"
    r"|\b(body|external|outline|skin|table|board|headrest|mask|maske|iso|isocent\w*|poi|air|water"
    r"|hu|metal|wax|(super)?flab|bbs?|wires?|markers?|clips?)\b"
)
# Anatomy that has a helper's word in it.
LIKE_A_HELPER = re.compile(
    r"\b(waldeyer\w*( s)?|tonsil\w*|lymph\w*|cricoid|tracheal) ring\b|\bring (of |de )?waldeyer"
    r"|\bopti? (n|nrvs?|nerv\w*|chiasm\w*|tracts?|path\w*|discs?)\b"
    r"|\b(n|nrv|nerv\w*|nerf|chiasma?|tractus) opti?\b"
    r"|\bsub (mand|max|ling|glot|ment|clav)"
    r"|\b(vertebral?|vert|mandib\w*|carotid|vitreous|ciliary|pineal|hyoid|tongue) body\b"
    r"|\bbody (of )?(mandib|vertebr|tongue)"
    r"|\bexternal (ear|aud|acou|carotid|jugular)|\b(ear|carotid|jugular) external\b"
    r"|\bair (cells?|way)\b|\bmastoid air\b"
)
# Beside the spellings of the table of names, these words show that a name is an organ's.
OTHER_ANATOMY = re.compile(
    r"\b(ears?|mastoid|maxilla|sinus\w*|orbit|mucosa|palate|mouth|teeth|lip|tonsil|epiglottis"
    r"|plexus|glnd|glands?|musc\w*|nrv|nerves?|bone|vertebr\w*|vessels?|arter\w*|veins?|lobe"
    r"|hypothalamus|thalamus|heart|liver|kidneys?|stomach|bowel|bladder|rectum|femur|femoral)\b"
)
# In the name as it was typed: `Larynx-GTV`, and RTOG's `SpinalCord_05` for a margin of 5 mm.
MINUS = re.compile(r"\s*[-\u2013\u2212]\s*")
MARGIN = re.compile(r"[\s_]*0\d(?!\d)")
HELPER_PREFIX = re.compile(r"^(z+|opti?)", re.I)


class Author(StrEnum):
    """Who stands behind a contour. The values are stored."""

    CLINICIAN = "clinician"  # drew, edited or approved it
    NODE = "contourd"
    SOFTWARE = "software"  # another program drew it, and nobody has approved it


def role_of(name: str, standard: str | None, stated: str) -> Role | None:
    """None for what is made anew on each CT. `standard` is the name's TG-263 name, if it has one.

    `stated` is the RTROIInterpretedType. It is kept, unless it is empty or calls a target an organ.
    """
    role = cast(Role, stated if stated in get_args(Role) else "")
    words = LIKE_A_HELPER.sub("anatomy ", words_in(name))
    if standard == "External" or PTV.search(words_in(standard or name)):
        return None
    if role in TARGETS:
        return role
    if role not in (*TISSUE, *FOR_THE_OPTIMISER):
        return None
    if standard:
        return target_in(words_in(standard)) or role or "ORGAN"
    if role == "CONTROL" or MADE_FOR_A_PLAN.search(words) or is_made_from_another(name):
        return None
    if target := target_in(words):
        return target if role in TISSUE else None
    if HELPER.search(words) or PLANNING_AID.search(words) or NO_TISSUE.search(words):
        return None
    if role == "AVOIDANCE" and not names_anatomy(name):
        return None
    return role or "ORGAN"


def target_in(words: str) -> Role | None:
    if not (target := TARGET.search(words)):
        return None
    return "GTV" if target[1] == "gtv" else "CTV"


def names_anatomy(name: str) -> bool:
    words = words_in(name)
    if standard_name(name) or OTHER_ANATOMY.search(words) or LIKE_A_HELPER.search(words):
        return True
    singulars = [word.removesuffix("s") for word in words.split()]
    return any(len(word) > 2 and word in SPELLINGS for word in [*words.split(), *singulars])


def is_made_from_another(name: str) -> bool:
    """One structure less another, an organ with a margin, or a helper's prefix before an organ."""
    for minus in MINUS.finditer(name):
        before, after = name[: minus.start()], name[minus.end() :]
        if TARGET.match(words_in(after)) and (names_anatomy(before) or target_in(words_in(before))):
            return True
        if is_organ(before) and is_organ(after):
            return True
    return is_organ(MARGIN.sub("", name)) or is_organ(HELPER_PREFIX.sub("", name))


def is_organ(name: str) -> bool:
    return is_one_piece(standard_name(name))
