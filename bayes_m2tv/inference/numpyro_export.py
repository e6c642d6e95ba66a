"""The model as a NumPyro function. Coefficients are non-centred, and every site has a normalised distribution."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.linalg import solve_triangular
from numpyro.distributions.transforms import AffineTransform, ExpTransform, SigmoidTransform
from scipy import sparse

from bayes_m2tv.data.dataset import Matrix
from bayes_m2tv.features.features import Design
from bayes_m2tv.inference.compiled import numerics
from bayes_m2tv.inference.numpyro_outcomes import observe_outcomes
from bayes_m2tv.model.arrays import Array
from bayes_m2tv.model.coefficients import draw_coefficients
from bayes_m2tv.model.hyperparameters import FREE_EXCESS, GAIN_SCALE, Continuous, Mixture, Structure, compute_covariance
from bayes_m2tv.model.matrix_dp import compute_allocation_probabilities, get_bartlett_freedom
from bayes_m2tv.model.model import Model
from bayes_m2tv.model.terms.term import Term
from bayes_m2tv.model.terms.views import Views

MAX_EXPORTED_VALUES = 5 * 10**7
"""Of rows × columns × outputs, plus the entries of K and Ψ."""


class _Block(NamedTuple):
    """Columns of one term, over all rows."""

    name: str
    term: Term
    values: Matrix
    scale_indices: np.ndarray
    score_basis: np.ndarray | None


def build_numpyro_model(model: Model, design: Design, labelled_rows: np.ndarray) -> Callable[..., Array]:
    """`design` has every row, and `labelled_rows` are those among them that `model.design` holds."""
    structure, first_row = model.structure, design.take(slice(1))
    dense = [columns for term in model.terms if not sparse.issparse(columns := term.compute_columns(first_row))]
    size = len(design) * sum(columns.shape[1] for columns in dense) * model.likelihood.output_count
    size += model.task_count**2 + (len(design.views) * len(structure.views.block)) ** 2
    if size > MAX_EXPORTED_VALUES:
        raise ValueError(
            f"numpyro_model supports up to {MAX_EXPORTED_VALUES:,} values in the terms' columns, K and Ψ; "
            f"got {size:,}. Pass fewer rows, or lower rank."
        )
    blocks = [block for term in model.terms for block in _build_blocks(term, design)]

    def run_model(y: Array | None = model.outcomes.y) -> Array:
        """`y` has one value for each label. With y=None the outcomes are drawn, as `Predictive` needs."""
        continuous, mixture = sample_hyperparameters(structure)
        covariance = compute_covariance(structure, continuous, mixture)
        numpyro.deterministic("beta", covariance.beta.mean())
        numpyro.deterministic("task_kernel", covariance.tasks.to_matrix())
        numpyro.deterministic("view_covariance", covariance.views.to_matrix())
        eta = jnp.zeros((model.likelihood.output_count, len(design)))
        for name, term, values, scale_indices, score_basis in blocks:
            sample_normal = partial(_sample_part, name)
            coefficients = draw_coefficients(model, term, scale_indices, score_basis, covariance, sample_normal)
            eta += _multiply_columns(values, coefficients, design.task)
        numpyro.deterministic("eta", result := eta[0] if len(eta) == 1 else eta.T)
        eta, noise, task = eta[:, labelled_rows], covariance.noise, model.design.task
        if covariance.errors is not None and model.error_subject is not None:
            subjects, subject_index = np.unique(model.error_subject, return_inverse=True)
            white = _sample_normal("subject errors", (len(subjects), structure.kernel_rank))
            eta += (covariance.errors.shared[task] * white[subject_index]).sum(1)
            noise = jnp.hypot(covariance.errors.own, noise)
        observe_outcomes(model, eta, noise[task], continuous.likelihood_parameters, y)
        return result

    return run_model


def compute_log_hyperpriors(structure: Structure, draws: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The log prior density, in each draw, of each top-level hyperparameter that the model has."""

    def compute_log_densities() -> dict[str, jax.Array]:
        values = draws | {"scales": draws["scales"] / draws["gain"].prod(-1, keepdims=True)}
        return {name: prior.to_event().log_prob(values[name]) for name, prior in _build_hyperpriors(structure).items()}

    with numerics():
        return jax.tree.map(np.asarray, jax.jit(compute_log_densities)())


def _build_blocks(term: Term, design: Design) -> list[_Block]:
    values = term.compute_columns(design)
    score_basis = term.get_score_basis() if isinstance(term, Views) else None
    # netCDF takes a slash in a name for a group.
    name = term.name.replace("/", " ")
    blocks = [_Block(name, term, values, term.get_scale_indices(values.shape[1]), score_basis)]
    for index, prior in enumerate(term.compute_prior_columns(design)):
        blocks.append(
            _Block(f"{name} unlabelled {index}", term, prior.values, np.full(len(prior.keys), prior.scale_index), None)
        )
    return blocks


