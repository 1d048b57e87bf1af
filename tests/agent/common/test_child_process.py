import signal
import sys

from agent.common.child_process import BACKGROUND_NICENESS, BackgroundProcess

BEGIN = """
import os, signal
from agent.common.child_process import begin_in_background
print("a library, as it loads", flush=True)
request, send = begin_in_background()
"""


def child_that(script):
    return BackgroundProcess([sys.executable, "-c", BEGIN + script])


def test_only_messages_come_back_and_then_the_exit_code():
    child = child_that("print(7); send(request); raise SystemExit(3)")
    assert list(child.run({"name": "Müller\nA"})) == [{"name": "Müller\nA"}]
    assert child.exit_code == 3


def test_a_child_yields_the_processor_and_ends_when_it_is_stopped():
    child = child_that("send(os.nice(0)); signal.pause()")
    messages = child.run(None)
    assert next(messages) >= BACKGROUND_NICENESS
    child.stop()
    assert list(messages) == []
    assert child.exit_code == -signal.SIGTERM
