"""The real data sets of the benchmarks, read from the directory named by BAYES_M2TV_DATA.

| name | data | credit |
|---|---|---|
| news-p1, news-p2, news-p3 | 20 Newsgroups, two pairs of groups each | Ken Lang |
| webkb | course pages of four universities | Blum and Mitchell 1998, CMU WebKB |
| spam-a, spam-b | 3 and 15 inboxes | Steffen Bickel, ECML-PKDD 2006 discovery challenge |
| heart | patients of four hospitals | Janosi, Steinbrunn, Pfisterer and Detrano, UCI Heart Disease, CC BY 4.0 |
| landmine | radar readings of 29 fields | Xue, Liao, Carin and Krishnapuram 2007 |
| school | exam scores in 139 schools | Inner London Education Authority; coded by Argyriou, Evgeniou and Pontil |
| gdsc | 7 drugs on the same cell lines | Garnett et al. 2012, as prepared for the R package BayesSUR |
| visits | counts of doctor visits in 4 regions | Deb and Trivedi 1997 |
| star | maths scores in schools, with teachers and pupils as groups | Word et al. 1990, Project STAR |
"""

import os
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import load_svmlight_file
from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer

from bayes_m2tv import split_vocabulary

# Each task is a positive and a negative group.
NEWS_TASKS = {
    "news-p1": [("comp.graphics", "rec.autos"), ("comp.os.ms-windows.misc", "rec.motorcycles")],
    "news-p2": [("comp.sys.ibm.pc.hardware", "sci.med"), ("comp.sys.mac.hardware", "sci.space")],
    "news-p3": [("rec.autos", "talk.politics.mideast"), ("rec.motorcycles", "talk.politics.guns")],
}
HEART_VIEWS = {
    "history": ["age", "sex", "pain"],
    "resting": ["rest_bp", "cholesterol", "high_sugar", "rest_ecg"],
    "exercise": ["max_rate", "angina", "st_depression", "st_slope"],
    "imaging": ["vessels", "thallium"],
}
SCHOOL_VIEWS = {
    "pupil": ["year", "gender", "band", "ethnicity"],
    "school": ["free_meals", "top_band", "intake", "denomination"],
}
VISITS_VIEWS = {
    "health": ["health", "chronic_conditions", "daily_activities"],
    "demography": ["age", "african_american", "gender", "married"],
    "economy": ["school_years", "income", "employed", "private_insurance", "medicaid"],
}
STAR_VIEWS = {"pupil": ["sex", "ethnicity", "free_lunch"], "class": ["grade", "class_type"]}


@dataclass(frozen=True)
class Case:
    """A row for each example. A view is a CSR matrix, or a dense array with NaN for a missing value."""

    views: dict
    task: np.ndarray
    y: np.ndarray
    kind: str
    """One of binary, number and count."""
    subject: np.ndarray | None = None
    groups: dict = field(default_factory=dict)
    """Each row's level code in each group column."""

    def sample_labelled(self, size, seed):
        """A mask of `size` rows in each task, or of that share of its rows if `size` is below 1.

        Classes keep their proportions within a task, with at least one row of each.
        """
        rng = np.random.default_rng(seed)
        chosen = []
        for rows in (np.flatnonzero(self.task == name) for name in np.unique(self.task)):
            count = int(size) if size >= 1 else max(round(len(rows) * size), 2)
            quotas = [(rows, count)]
            if self.kind == "binary":
                positive = self.y[rows] == 1
                ones = min(max(round(count * positive.mean()), 1), count - 1)
                quotas = [(rows[positive], ones), (rows[~positive], count - ones)]
            chosen += [rng.permutation(pool)[:quota] for pool, quota in quotas]
        return np.isin(np.arange(len(self.y)), np.concatenate(chosen))


def get_data_path(name):
    if "BAYES_M2TV_DATA" not in os.environ:
        raise SystemExit(f"Set BAYES_M2TV_DATA to the directory that holds {name}.")
    return Path(os.environ["BAYES_M2TV_DATA"]) / name


@cache
def load_case(name):
    loaders = {name: partial(_load_news, pairs) for name, pairs in NEWS_TASKS.items()}
    loaders |= {name: partial(_load_spam, name) for name in ("spam-a", "spam-b")}
    loaders |= {"webkb": _load_webkb, "heart": _load_heart, "landmine": _load_landmine, "school": _load_school}
    loaders |= {"gdsc": _load_gdsc, "visits": _load_visits, "star": _load_star}
    if name not in loaders:
        raise SystemExit(f"There is no data set {name!r}. Choose from {', '.join(loaders)}.")
    return loaders[name]()


