"""Let time pass for the node, or step its wall clock."""

import time

from agent.common.clock import CLOCK, Clock

PACE = 0.01  # of real time, so that a slow machine does not let the node's timers run out


class Clocks:
    def __init__(self, site, monkeypatch):
        self.site, self.passed, self.stepped = site, 0, 0
        wall, steady, began = time.time(), time.monotonic(), time.perf_counter()

        def elapsed():
            return self.passed + PACE * (time.perf_counter() - began)

        monkeypatch.setattr(time, "time", lambda: wall + elapsed() + self.stepped)
        monkeypatch.setattr(time, "monotonic", lambda: steady + elapsed())
        for name, value in vars(Clock()).items():
            monkeypatch.setattr(CLOCK, name, value)

    def wait(self, seconds):
        """The node then does what is due."""
        self.passed += seconds
        self.site.work()

    def step(self, seconds):
        CLOCK.look()
        self.stepped += seconds
        CLOCK.look()
