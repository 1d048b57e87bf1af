"""Tables, messages and progress bars. Nothing printed here is read as markup."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table
from rich.text import Text

from agent.common.escaping import printable

Item = TypeVar("Item")
STYLES = {
    **dict.fromkeys(
        ("ok", "released", "sent", "routed", "baseline", "in use", "search box", "review"), "green"
    ),
    **dict.fromkeys(("dose", "planning set", "registration"), "green"),
    **dict.fromkeys(("held", "waiting", "sending", "paused", "shadow", "shadowed"), "yellow"),
    **dict.fromkeys(("failed", "refused", "unusable", "failing", "unconfirmed", "stopped"), "red"),
}
PIPED_WIDTH = 200


def say(message: object = "") -> None:
    print(printable(message), flush=True)


def complain(message: str) -> None:
    print("\n".join(map(printable, f"Error: {message}".split("\n"))), file=sys.stderr)


def print_json(value: object) -> None:
    from pydantic_core import to_jsonable_python

    print(json.dumps(value, indent=2, default=to_jsonable_python))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "") -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, show_header=any(header))
    for title in header:
        table.add_column(title, overflow="fold")
    for row in rows:
        cells = ("" if value is None else printable(value) for value in row)
        table.add_row(*(Text(cell, STYLES.get(cell, "")) for cell in cells))
    if table.row_count:
        Console(width=None if sys.stdout.isatty() else PIPED_WIDTH).print(table)
    elif empty:
        say(empty)


def figure(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"


def short_time(stamp: str | None) -> str:
    return (stamp or "")[:16].replace("T", " ")


def progress_bars() -> Progress:
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    console = Console(stderr=True)
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


def tracked(items: Sequence[Item], description: str) -> Iterator[Item]:
    with progress_bars() as bars:
        yield from bars.track(items, description=description)
