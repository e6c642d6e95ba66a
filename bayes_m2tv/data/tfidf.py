"""Text as tf-idf weights, with the vocabulary kept as plain data."""

import numpy as np
from scipy import sparse
lazy from sklearn.feature_extraction.text import TfidfVectorizer

from bayes_m2tv.data.schema import Column
from bayes_m2tv.data.tokens import tokenize

_TOKENIZER_OPTIONS: dict[int, dict[str, object]] = {1: {"stop_words": "english"}, 2: {"analyzer": tokenize}}


def learn_tfidf(texts: list[str]) -> tuple[tuple[str, ...], np.ndarray, sparse.csr_array]:
    """The vocabulary, its inverse document frequencies and the texts' weights. The vocabulary may be empty."""
    # A tiny corpus may repeat no word; scikit-learn raises ValueError for an empty vocabulary.
    for min_df in (2, 1):
        vectorizer = TfidfVectorizer(analyzer=tokenize, sublinear_tf=True, min_df=min_df)
        try:
            weights = sparse.csr_array(vectorizer.fit_transform(texts))
        except ValueError:
            continue
        weights.sum_duplicates()
        return tuple(vectorizer.get_feature_names_out().tolist()), vectorizer.idf_, weights
    return (), np.empty(0), sparse.csr_array((len(texts), 0))


def apply_tfidf(column: Column, texts: list[str]) -> sparse.csr_array:
    """The weights of new texts, tokenized as in fitting; words outside the vocabulary are skipped."""
    options = _TOKENIZER_OPTIONS[column.tokenizer_version]
    vectorizer = TfidfVectorizer(vocabulary=column.levels, sublinear_tf=True, **options)
    vectorizer.idf_ = column.idf
    return sparse.csr_array(vectorizer.transform(texts))
