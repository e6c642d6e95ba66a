"""From a saved file to a fitted estimator."""

from bayes_m2tv.data.files.writing import FilePath
from bayes_m2tv.estimators.classifier import M2TVClassifier
from bayes_m2tv.estimators.regressor import M2TVRegressor
from bayes_m2tv.serialization.archive import NewerFormatError, translate_load_errors
from bayes_m2tv.serialization.models import read_model


def load(path: FilePath) -> M2TVClassifier | M2TVRegressor:
    """Open a model that `save` wrote. The file holds arrays and JSON only, so opening it runs none of its content."""
    saved = read_model(path)
    with translate_load_errors(path):
        model = M2TVRegressor() if saved.schema.classes is None else M2TVClassifier()
        if unknown := saved.options.keys() - model.get_params(deep=False).keys():
            raise NewerFormatError(f"with the unknown option {min(unknown)!r}")
    model.set_params(**saved.options)
    model.schema_, model.fit_ = saved.schema, saved.fit
    model.converged_, model.interrupted_ = saved.converged, saved.interrupted
    return model