def _multiply_columns(
    values: Matrix, coefficients: Annotated[Array, "outputs tasks|1 columns"], task: np.ndarray
) -> Annotated[Array, "outputs rows"]:
    if sparse.issparse(values):
        entries = values.tocoo()
        return (
            jnp.zeros((len(coefficients), len(task)))
            .at[:, entries.row]
            .add(entries.data * coefficients[:, 0, entries.col])
        )
    return coefficients[:, 0] @ values.T if coefficients.shape[1] == 1 else (coefficients[:, task] * values).sum(-1)


def _build_hyperpriors(structure: Structure) -> dict[str, dist.Distribution]:
    """The independent priors, by their names in `Posterior.draws`. That of "scales" is before the gain."""
    priors = {
        "scales": _build_scale_prior(structure.scale_prior, structure.scale_power),
        "decay": dist.Normal(*structure.decay_prior).expand(structure.views.block.shape[1:]),
        "sigma2": dist.TransformedDistribution(dist.Logistic(np.log(structure.sigma2_median), 1.0), ExpTransform()),
        "alpha": dist.Exponential(structure.concentration_rate),
        "pi": dist.Beta(*structure.spike_prior),
    }
    if structure.has_gain:
        priors["gain"] = dist.Weibull(np.full(1, GAIN_SCALE), 2.0)
    if structure.has_noise:
        priors["noise_scales"] = _build_scale_prior(structure.noise_prior, structure.noise_power)
    if structure.likelihood_prior.size:
        priors["likelihood_parameters"] = dist.Normal(*structure.likelihood_prior)
    return priors


def sample_hyperparameters(structure: Structure) -> tuple[Continuous, Mixture]:
    values: dict[str, Array] = dict.fromkeys(("gain", "noise_scales", "likelihood_parameters"), jnp.zeros(0))
    priors = _build_hyperpriors(structure)
    scales = _sample_array("scales before gain" if structure.has_gain else "scales", priors.pop("scales"))
    values |= {name: _sample_array(name, prior) for name, prior in priors.items()}
    values["scales"] = numpyro.deterministic("scales", scales * values["gain"]) if structure.has_gain else scales
    mixture = _sample_mixture(structure, values.pop("alpha"), values.pop("pi"))
    deviations = _sample_normal("noise deviations white", (structure.task_count * structure.has_noise,))
    continuous = Continuous(
        **values,
        free_roots=_sample_roots("free kernels", structure.free_shape, FREE_EXCESS),
        noise_deviations=deviations * values["noise_scales"][1:].sum(),
        atom_roots=_sample_roots("atoms", structure.atom_shape, float(structure.atom_freedom)),
    )
    return continuous, mixture


def _sample_mixture(structure: Structure, alpha: Array, pi: Array) -> Mixture:
    views, atom_count = structure.views, structure.atom_count
    # Beta(1, α) variates round to 1 when α is small, so they are derived from exponential ones.
    exponentials = _sample_array(
        "stick exponentials", dist.Exponential().expand((views.membership.shape[1], atom_count - 1))
    )
    sticks = -jnp.expm1(-exponentials / alpha)
    with numpyro.plate("pair", len(views.pairs)):
        allocation = numpyro.sample(
            "allocation", dist.Categorical(compute_allocation_probabilities(sticks, views.pairs))
        )
    with numpyro.plate("atom", atom_count):
        is_spiked = jnp.asarray(numpyro.sample("is_spiked", dist.Bernoulli(pi)), bool)
    numpyro.deterministic("spike", is_spiked[allocation])
    return Mixture(jnp.asarray(allocation), is_spiked, sticks, alpha, pi)


def _sample_array(name: str, distribution: dist.Distribution) -> Array:
    """One site for the whole array, and none for an empty one."""
    if 0 in distribution.batch_shape:
        return jnp.zeros(distribution.batch_shape)
    return jnp.asarray(numpyro.sample(name, distribution.to_event()))


def _sample_normal(name: str, shape: tuple[int, ...]) -> Array:
    return _sample_array(name, dist.Normal().expand(shape))


def _sample_part(name: str, part: str, shape: tuple[int, ...]) -> Array:
    return _sample_normal(f"{name} {part}", shape)


def _build_scale_prior(prior: np.ndarray, power: np.ndarray) -> dist.Distribution:
    """(a / prior)² / 3 ~ BetaPrime(power / 2, 3 / 2), which is the odds of a Beta variable."""
    transforms = [SigmoidTransform().inv, AffineTransform(np.log(prior * np.sqrt(3)), 0.5), ExpTransform()]
    return dist.TransformedDistribution(dist.Beta(power / 2, 3 / 2), transforms)


def _sample_roots(name: str, shape: tuple[int, int, int], excess: float) -> Array:
    """Roots of inverse-Wishart matrices of mean I, by Bartlett's decomposition."""
    count, size, _ = shape
    if not count:
        return jnp.zeros(0)
    rows, columns = np.tril_indices(size, -1)
    squares = _sample_array(f"{name} diagonal", dist.Chi2(get_bartlett_freedom(size, excess)).expand((count, size)))
    below = _sample_normal(f"{name} off-diagonal", (count, len(rows)))
    bartlett = (jnp.sqrt(squares)[..., None] * np.eye(size)).at[:, rows, columns].set(below)
    return solve_triangular(bartlett, jnp.broadcast_to(np.eye(size), shape), lower=True) * np.sqrt(excess - 1)
