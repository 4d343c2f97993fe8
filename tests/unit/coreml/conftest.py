import pytest

from support import coreml


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    coreml.coremltools()
    monkeypatch.chdir(tmp_path)
