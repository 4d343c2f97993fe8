import os

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Tests run a process to a core, so BLAS threads would only wait for each other.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """Keeps the answers of Qualcomm's compiler from the user's cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