def _load_news(pairs):
    posts = pd.read_csv(get_data_path("newsgroups.csv.gz"))
    task_of = {group: f"t{number}" for number, pair in enumerate(pairs, 1) for group in pair}
    posts = posts[posts["group"].isin(task_of)]
    task = posts["group"].map(task_of).to_numpy(str)
    y = posts["group"].isin([positive for positive, _ in pairs]).to_numpy(int)
    words = _compute_tfidf(posts["subject"].str.cat(posts["body"], sep=" ", na_rep=""))
    return Case(_split_words(words, task), task, y, "binary")


def _load_spam(name):
    counts, signs, inbox = load_svmlight_file(get_data_path(f"{name}.svm.gz"), query_id=True)
    repeated = np.flatnonzero(counts.getnnz(axis=0) > 1)
    words = TfidfTransformer(sublinear_tf=True).fit_transform(counts[:, repeated])
    return Case(_split_words(words, inbox), inbox, np.where(signs > 0, 1, 0), "binary")


def _load_webkb():
    pages = pd.read_csv(get_data_path("webkb.csv.gz"))
    views = {part: _compute_tfidf(pages[part].fillna("")) for part in ("page", "anchors", "title")}
    return Case(views, pages["university"].to_numpy(str), pages["kind"].eq("course").to_numpy(int), "binary")


def _load_heart():
    patients = pd.read_csv(get_data_path("heart.csv"), na_values="?")
    ill = patients["disease"].eq("yes").to_numpy(int)
    return Case(_encode_views(patients, HEART_VIEWS), patients["hospital"].to_numpy(str), ill, "binary")


def _load_landmine():
    objects = pd.read_csv(get_data_path("landmine.csv.gz"))
    stems = {"moments": ["moment"], "correlations": ["correlation"], "energy": ["energy", "spatial"]}
    columns = {view: [c for c in objects if any(stem in c for stem in stems[view])] for view in stems}
    task, y = objects["field"].to_numpy(str), objects["mine"].to_numpy(int)
    return Case(_encode_views(objects, columns), task, y, "binary")


def _load_school():
    pupils = pd.read_csv(get_data_path("school.csv.gz"))
    task, y = pupils["school"].to_numpy().astype(str), pupils["score"].to_numpy(float)
    return Case(_encode_views(pupils, SCHOOL_VIEWS), task, y, "number")


def _load_gdsc():
    """Long form: every cell line has a row for each drug."""
    lines = pd.read_csv(get_data_path("gdsc.csv.gz"))
    kinds = ("tissue", "expression", "copies", "mutation", "response")
    columns = {kind: [c for c in lines if c.startswith(f"{kind}_")] for kind in kinds}
    responses = lines[columns.pop("response")].melt(var_name="drug", ignore_index=False)
    line = responses.index.to_numpy()
    views = {name: matrix[line] for name, matrix in _encode_views(lines, columns).items()}
    task, y = responses["drug"].to_numpy(str), responses["value"].to_numpy(float)
    return Case(views, task, y, "number", subject=line)


def _load_visits():
    people = pd.read_csv(get_data_path("doctor_visits.csv.gz"))
    return Case(
        _encode_views(people, VISITS_VIEWS), people["region"].to_numpy(str), people["visits"].to_numpy(float), "count"
    )


def _load_star():
    tests = pd.read_csv(get_data_path("star.csv.gz")).dropna(subset="math")
    groups = {name: pd.factorize(tests[name], use_na_sentinel=False)[0] for name in ("teacher", "pupil")}
    task, y = tests["school"].to_numpy().astype(str), tests["math"].to_numpy(float)
    return Case(_encode_views(tests, STAR_VIEWS), task, y, "number", groups=groups)


def _compute_tfidf(texts):
    return TfidfVectorizer(stop_words="english", min_df=2, sublinear_tf=True).fit_transform(texts)


def _split_words(words, task):
    return {name: sparse.csr_matrix(view) for name, view in split_vocabulary(words, task).items()}


def _encode_views(table, views):
    return {view: np.column_stack([_encode_column(table[name]) for name in names]) for view, names in views.items()}


def _encode_column(column):
    """A numeric column as it is; any other as indicators, all NaN where the value is missing."""
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(float)
    return pd.get_dummies(column, dtype=float).mask(column.isna(), axis=0).to_numpy()
