import tempfile
from pathlib import Path

import pytest

from agent.common.structure_names import standard_name
from pipelines.imported.convert import Choices, convert


@pytest.fixture
def imported(tmp_path):
    def run(path, **choices):
        return convert(
            path, Path(tempfile.mkdtemp(dir=tmp_path)), standard_name, Choices(**choices)
        )

    return run
