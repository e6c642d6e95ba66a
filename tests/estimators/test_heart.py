"""UCI Heart Disease, as the DataFrame that `read_csv` gives."""

import numpy as np
import pandas as pd
import pytest

from tests.estimators.studies import fit_estimator, predict_interval_width

pytestmark = pytest.mark.slow
VIEWS = {
    "history": ["age", "sex", "pain"],
    "resting": ["rest_*", "cholesterol", "high_sugar"],
    "exercise": ["max_rate", "angina", "st_*"],
    "imaging": ["vessels", "thallium"],
}


@pytest.fixture(scope="module")
def heart(data_directory):
    table = pd.read_csv(data_directory / "heart.csv")
    labelled = table.index.isin(table.groupby("hospital").sample(50, random_state=0).index)
    training = table.assign(disease=table["disease"].where(labelled))
    return training, table[~labelled], fit_heart(training)


def fit_heart(training):
    return fit_estimator("probit", training, "disease", views=VIEWS, task_column="hospital", draws=100)


def test_accuracy_exceeds_77_percent_with_200_labels(heart):
    _, held_out, model = heart
    assert set(model.predict(held_out)) == {"no", "yes"}
    assert model.score(held_out, "disease") > 0.77


@pytest.mark.unoptimized
def test_new_task_has_correlated_predictions_and_wider_intervals(heart):
    training, held_out, model = heart
    without, zurich = fit_heart(training[training["hospital"] != "zurich"]), held_out.query("hospital == 'zurich'")
    with pytest.warns(UserWarning, match="New task 'zurich'"):
        width, probability = predict_interval_width(without, zurich), without.predict_proba(zurich)[:, 1]
    assert width.mean() > predict_interval_width(model, zurich).mean()
    assert np.corrcoef(probability, model.predict_proba(zurich)[:, 1])[0, 1] > 0.5
