"""Set up, check and run the node."""

from __future__ import annotations

import gc
import signal
import threading
from contextlib import suppress
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent import NOTICE
from agent.cli.options import DEFAULT_CONFIG, AsJson, ConfigFile, Out, settings
from agent.cli.terminal import print_json, print_table, say
from pipelines.contract import InputError

if TYPE_CHECKING:
    from agent.config.live import LiveConfig


def demo(
    out: Out = Path("demo-output"),
    keep_serving: Annotated[
        bool, typer.Option("--serve", help="Afterwards, leave the console running.")
    ] = False,
) -> None:
    """Show the whole workflow on this machine, with generated patients."""
    from agent.demo.tour import take_tour

    say(NOTICE)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its node stops too
    with take_tour(out, say) as tour:
        say()
        print_table(("Generated patient", "Outcome", "At the TPS", "Details"), tour.rows)
        say()
        say(f"Preview: {tour.preview}")
        say(f"To see more, run: contourd jobs --config {tour.site.config}")
        if keep_serving:
            with suppress(KeyboardInterrupt):
                say(tour.site.invite())
                say("Ctrl-C ends the demo.")
                tour.site.process.wait()


def init(
    folder: Annotated[
        Path, typer.Argument(metavar="[DIR]", file_okay=False, help="The folder to write it into.")
    ] = Path(),
) -> None:
    """Write a commented contourd.toml."""
    path = folder / DEFAULT_CONFIG
    if path.exists():
        raise InputError(f"{path} exists, and was left as it is.")
    for each in (*reversed(folder.parents), folder):
        if not each.exists():
            each.mkdir()
            each.chmod(0o755)  # the node may run as another user
    path.write_bytes((files("agent.config") / "template.toml").read_bytes())
    path.chmod(0o644)
    say(f"Wrote {path}. Name your scanners, `simulators` and planning system in it, then run:")
    option = "" if path == DEFAULT_CONFIG else f" --config {path}"
    say(f"  contourd check{option}")


def check(config: ConfigFile = None, as_json: AsJson = False) -> None:
    """Test the settings, the disk, the models and each peer, and say how to reach the node."""
    loaded = settings(config)
    from agent.common.logs import configure_logging
    from agent.tools.checks.node import check_up

    configure_logging()
    checks = list(check_up(loaded))
    if as_json:
        print_json([asdict(each) for each in checks])
    else:
        rows = [(each.subject, "ok" if each.ok else "failed", each.detail) for each in checks]
        print_table(("Check", "Result", "Details"), [("settings", "ok", ""), *rows])
    raise typer.Exit(0 if all(each.ok for each in checks) else 1)


def serve(config: ConfigFile = None) -> None:
    """Run the node until SIGTERM or Ctrl-C."""
    stop, live = prepare_to_run(config)
    from agent.node import Node

    with Node(live):
        gc.freeze()  # or pynetdicom's frequent collections would walk all that the libraries hold
        stop.wait()


def worker(config: ConfigFile = None) -> None:
    """Compute jobs for a node that shares its database and data folder, until SIGTERM."""
    stop, live = prepare_to_run(config)
    from agent.jobs.remote_worker import run_worker

    run_worker(live, stop)


def prepare_to_run(config: Path | None) -> tuple[threading.Event, LiveConfig]:
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # changed rules are noticed without it
    from agent.common.logs import configure_logging
    from agent.config.live import LiveConfig

    configure_logging()
    return stop, LiveConfig(config or DEFAULT_CONFIG)
