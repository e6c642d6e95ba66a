"""The labels' covariance, written densely from the model's definition. It shares no linear algebra with the package."""

from itertools import product

import numpy as np
from scipy import sparse

from bayes_m2tv.model.hyperparameters import INDEPENDENT_ERROR_SHARE, NOISE_FLOOR


def compute_dense_kernel(adjacency, component, sigma2):
    """K = [β(Δ + I/σ²)]⁻¹, with the β that gives each connected component mean diagonal 1."""
    kernel = np.linalg.inv(np.diag(adjacency.sum(1) + 1 / sigma2) - adjacency)
    for label in set(component):
        kernel[component == label] /= kernel.diagonal()[component == label].mean()
    return kernel


def compute_task_kernels(model, continuous):
    """K, and then K_ε if the model has it."""
    adjacency = model.graph.root @ model.graph.root.T
    kernels = [compute_dense_kernel(adjacency, model.graph.component, sigma2) for sigma2 in continuous.sigma2]
    if not model.has_free_kernels:
        return kernels
    roots = np.linalg.cholesky(kernels) @ continuous.free_roots
    return list(roots @ roots.mT)


def compute_psi(model, continuous, mixture):
    """Ψ as (views, views, rank, rank). A view's coefficients are Σ w_p / √count over its pairs that are not spiked."""
    features, views = model.features, model.structure.views
    rank, view_count = len(features.block), len(features.basis)
    damping = np.zeros(rank)
    for index, block in enumerate(np.unique(features.block)):
        is_member = features.block == block
        shape = np.arange(1.0, is_member.sum() + 1) ** -continuous.decay[index]
        damping[is_member] = continuous.scales[index] * shape / np.sqrt(shape**2 @ features.score_variance[is_member])
    pairs = zip(views.pairs, mixture.allocation, strict=True)
    active = [(set(pair), atom) for pair, atom in pairs if not mixture.is_spiked[atom]]
    # A view with no such pair keeps its own component.
    own_atoms = {
        int(first): atom
        for (first, second), atom in zip(views.pairs, mixture.allocation, strict=True)
        if first == second
    }
    active += [({view}, atom) for view, atom in own_atoms.items() if not any(view in pair for pair, _ in active)]
    counts = [sum(view in pair for pair, _ in active) for view in range(view_count)]
    psi, selected = np.zeros((view_count, view_count, rank, rank)), views.atom_selector.any(1)
    for pair, atom in active:
        theta = np.eye(rank)
        theta[np.ix_(selected, selected)] = continuous.atom_roots[atom] @ continuous.atom_roots[atom].T
        for first, second in product(pair, pair):
            psi[first, second] += np.outer(damping, damping) * theta / np.sqrt(counts[first] * counts[second])
    return psi


def compute_term_covariances(model, continuous, mixture):
    """Each term's covariance between the labelled rows."""
    design, kernel = model.design, compute_task_kernels(model, continuous)[0]
    links = {"kernel": kernel[np.ix_(design.task, design.task)], "own": design.task[:, None] == design.task}
    views, covariances = [view.to_dense() for view in design.views], {}
    for term in model.terms:
        variances = continuous.scales[model.scale_offsets[term.name] :][: len(term.scales)] ** 2
        match term.kind:
            case "views":
                scores = np.array([view @ basis for view, basis in zip(views, model.features.basis, strict=True)])
                gram = np.einsum("vir,vwrs,wjs->ij", scores, compute_psi(model, continuous, mixture), scores)
                gram += _sum_grams(views, variances[len(continuous.decay) :]) if term.has_ridge else 0
            case "pooled_ridge":
                gram = _sum_grams(views, variances)
            case "sparse_ridge":
                raw = [sparse.csr_array(view.values).toarray() for view in design.views]
                stacked = np.hstack(raw)
                is_shared = np.sum([stacked[design.task == task].any(0) for task in set(design.task)], 0) > 1
                gram = _sum_grams(raw, variances[:-1]) + variances[-1] * links["own"] * (
                    stacked * is_shared @ stacked.T
                )
            case "intercept":
                gram = np.full((len(design),) * 2, variances[0])
            case "group":
                gram = variances[0] * (design.groups[term.index][:, None] == design.groups[term.index])
            case _:
                gram = _sum_grams([term.compute_columns(design)], variances)
        covariances[term.name] = gram * links.get(term.sharing, 1)
    return covariances


def compute_error_covariance(model, continuous):
    """The covariance of the errors that a subject's rows share, and each task's independent noise."""
    task, noise = model.design.task, np.ones(model.task_count)
    if model.likelihood.has_noise:
        deviations = continuous.noise_deviations
        noise = continuous.noise_scales[0] * np.exp(deviations - deviations[task].mean()) + NOISE_FLOOR
    if model.error_subject is None:
        return np.zeros((len(task), len(task))), noise
    kernel = compute_task_kernels(model, continuous)[1]
    sd = noise if model.likelihood.has_noise else kernel.diagonal() ** -0.5
    shared = (1 - INDEPENDENT_ERROR_SHARE) * (kernel * np.outer(sd, sd))[np.ix_(task, task)]
    return shared * (model.error_subject[:, None] == model.error_subject), noise * np.sqrt(INDEPENDENT_ERROR_SHARE)


def compute_label_covariance(model, continuous, mixture):
    """Σ, the prior covariance of η plus the shared errors, and each label's independent noise."""
    errors, noise = compute_error_covariance(model, continuous)
    return sum(compute_term_covariances(model, continuous, mixture).values()) + errors, noise[model.design.task]


def _sum_grams(matrices, variances):
    return sum(variance * matrix @ matrix.T for matrix, variance in zip(matrices, variances, strict=True))
