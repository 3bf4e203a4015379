import pytest

from kinlearn.evaluation import comparison


@pytest.fixture
def one_fold(monkeypatch):
    """Compare on one held-out quarter, as a larger table would. Four take four times as long."""
    monkeypatch.setattr(comparison, "_AMPLE_ROWS", 0)
