import pytest
import torch


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        yield


@pytest.fixture
def only_layouts(monkeypatch):
    """Sizes and dtypes take most of a check's time."""
    monkeypatch.setattr("tensorsan.checker.experiments.Experiments.try_variants", lambda *_: None)
