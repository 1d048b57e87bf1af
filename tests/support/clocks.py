"""Let time pass for the node, or step its wall clock."""

import time

from agent.common.clock import CLOCK, Clock


class Clocks:
    def __init__(self, site, monkeypatch):
        self.site, self.passed, self.stepped = site, 0, 0
        wall, steady = time.time, time.monotonic
        monkeypatch.setattr(time, "time", lambda: wall() + self.passed + self.stepped)
        monkeypatch.setattr(time, "monotonic", lambda: steady() + self.passed)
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
