"""Look over a command line before it is run, so that no option in it is silently dropped."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from typing import Any

import typer
from typer.core import TyperGroup, TyperOption

from pipelines.contract import InputError


class RepeatedOptionError(InputError):
    exit_code = 2  # as for any other fault of usage


def checked_arguments(command: Any, words: Sequence[str]) -> list[str]:
    """The same words with the verbs first, as `jobs --state held retry` means the verb's option.

    The verb then refuses one that it does not know.
    """
    verbs: list[str] = []
    rest = list(words)
    while isinstance(command, TyperGroup):
        _, from_verb = parsed(command, rest)
        if not from_verb or from_verb[0] not in command.commands:
            break
        place = len(rest) - len(from_verb)
        if place and not verbs:
            break  # --version and --help are the program's own
        verbs.append(rest.pop(place))
        command = command.commands[verbs[-1]]
    refuse_repeats(command, rest)
    return [*verbs, *rest]


def refuse_repeats(command: Any, words: Sequence[str]) -> None:
    """The parser would keep the last value alone."""
    given, _ = parsed(command, words)
    for option in command.params:
        if isinstance(option, TyperOption) and not option.multiple:
            values = list(dict.fromkeys(given.get(option.name) or ()))
            if len(values) > 1:
                raise RepeatedOptionError(
                    f"{option.opts[0]} takes one value, but was given {len(values)}: "
                    f"{', '.join(map(repr, values))}. Give it once, or run the command for each."
                )


def parsed(command: Any, words: Sequence[str]) -> tuple[dict[str | None, Any], list[str]]:
    """Every value of each option, and the words that are left. Faults are left to the real run."""
    collecting = copy(command)
    collecting.params = [copy(each) for each in command.params if isinstance(each, TyperOption)]
    for option in collecting.params:
        option.multiple = True
    context = typer.Context(collecting, resilient_parsing=True)
    given, left, _ = collecting.make_parser(context).parse_args(list(words))
    return given, left
