"""How the outcome is distributed around η. A new family is one file and one entry in `LIKELIHOODS`."""

from bayes_m2tv.model.likelihoods.binary import Binary
from bayes_m2tv.model.likelihoods.count import Count
from bayes_m2tv.model.likelihoods.gaussian import Gaussian
from bayes_m2tv.model.likelihoods.likelihood import Likelihood
from bayes_m2tv.model.likelihoods.multinomial import Multinomial
from bayes_m2tv.model.likelihoods.ordinal import Ordinal
from bayes_m2tv.model.likelihoods.positive import Positive, Survival
from bayes_m2tv.model.likelihoods.student import Student

LIKELIHOODS: dict[str, type[Likelihood]] = {
    likelihood.family: likelihood
    for likelihood in (Gaussian, Student, Positive, Count, Survival, Binary, Ordinal, Multinomial)
}
