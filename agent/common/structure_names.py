"""Structure names: from what clinicians type to TG-263's names, and on to codes and colours.

The spellings, codes and colours are in `structure_names.toml`.
"""

from __future__ import annotations

import re
import tomllib
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from difflib import get_close_matches
from functools import lru_cache
from importlib.resources import files

Colour = tuple[int, int, int]
Aliases = Mapping[str, str]  # from a site's spelling, squashed, to the structure's name

TABLE = tomllib.loads((files("agent.common") / "structure_names.toml").read_text("utf-8"))
ORGANS = TABLE["organs"]
PAIRS = {stem for stem, organ in ORGANS.items() if len(organ["colours"]) == 2}
GLANDS = ("Parotid_L", "Parotid_R", "Glnd_Submand_L", "Glnd_Submand_R")
LANGUAGES = ("en", "la", "de", "fr", "es", "it", "nl", "pt", "no")
NO_ALIASES: Aliases = {}
OTHER_COLOUR = (255, 60, 60)

LETTERS = str.maketrans({"ø": "o", "æ": "ae", "œ": "oe"})
UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa"})
MAKER = re.compile(r"\^.*|[\s_.-]+[(\[]?(ai|auto|dl|dlc|dls)[)\]]?$|^(ai|auto|dl)[\s_]+", re.I)
HELPER = re.compile(
    r"\b(z+|opt|opti|optim\w*|ring|sub|minus|crop\w*|eval|avoid|help\w*|hilf\w*|aux|margin|exp"
    r"|overlap|ovl|out|mm|cm|pv)\b|prv|[cgip]tv|\+"
)
PART = re.compile(
    r"\b(sup\w*|inf\w*|deep|prof\w*|tail|lobe|stem|duct|core|surf\w*|part\w*|ant|post|med|lat)\b"
)
NO_GLAND = re.compile(r"^([cgip]tv|ln\b)|\b(ln|lk|nodes?|nodal|lymph\w*|level)\b")


def fold(name: str) -> str:
    """Without case or accents, even where UTF-8 was read as Latin-1."""
    with suppress(UnicodeError):
        name = name.encode("latin-1").decode()
    letters = unicodedata.normalize("NFKD", name).casefold().translate(LETTERS)
    return re.sub("[\u0300-\u036f\ufffd]", "", letters)


@lru_cache(maxsize=4096)
@lru_cache(4096)
def squash(name: str) -> str:
    return re.sub(r"[\s_.,()\[\]~-]", "", fold(name))


@lru_cache(4096)
def words_in(name: str) -> str:
    """With spaces between them, where there were separators, digits or a change of case."""
    return " ".join(re.findall(r"[a-z]+|\+", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))))


def listed(spellings: str) -> set[str]:
    both = f"{spellings},{spellings.casefold().translate(UMLAUTS)}"
    return {squash(each) for each in both.split(",")} - {""}


def spellings() -> dict[str, set[tuple[str, str]]]:
    """Each spelling's structures, and the languages that it has them in."""
    found = defaultdict(set)
    for stem, organ in ORGANS.items():
        for language in LANGUAGES:
            words = organ.get(language, "")
            if language == "en":
                words += f",{stem}"
            for word in listed(words):
                found[word].add((stem, language))
    return dict(found)


SPELLINGS = spellings()
KINDS = {word: kind for kind, words in TABLE["kinds"].items() for word in listed(words)}
SIDES = {
    (word, language): side
    for language, sides in TABLE["sides"].items()
    for side, words in sides.items()
    for word in listed(words)
}
SIDE_WORDS = {word for word, _ in SIDES}


