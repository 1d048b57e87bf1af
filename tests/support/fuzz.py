"""Seeded damage to our own generated files, and a cap on what reading them may cost.

`fuzz(reader, datasets, folder, seeds)` returns the seeds on which the reader neither finished nor
raised InputError. CONTOURD_FUZZ_SEEDS, as in `0:5000`, widens every such test's run.
"""

import os
import random
import resource
import signal
import traceback
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

from pydicom import Dataset, dcmread
from pydicom.dataelem import RawDataElement

from pipelines.contract import InputError
from tests.support.patients.scans import as_bytes

PREAMBLE = 132
ODD_TEXTS = (
    *(b"", b"0", b"-1", b"1", b"2", b"0.5", b"1,5", b"1,024", b"1.2.3", b"1e-30", b"1e30"),
    *(b"1e308", b"-1e308", b"1e-320", b"nan", b"inf", b"99999999999", b"abc", b"\\", b"\xff\xfe"),
    *(b"00000000", b"99991231235959.999999", b"240000", b"235960", b"20250101+9999"),
)
ODD_BYTES = (b"\0\0", b"\1\0", b"\2\0", b"\xff\x7f", b"\xff\xff", b"\xff\xff\xff\xff", b"\0" * 4)
BINARY_VRS = {"US", "SS", "UL", "SL", "FL", "FD", "AT", "OB", "OW", "UN", "US or SS", "OB or OW"}


class OverrunError(BaseException):
    """No `except Exception` in the code under test can swallow it."""


@contextmanager
def capped(cpu_seconds=10, megabytes=2048):
    """On top of what the process already holds. Too much memory is a MemoryError."""

    def stop(*_):
        raise OverrunError(f"over {cpu_seconds} s of CPU time")

    limits, sizes = resource.getrlimit(resource.RLIMIT_AS), Path("/proc/self/statm")
    if sizes.exists():
        held = int(sizes.read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (held + megabytes * 2**20, limits[1]))
    handler = signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_AS, limits)


def with_odd_bytes(content, rng):
    """A few bytes changed, put in or taken out, or the end cut off. The pixels are spared."""
    content = bytearray(content)
    pixels = content.rfind(b"\xe0\x7f\x10\0")
    at = rng.randrange(PREAMBLE, pixels + 12 if pixels > 0 else len(content))
    match rng.randrange(8):
        case 0:
            del content[at:]
        case 1:
            del content[at : at + rng.randint(1, 8)]
        case 2:
            content[at:at] = rng.randbytes(rng.randint(1, 8))
        case 3 | 4:
            odd = rng.choice(ODD_BYTES)
            content[at : at + len(odd)] = odd
        case _:
            content[at] ^= 1 << rng.randrange(8)
    return bytes(content)


def elements_of(dataset):
    for element in dataset:
        yield dataset, element
        for child in element.value if element.VR == "SQ" else ():
            yield from elements_of(child)


def set_bytes(dataset, keyword, value, vr=None):
    """Store a value that pydicom would not write, in a dataset that was read from a file."""
    element, is_implicit = dataset[keyword], dataset.original_encoding[0]
    value += b" " * (len(value) % 2)
    raw = RawDataElement(element.tag, vr or element.VR, len(value), value, 0, is_implicit, True)
    dataset[element.tag] = raw


def with_odd_value(content, rng):
    """One attribute, at any depth, dropped or given a value that its type may not allow."""
    dataset = dcmread(BytesIO(content))
    found = [pair for pair in elements_of(dataset) if pair[1].keyword != "SpecificCharacterSet"]
    tag = rng.choice(sorted({element.tag for _, element in found}))
    holders = [holder for holder, element in found if element.tag == tag]
    way, spot = rng.randrange(6), rng.random()
    odd_text, odd_bytes = rng.choice(ODD_TEXTS), rng.choice(ODD_BYTES)
    for holder in holders if rng.random() < 0.3 else [rng.choice(holders)]:
        element = holder[tag]
        if way == 0:
            del holder[tag]
        elif element.VR == "SQ":
            items = list(element.value)
            element.value = ([], items[1:], items * 2, items[::-1], [Dataset(), *items])[way - 1]
        elif element.VR in BINARY_VRS:
            set_bytes(holder, tag, odd_bytes)
        else:
            values = [
                str(v).encode() for v in (element.value if element.VM > 1 else [element.value])
            ]
            at = int(spot * len(values))
            values[at : at + 1] = ([], [values[at]] * 2)[way - 1] if way < 3 else [odd_text]
            set_bytes(holder, tag, b"\\".join(values))
    buffer = BytesIO()
    dataset.save_as(buffer)
    return buffer.getvalue()


def mutated(contents, seed):
    """Files of which one, or all in the same way, are changed. One may also be lost or doubled."""
    rng, contents = random.Random(seed), list(contents)
    mutate = with_odd_bytes if rng.random() < 0.3 else with_odd_value
    chosen = range(len(contents)) if rng.random() < 0.5 else [rng.randrange(len(contents))]
    way = rng.random()
    for index in chosen:
        contents[index] = mutate(contents[index], random.Random(way))
    if len(contents) > 1 and rng.random() < 0.2:
        at = rng.randrange(len(contents))
        contents[at : at + 1] = [contents[at]] * rng.choice((0, 2))
    return contents


def fuzz(reader, datasets, folder, seeds, **cap):
    """`reader` takes the files' paths. Returns each seed that it failed on, with the traceback."""
    if wider := os.environ.get("CONTOURD_FUZZ_SEEDS"):
        seeds = range(*map(int, wider.split(":")))
    folder.mkdir(parents=True, exist_ok=True)
    contents, failures = list(map(as_bytes, datasets)), {}
    for seed in seeds:
        paths = []
        for index, content in enumerate(mutated(contents, seed)):
            paths.append(folder / f"{index}.dcm")
            paths[-1].write_bytes(content)
        try:
            with capped(**cap):
                reader(paths)
        except InputError:
            pass
        except (Exception, OverrunError):  # noqa: BLE001  (any other ending is what is sought)
            failures[seed] = traceback.format_exc(-6)
    return failures
