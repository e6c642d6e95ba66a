"""A fit as sections of the manifest. The names of the fields that `Fit` reaches are the saved format."""

from collections.abc import Mapping

import numpy as np

from bayes_m2tv.model.likelihoods import LIKELIHOODS
from bayes_m2tv.model.likelihoods.likelihood import Likelihood
from bayes_m2tv.model.terms import TERMS
from bayes_m2tv.model.terms.term import Term
from bayes_m2tv.posterior.posterior import Fit, Posterior
from bayes_m2tv.serialization.archive import Json
from bayes_m2tv.serialization.encoding import Decoder, Encoder
from bayes_m2tv.serialization.format_1.likelihoods import OneVsRest, SmoothedBinary
from bayes_m2tv.serialization.format_1.posterior import ConvertedPosterior
from bayes_m2tv.serialization.records import RecordDecoder, RecordEncoder, Variants, get_field_annotations


def build_encoder() -> RecordEncoder:
    return RecordEncoder(Encoder(), _list_variants())


def build_decoder(arrays: Mapping[str, np.ndarray]) -> RecordDecoder:
    return RecordDecoder(Decoder(arrays), _list_variants())


def encode_fit(encoder: RecordEncoder, fit: Fit) -> dict[str, Json]:
    """The posterior's arrays have no prefix: they are named `draws/...` and `model/...`."""
    return {
        name: encoder.encode(getattr(fit, name), annotation, "" if annotation is Posterior else name)
        for name, annotation in get_field_annotations(Fit).items()
    }


def _list_variants() -> dict[type, Variants]:
    return {
        Term: Variants("kind", TERMS),
        Likelihood: Variants("family", LIKELIHOODS | {"smoothed_binary": SmoothedBinary, "one_vs_rest": OneVsRest}),
        Posterior: Variants("predictor", {"terms": Posterior, "converted": ConvertedPosterior}),
    }
