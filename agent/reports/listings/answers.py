"""A destination's answer in words. Its code is stored as it came, and put into words when shown."""

from __future__ import annotations

import re

CODED = re.compile(
    r"(?P<lead>It answered(?: the request for storage commitment)?|Stored with a warning)"
    r"(?: with|:) (?:status|reason) 0x(?P<code>[0-9A-F]{4}) ?(?P<comment>.*)\.",
    re.DOTALL,
)
ITS_LOG = "Ask its administrator what its log says."
ITS_DISK = "Ask its administrator to check its disk and memory."
# PS3.4 B.2.3 and PS3.7 C, by the start of a code. The first that fits counts.
MEANINGS = {
    "A7": ("it has no room for the object", ITS_DISK),
    "A9": ("the object is not what it expects of that kind", ITS_LOG),
    "B000": ("it changed some of the object's attributes", ""),
    "B006": ("it dropped some of the object's attributes", ""),
    "B007": ("the object is not what it expects of that kind", ""),
    "B": ("it does not explain", ""),
    "C": ("it cannot understand the object", ITS_LOG),
    "0001": ("it does not support some of the object's attributes", ""),
    "0107": ("it does not know some of the object's attributes", ""),
    "0110": ("it met a fault of its own", ITS_LOG),
    "0116": ("a value is out of its range", ""),
    "0117": ("the object's UID is not valid", ITS_LOG),
    "0122": ("it does not take this kind of object", "Take that kind out of its `send`."),
    "0124": ("the node has no right to do this", "Ask its administrator to allow it."),
    "0213": ("it is too busy, or has no room", ITS_DISK),
    "": ("it failed, for a cause that DICOM does not define", ITS_LOG),
}


def in_words(message: str | None) -> str:
    """The code stays, in brackets, since the destination's maker will ask for it."""
    coded = CODED.fullmatch(message or "")
    if not coded:
        return message or ""
    code = coded["code"]
    meaning, mend = next(each for start, each in MEANINGS.items() if code.startswith(start))
    sentences = [f"{coded['lead']} that {meaning} (DICOM code {code})."]
    if coded["comment"]:
        sentences.append(f'It adds: "{coded["comment"].rstrip(".")}".')
    if mend:
        sentences.append(mend)
    return " ".join(sentences)
