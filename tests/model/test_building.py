"""What the data decide about the model, and refusals of data past the limits."""

import numpy as np
import pytest

from bayes_m2tv import Prior
from bayes_m2tv.inference.layout import build_layout
from bayes_m2tv.model import building
from bayes_m2tv.model.building import ModelOptions, build_model
from tests.small_problems import build_dataset, draw_word_counts


def draw_numbers(row_count, column_count=3):
    return np.random.default_rng(0).standard_normal((row_count, column_count))


def build_regression(view, task_count=2, y=None, subject=None, **options):
    rows = np.arange(view.shape[0])
    y = np.random.default_rng(1).standard_normal(len(rows)) if y is None else y
    dataset = build_dataset([view], rows * task_count // len(rows), y, subject=subject)
    return build_model(dataset, ModelOptions(**{"family": "gaussian", "rank": 2, "smooth": False} | options)).model


def draw_documents(row_count, width):
    rng = np.random.default_rng(0)
    return draw_word_counts(rng, rng.integers(2, size=row_count), width)


@pytest.mark.parametrize(
    ("view", "ridge_kinds", "solver"),
    [
        (draw_documents(40, 700), [], "examples"),
        (draw_numbers(5000), [], "blocks"),
        (draw_numbers(1100, 320), ["pooled_ridge"], "blocks"),
        (draw_documents(1100, 700), ["sparse_ridge"], "blocks"),
    ],
)
def test_shape_selects_ridge_term_and_solver(view, ridge_kinds, solver):
    model = build_regression(view)
    assert [term.kind for term in model.terms if "ridge" in term.kind] == ridge_kinds
    assert model.terms[0].has_ridge == (not ridge_kinds)
    assert build_layout(model).solver == solver


def test_subjects_correlate_errors_only_across_tasks():
    within = build_regression(draw_numbers(40), subject=np.arange(40) // 2)
    across = build_regression(draw_numbers(40), subject=np.arange(40) % 20)
    aligned = build_regression(np.tile(draw_numbers(20), (2, 1)), subject=np.arange(40) % 20)
    assert [model.error_subject is not None for model in (within, across, aligned)] == [False, True, True]
    assert [model.terms[-1].kind == "group" for model in (within, across, aligned)] == [True, False, False]
    assert [build_layout(model).solver for model in (across, aligned)] == ["examples", "kronecker"]


@pytest.mark.parametrize(
    ("label_count", "class_count", "ridge", "expected"),
    [(100, 2, None, 0.2), (600, 2, None, 0.6), (2400, 2, None, 2.0), (600, 0, None, 0.2), (600, 2, 0.1, 0.1)],
)
def test_ridge_prior_for_classifying_words_grows_with_labels(label_count, class_count, ridge, expected):
    options = {"family": "binary" if class_count else "gaussian", "class_count": class_count}
    y = np.arange(label_count) % 2.0
    model = build_regression(draw_documents(label_count, 120), 1, y, prior=Prior(ridge=ridge), **options)
    priors = [scale.prior for term in model.terms for scale in term.scales if scale.name == "ridge 0"]
    assert priors == pytest.approx([expected])


def test_several_outcomes_are_standardised_separately():
    y = np.r_[np.tile([1.0, 3.0], 50), np.tile([-500.0, 500.0], 50)]
    model = build_regression(np.tile(draw_numbers(100), (2, 1)), 2, y, np.arange(200) % 100, several_outcomes=True)
    np.testing.assert_allclose(np.abs(model.likelihood.encode(model.outcomes).value), 1, atol=0.1)


@pytest.mark.parametrize(
    ("task_count", "view_count", "class_count", "message"),
    [
        (5001, 1, 0, "5,001 tasks, and the limit is 5,000"),
        (1, 101, 0, "101 views, and the limit is 100"),
        (1, 1, 101, "101 classes, and the limit is 100"),
    ],
)
def test_data_past_limit_is_refused_before_building(task_count, view_count, class_count, message, monkeypatch):
    monkeypatch.setattr(building, "fit_features", None)
    dataset = build_dataset([draw_numbers(task_count)] * view_count, np.arange(task_count))
    with pytest.raises(ValueError, match=message):
        build_model(dataset, ModelOptions(class_count=class_count))


def test_zero_weight_on_every_label_is_refused():
    with pytest.raises(ValueError, match="sample_weight is 0"):
        build_model(build_dataset([draw_numbers(4)], [0] * 4, weight=np.zeros(4)), ModelOptions())
