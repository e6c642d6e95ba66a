"""Texts that differ in meaning get features that a linear model can separate."""

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from bayes_m2tv.data.reading import read_rows, read_training
from bayes_m2tv.data.schema import Column, Roles
from bayes_m2tv.data.tfidf import apply_tfidf
from bayes_m2tv.data.tokens import tokenize

ENGLISH = ["patient", "seen", "today", "clinic", "visit", "notes"]
CHINESE = ["这个", "产品", "昨天", "收到", "我们", "觉得", "快递", "包装"]
HINDI = ["यह", "फिल्म", "कल", "देखी", "कहानी", "बहुत"]
THAI = ["อาหาร", "ร้าน", "วันนี้", "มาก"]


@pytest.mark.parametrize(
    ("first", "second", "fillers", "separator"),
    [
        (["good", "not bad"], ["not good", "bad"], ENGLISH, ". "),
        (["isn't very bad", "good"], ["wasn\u2019t good", "very bad"], ENGLISH, ", "),
        (["no fever, cough"], ["fever, no cough"], ENGLISH, "; "),
        (["type 1 stage 2"], ["type 2 stage 1"], ENGLISH, " "),
        (["type I"], ["type"], ENGLISH, " "),
        (["hepatitis A"], ["hepatitis B"], ENGLISH, " "),
        (["HER2+ ER-"], ["HER2- ER+"], ENGLISH, " "),
        (["👍"], ["👎"], ENGLISH, " "),
        (["很好", "不差"], ["不好", "很差"], CHINESE, ""),
        (["मिला"], ["मेला"], HINDI, " "),
        (["अच्छा", "बुरा नहीं"], ["अच्छा नहीं", "बुरा"], HINDI, " "),
        (["อร่อย"], ["ไม่อร่อย"], THAI, ""),
    ],
)
def test_phrases_are_separable(first, second, fillers, separator):
    rng = np.random.default_rng(0)
    y = np.arange(300) % 2
    texts = [
        separator.join([*rng.choice(fillers, 3), rng.choice((first, second)[label]), *rng.choice(fillers, 3)])
        for label in y
    ]
    table = pd.DataFrame({"text": texts})
    schema, data = read_training(table[:200], y[:200], Roles(text_columns="text"), classification=True)
    model = LogisticRegression(alpha=0.01).fit(data.views[0], data.y)
    assert model.score(read_rows(schema, table[200:]).views[0], y[200:]) == 1


def test_tokens_of_saved_vocabularies_do_not_change():
    tokens = tokenize("It isn't the well-known Type 2; HER2+ नमस्ते 很好")
    assert tokens == ["not known", "type", "type 2", "her2+", "her2", "नमस्ते", "很", "好", "很好"]


def test_column_without_a_tokenizer_version_uses_the_format_1_tokenizer():
    texts = ["not good, HER2+", "good type 1", "her2 type"]
    oracle = TfidfVectorizer(sublinear_tf=True, stop_words="english").fit(texts)
    column = Column("text", "text", 0.0, True, tuple(oracle.get_feature_names_out()), oracle.idf_)
    np.testing.assert_allclose(apply_tfidf(column, texts).toarray(), oracle.transform(texts).toarray())
