import pytest

from bayes_m2tv.estimators import fitting
from tests.estimators.fake_engine import fit_pseudo_data


@pytest.fixture
def fake_engine(monkeypatch):
    """A test that uses it must not call a cached fit, which would keep the fake engine's draws for other tests."""
    monkeypatch.setattr(fitting, "fit_model", fit_pseudo_data)