def peeled(typed: str, words: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each of the words that it begins or ends with, and the rest. First comes none, and all."""
    yield "", typed
    for word in words:
        if typed.startswith(word):
            yield word, typed.removeprefix(word)
        if typed.endswith(word):
            yield word, typed.removesuffix(word)


def readings(typed: str) -> Iterator[tuple[str, str | None]]:
    """Every way to take it for a structure, with or without a side and a word such as `gland`."""
    for outer, rest in peeled(typed, KINDS):
        for side_word, core in peeled(rest, SIDE_WORDS):
            for inner, word in peeled(core, () if outer else KINDS):
                for stem, language in SPELLINGS.get(word, ()):
                    side = SIDES.get((side_word, "any")) or SIDES.get((side_word, language))
                    fits = KINDS.get(outer or inner) in (None, ORGANS[stem].get("kind"))
                    if fits and (not side_word or (side and stem in PAIRS)):
                        yield stem, side


@lru_cache(4096)
def whole_name(typed: str) -> str | None:
    """The TG-263 name that all of the text spells, if there is just one.

    `cochlear` reads in two ways, so there a side counts only if it is a word of its own.
    """
    found = set(readings(squash(typed)))
    if SIDE_WORDS.intersection(words_in(typed).split()):
        found -= {(stem, None) for stem in PAIRS}
    if len(found) != 1:
        return None
    ((stem, side),) = found
    if side:
        return f"{stem}_{side}"
    return None if stem in PAIRS else stem


def standard_name(typed: str, aliases: Aliases = NO_ALIASES) -> str | None:
    """All but a maker's mark must match, so that `Parotid_L-PTV` or `Brainstem^PRV` is no organ."""
    if name := aliases.get(squash(typed)) or whole_name(typed):
        return name
    if "/" in typed:  # a name in two languages, unless its halves mean different things
        meanings = {standard_name(half, aliases) for half in typed.split("/")}
        if len(meanings) == 1 and None not in meanings:
            return meanings.pop()
    maker_words = words_in(" ".join(found[0] for found in MAKER.finditer(typed)))
    if HELPER.search(maker_words) or PART.search(maker_words) or sides_in(maker_words):
        return None
    bare = MAKER.sub("", typed)
    return aliases.get(squash(bare)) or whole_name(bare)


def has_makers_mark(typed: str) -> bool:
    return bool(MAKER.search(typed))


def is_helper(typed: str) -> bool:
    """Whether the name is that of a part of an organ, or of a volume made from one, as a PRV is."""
    words = words_in(typed)
    return bool(HELPER.search(words) or PART.search(words))


def sides_in(words: str) -> set[str]:
    return {SIDES[word, "any"] for word in words.split() if (word, "any") in SIDES}


def glands_like(typed: str) -> list[str]:
    """The glands that a name may have meant, however it is misspelt, cut short or added to."""
    words = words_in(typed)
    found: list[str] = []
    if NO_GLAND.search(words):
        return found
    for stem in dict.fromkeys(split_side(name)[0] for name in GLANDS):
        known = [word for word, meanings in SPELLINGS.items() if stem in dict(meanings)]
        if any(word in squash(typed) for word in known if len(word) > 4) or any(
            is_like(word, known) for word in words.split()
        ):
            found += [f"{stem}_{side}" for side in sorted(sides_in(words)) or "LR"]
    return found


def is_like(word: str, known: Iterable[str]) -> bool:
    near = [each for each in known if each[:1] == word[:1]]  # which keeps the carotid out
    return word in near or (len(word) >= 5 and bool(get_close_matches(word, near, 1, 0.8)))


def split_side(name: str) -> tuple[str, str | None]:
    stem, _, side = name.rpartition("_")
    return (stem, side) if stem and side in ("L", "R") else (name, None)


def every_name() -> list[str]:
    return [stem + side for stem in ORGANS for side in (("_L", "_R") if stem in PAIRS else ("",))]


def is_one_piece(name: str | None) -> bool:
    """An organ is. A target, or what the table lacks, may have several."""
    return bool(name and split_side(name)[0] in ORGANS and name[1:3] != "TV")


def both_sides(typed: str, aliases: Aliases = NO_ALIASES) -> list[str]:
    """The structures that a name asks for. A mirrored network learns a pair together."""
    stem, side = split_side(standard_name(typed, aliases) or whole_name(f"{typed} L") or typed)
    return [f"{stem}_L", f"{stem}_R"] if side else [stem]


def partial_name(name: str) -> str:
    """TG-263 marks a partly drawn organ with a tilde, ahead of its side.

    A planning system that keeps 16 characters would drop the side of a name that has them all.
    """
    stem, side = split_side(name)
    if side and len(name) == 16:
        return f"{stem}~{side}"
    return f"{stem}~_{side}" if side else f"{name}~"


def code_of(name: str) -> tuple[str, str] | None:
    """The structure's SNOMED CT value and meaning."""
    code = ORGANS.get(split_side(name)[0], {}).get("code")
    return (code[0], code[1]) if code else None


def colour_of(name: str) -> Colour:
    stem, side = split_side(name)
    if stem not in ORGANS:
        return OTHER_COLOUR
    red, green, blue = ORGANS[stem]["colours"][-1 if side == "R" else 0]
    return red, green, blue


def shade_of(name: str) -> str:
    return "#{:02x}{:02x}{:02x}".format(*colour_of(name))


def stands_for(name: str, standard: str | None, wanted: str) -> bool:
    """Whether an ROI is a structure, which a model or a plug-in may spell in its own way."""
    if standard and standard in (wanted, standard_name(wanted)):
        return True
    return squash(name) == squash(wanted)
