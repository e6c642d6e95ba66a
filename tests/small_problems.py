"""Small models that together have every term and solver. Tests reach the core's builders through this module."""

from dataclasses import replace
from functools import cache
from unittest.mock import patch

import jax
import numpy as np
from scipy import sparse
from scipy.optimize import newton

from bayes_m2tv.data.dataset import Dataset
from bayes_m2tv.inference import layout as layout_module
from bayes_m2tv.inference.coordinates import unconstrain_bartlett
from bayes_m2tv.model import building
from bayes_m2tv.model.hyperparameters import FREE_EXCESS, draw_continuous, draw_mixture
from bayes_m2tv.model.likelihoods import LIKELIHOODS
from bayes_m2tv.model.prior import Prior

# Labels say little under this prior, so chains that redraw them mix. No constant is a default or equal to another.
LIGHT = Prior(
    amplitude=0.6,
    word_amplitude=0.45,
    mixed_kinds=(0.8, 0.65),
    ridge=0.4,
    clusters=0.55,
    task_intercept=0.52,
    intercept=0.58,
    group=0.7,
    smooth=0.62,
    missing=0.9,
    noise=1.2,
    noise_spread=0.075,
    decay=(0.65, 0.5),
    coupling=0.75,
    concentration_rate=0.85,
    spike=(1.5, 3.0),
    atom_freedom=4.0,
)


def build_dataset(views, task, y=None, **fields):
    task = np.asarray(task)
    y = np.zeros(len(task)) if y is None else y
    return Dataset(tuple(views), task, tuple(range(task.max() + 1)), fields.pop("subject", None), y, **fields)


def draw_word_counts(rng, topic, width=120):
    """From two topics."""
    rates = rng.gamma(0.3, 0.6, (2, width))
    return sparse.csr_array(rng.poisson(rates[topic]).astype(float))


def build_word_dataset(rng):
    """Words between two views of numbers. Task 1 lacks a view, and task 2 has no label."""
    task, numbers = np.repeat(np.arange(4), 24), rng.standard_normal((96, 4))
    numbers[task == 1, :2] = np.nan
    y = np.where(np.tile(np.arange(24), 4) < np.array([6, 2, 0, 4])[task], rng.standard_normal(96), np.nan)
    return build_dataset([numbers[:, :2], draw_word_counts(rng, rng.integers(2, size=96)), numbers[:, 2:]], task, y)


def build_grouped_dataset(rng):
    """A curved outcome with weights, missing features and two crossed groups. Tasks differ in size and are shuffled."""
    task, numbers = rng.permutation(np.repeat(np.arange(3), [21, 11, 4])), rng.standard_normal((36, 3))
    y = 2 * numbers[:, 0] ** 2 + 0.1 * rng.standard_normal(36)
    numbers[::5, 2] = np.nan
    groups = (np.arange(36) % 5, rng.integers(3, size=36))
    return build_dataset([numbers[:, :1], numbers[:, 1:]], task, y, groups=groups, weight=rng.uniform(0.5, 2, 36))


def build_panel_dataset(rng, subject_count=7):
    """Three outcomes of the same subjects, with four missing cells."""
    numbers, y = np.tile(rng.standard_normal((subject_count, 3)), (3, 1)), rng.standard_normal(3 * subject_count)
    y[[0, 3, subject_count + 3, -1]] = np.nan
    task, subject = np.divmod(np.arange(len(y)), subject_count)
    return build_dataset([numbers[:, :1], numbers[:, 1:]], task, y, subject=subject)


def build_small_model(dataset, ridge_form="kernel", **options):
    """The tasks' graph is a path, which gives K's shared part a rank above 1."""
    links = np.diag(1.0 + np.arange(len(dataset.task_names) - 1), 1)
    defaults = {"family": "gaussian", "prior": LIGHT, "rank": 2, "truncation": 3, "adjacency": links + links.T}
    defaults["group_names"] = tuple(range(len(dataset.groups)))
    # The other forms are chosen only with thousands of labels.
    with patch.object(building, "_choose_ridge_form", lambda *_: ridge_form):
        model = building.build_model(dataset, building.ModelOptions(**defaults | options)).model
    return replace(
        model, terms=tuple(_truncate_smooth(term) if term.kind == "smooth" else term for term in model.terms)
    )


