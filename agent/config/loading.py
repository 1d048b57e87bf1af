"""Read the TOML file, and put its faults into words."""

from __future__ import annotations

import tomllib
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from agent.config.schema import Config, ConfigError
from agent.config.section import ASCII

PATTERN_HINTS = {
    ASCII: "must be ASCII text, not empty and without a backslash",
    r"^[A-Za-z0-9_.:-]+$": "must be one host name or IP address",
    r"^[A-Z0-9_ ]{1,16}$": "must be a DICOM term in capitals, such as ORGAN",
}


def load_config(path: Path) -> Config:
    try:
        typed = tomllib.loads(path.read_text("utf-8-sig"))
        return Config.model_validate(typed, context=path.absolute().parent)
    except FileNotFoundError:
        raise ConfigError(
            f"There is no {path}. Write one with `contourd init`, or name one with --config."
        ) from None
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from None
    except ValidationError as error:
        faults = "".join(f"\n  {describe(fault)}" for fault in error.errors())
        raise ConfigError(f"{path} must be corrected:{faults}") from None


def describe(fault: ErrorDetails) -> str:
    message = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "string_pattern_mismatch":
        message = PATTERN_HINTS.get(fault["ctx"]["pattern"], "must be letters, digits, - and _")
    if isinstance(fault["input"], str | int | float) and fault["type"] != "value_error":
        message += f" (it is {fault['input']!r})"
    place = ".".join(str(part) for part in fault["loc"] if part != "[key]")
    return f"{place}: {message}" if place else message
