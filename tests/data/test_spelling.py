"""Unicode normalization of labels."""

import warnings

import numpy as np
import pytest

from bayes_m2tv.data.reading import read_rows, read_training
from bayes_m2tv.data.schema import Roles


@pytest.mark.parametrize("spelling", ["Zu\u0308rich 1", "Ｚüｒｉｃｈ\u3000１", "ZU\u0308RICH\u00a01"])
def test_unicode_variants_match_same_task(spelling):
    X, tasks = np.arange(4.0)[:, None], ["Zurich 1", "Zürich 1", "Zürich 1", spelling]
    with pytest.warns(UserWarning, match="spellings are merged"):
        schema, _ = read_training(X, [0, 1, 0, 1], Roles(), task=tasks, classification=True)
    assert schema.task_names == ("Zurich 1", "Zürich 1")
    with warnings.catch_warnings(action="error"):
        assert read_rows(schema, X, task=spelling).task.tolist() == [1] * 4