def _truncate_smooth(term, width=2):
    parts = tuple(part[:, :width] for part in term.linear_parts)
    return replace(term, projection=term.projection[:, :width], linear_parts=parts, centre=term.centre[:width])


@cache
def get_small_model(name):
    rng = np.random.default_rng(0)
    match name:
        case "words":
            return build_small_model(build_word_dataset(rng))
        case "sparse ridge":
            return build_small_model(build_word_dataset(rng), "sparse")
        case "groups":
            return build_small_model(build_grouped_dataset(rng))
        case "pooled ridge":
            return build_small_model(build_grouped_dataset(rng), "pooled")
        case "panel":
            return build_small_model(build_panel_dataset(rng), several_outcomes=True)
        case "subjects" | "binary subjects":
            # Subjects span tasks, with other features in each, and repeat within a task.
            dataset = replace(build_word_dataset(rng), subject=np.arange(96) % 24 % 4)
            if name == "subjects":
                return build_small_model(dataset)
            return build_small_model(replace(dataset, y=np.sign(dataset.y).clip(0)), family="binary", class_count=2)
    raise KeyError(name)


def build_likelihood(family, **fields):
    """With fixed units, so that the encoding does not depend on the labels."""
    units = {"centre": np.zeros(1), "scale": np.ones(1), "lower": -np.inf, "upper": np.inf}
    units["is_censored_at_bounds"] = False
    amounts = units | {"lower": 0.0, "power": 0.0, "shift": 0.0}
    defaults = {
        "gaussian": units,
        "student": units,
        "positive": amounts,
        "survival": amounts,
        "count": {"rate": np.array(1.5)},
        "ordinal": {"quantiles": np.array([-0.9, -0.1, 0.4, 1.2])},
        "multinomial": {"class_count": 3},
        "binary": {},
    }
    return LIKELIHOODS[family](**defaults[family] | fields)


def build_small_layout(model, solver, is_indexed=False, compress=False):
    """`is_indexed` keeps sparse terms outside the solver, however few levels they have."""
    with patch.object(layout_module, "_MAX_DENSE_LEVELS", 0 if is_indexed else np.inf):
        return layout_module.build_layout(model, solver, compress)


def draw_hyperparameters(structure, seed=0):
    """One draw from the prior, with one spiked atom and the pairs spread over all atoms."""
    rng = np.random.default_rng(seed)
    draws = draw_continuous(rng, structure, 1), draw_mixture(rng, structure, 1)
    continuous, mixture = jax.tree.map(lambda field: field[0], draws)
    allocation = np.arange(len(mixture.allocation)) % structure.atom_count
    return continuous, mixture._replace(allocation=allocation, is_spiked=np.arange(structure.atom_count) == 1)


def compute_positions(structure, continuous):
    """The inverse of `constrain_position`, for `continuous` with a leading axis of draws."""

    def unconstrain_roots(roots, excess):
        bartlett = np.linalg.inv(roots.reshape(-1, *roots.shape[2:])) * np.sqrt(excess - 1)
        return unconstrain_bartlett(bartlett, excess).reshape(len(roots), -1)

    def unconstrain_scales(ratios, power):
        warped = np.log(np.expm1(3 * np.arcsinh(ratios / 3)))
        return (
            newton(lambda x: x - 0.4 / power * np.logaddexp(0, -x) ** 2 - warped, np.zeros(ratios.shape))
            if ratios.size
            else ratios
        )

    deviations, free = continuous.noise_deviations, continuous.free_roots
    if structure.has_noise:
        spread = continuous.noise_scales[:, 1:]
        deviations = deviations / spread * np.sqrt(1 + 2 * structure.label_counts * spread**2)
    return np.hstack(
        [
            unconstrain_scales(
                continuous.scales / structure.scale_prior / continuous.gain.prod(1, keepdims=True),
                structure.scale_power,
            ),
            unconstrain_scales(continuous.noise_scales / structure.noise_prior, structure.noise_power),
            np.log(continuous.gain),
            (continuous.decay - structure.decay_prior[0]) / structure.decay_prior[1],
            (continuous.likelihood_parameters - structure.likelihood_prior[0]) / structure.likelihood_prior[1],
            np.arcsinh(np.log(continuous.sigma2 / structure.sigma2_median) / 3.4) / 0.47,
            unconstrain_roots(free, FREE_EXCESS) if structure.has_free_kernels else free,
            deviations,
            unconstrain_roots(continuous.atom_roots, structure.atom_freedom),
        ]
    )
