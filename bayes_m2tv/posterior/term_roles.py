"""The part that each term plays in the tables. A new term needs no entry: it is reported under its own name."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from bayes_m2tv.data.dataset import to_dense
from bayes_m2tv.data.schema import Schema
from bayes_m2tv.model.model import Model
from bayes_m2tv.model.terms import Group, Intercept, Term


def find_extra_terms(model: Model) -> list[Term]:
    """The terms other than the intercepts and the views' slopes."""
    return [term for term in model.terms if not term.is_linear_in_views and not isinstance(term, Intercept)]


def find_nonlinear_terms(model: Model) -> list[Term]:
    """The extra terms whose columns change with the values of the scaled views."""
    design = model.design.take(slice(1))
    # Adding a sparse row keeps each view's storage format.
    views = (replace(view, values=view.values + sparse.csr_array(np.ones(view.values.shape))) for view in design.views)
    shifted = replace(design, views=tuple(views))
    return [
        term
        for term in find_extra_terms(model)
        if not np.array_equal(to_dense(term.compute_columns(design)), to_dense(term.compute_columns(shifted)))
    ]


def get_group_name(term: Group, schema: Schema) -> str:
    """The user's name of the column whose levels `term` has."""
    column = (*schema.group_columns, schema.subject_column)[term.index]
    return "subject" if column is None else str(column)


def get_importance_label(term: Term, schema: Schema) -> str:
    """An extra term's row in `view_importance`, such as "(smooth)" or "(group school)"."""
    return f"(group {get_group_name(term, schema)})" if isinstance(term, Group) else f"({term.name})"


def get_variance_source(term: Term) -> str:
    """A term's row in `decompose_variance`. The views' rows are split off from "task slopes"."""
    if isinstance(term, Group):
        return term.name.replace("group ", "group: ", 1)
    return "tasks" if isinstance(term, Intercept) else "task slopes" if term.is_linear_in_views else term.name
