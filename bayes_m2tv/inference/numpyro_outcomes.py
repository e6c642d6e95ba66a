"""Each family as a NumPyro distribution of the outcome in the user's units. A class is its index in `classes_`."""

from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import log_ndtr

from bayes_m2tv.model.arrays import Array
from bayes_m2tv.model.likelihoods.count import Count
from bayes_m2tv.model.likelihoods.gaussian import Gaussian
from bayes_m2tv.model.likelihoods.likelihood import Outcomes
from bayes_m2tv.model.likelihoods.positive import Positive
from bayes_m2tv.model.likelihoods.student import Student
from bayes_m2tv.model.model import Model


def observe_outcomes(
    model: Model, eta: Annotated[Array, "outputs labels"], noise: Array, parameters: Array, y: Array | None
) -> None:
    """The site `y`. For classes and counts a weight is the site's scale, and for other numbers a precision."""
    likelihood, outcomes = model.likelihood, model.outcomes
    distribution: dist.Distribution
    if isinstance(likelihood, Gaussian):
        sd = noise / np.sqrt(outcomes.weight)
        errors = (
            dist.StudentT(1 + jnp.exp(parameters[0]), eta[0], sd)
            if isinstance(likelihood, Student)
            else dist.Normal(eta[0], sd)
        )
        distribution = _Decoded(errors, likelihood, outcomes)
    elif isinstance(likelihood, Count):
        distribution = dist.NegativeBinomial2(
            jnp.exp(eta[0]) * likelihood.rate * outcomes.exposure, jnp.exp(parameters[0])
        )
    else:
        # An ordinal outcome has two more classes than it has gaps between cutpoints.
        class_count = max(likelihood.output_count, len(parameters) + 2)
        ones = np.ones(len(outcomes.y))
        labels = (likelihood.encode(outcomes._replace(y=index * ones, weight=ones)) for index in range(class_count))
        logits = [likelihood.compute_log_density(each, eta, noise, parameters) for each in labels]
        distribution, y = dist.Categorical(logits=jnp.stack(logits, -1)), None if y is None else jnp.asarray(y, int)
    scale = 1.0 if isinstance(likelihood, Gaussian) else outcomes.weight
    with numpyro.plate("row", len(outcomes.y)), numpyro.handlers.scale(scale=scale):
        numpyro.sample("y", distribution, obs=y)


class _Decoded(dist.Distribution):
    """The outcome whose standardised value has the distribution `errors`. A censored label has its tail probability."""

    support = dist.constraints.real
    pytree_data_fields = ("errors", "likelihood", "outcomes")

    def __init__(self, errors: dist.Normal | dist.StudentT, likelihood: Gaussian, outcomes: Outcomes) -> None:
        self.errors, self.likelihood, self.outcomes = errors, likelihood, outcomes
        super().__init__(errors.batch_shape)

    def sample(self, key: jax.Array | None, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        likelihood = self.likelihood
        centre, scale = likelihood.get_units(self.outcomes.task)
        y = centre + scale * jnp.asarray(self.errors.sample(key, sample_shape))
        if isinstance(likelihood, Positive):
            power = likelihood.power
            y = (jnp.maximum(1 + power * y, 0) ** (1 / power) if power else jnp.exp(y)) - likelihood.shift
        return jnp.clip(y, likelihood.lower, likelihood.upper)

    def log_prob(self, value: jax.typing.ArrayLike, intermediates: object = None) -> jax.Array:
        likelihood, y = self.likelihood, jnp.asarray(value)
        centre, scale = likelihood.get_units(self.outcomes.task)
        z, log_jacobian = y, -jnp.log(scale)
        if isinstance(likelihood, Positive):
            power, shifted = likelihood.power, y + likelihood.shift
            z = (shifted**power - 1) / power if power else jnp.log(shifted)
            log_jacobian += (power - 1) * jnp.log(shifted)
        z = (z - centre) / scale
        density = self.errors.log_prob(z) + log_jacobian
        if isinstance(likelihood, Student) or likelihood.is_gaussian:
            return density
        at_bound = (1.0 * (y >= likelihood.upper) - (y <= likelihood.lower)) * likelihood.is_censored_at_bounds
        side = jnp.where(self.outcomes.event > 0, at_bound, 1.0)
        return jnp.where(side == 0, density, log_ndtr(side * (self.errors.loc - z) / self.errors.scale))
