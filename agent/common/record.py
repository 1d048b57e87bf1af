"""The base of the frozen records that are stored or shown as JSON."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Frozen, since the index notices a new value but not a change within one."""

    model_config = ConfigDict(frozen=True)
