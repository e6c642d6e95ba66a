"""The terms whose sum is η. A new term is one file and one entry in `TERMS`."""

from bayes_m2tv.model.terms.clusters import WordClusters
from bayes_m2tv.model.terms.groups import Group
from bayes_m2tv.model.terms.intercepts import Intercept
from bayes_m2tv.model.terms.missing import Missingness
from bayes_m2tv.model.terms.ridge import PooledRidge, SparseRidge
from bayes_m2tv.model.terms.smooth import Smooth
from bayes_m2tv.model.terms.term import Term
from bayes_m2tv.model.terms.views import Views

# `Views` is first, because the model takes the amplitudes and Ψ's columns from the first term.
TERMS: dict[str, type[Term]] = {
    term.kind: term for term in (Views, Intercept, WordClusters, PooledRidge, SparseRidge, Group, Missingness, Smooth)
}
