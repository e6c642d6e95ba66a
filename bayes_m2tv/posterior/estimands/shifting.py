"""The expected outcome of the same rows under several shifts of η."""

from typing import Annotated

import numpy as np
from scipy import sparse

from bayes_m2tv.model.likelihoods.likelihood import Latent, Likelihood


def compute_shifted_means(
    likelihood: Likelihood, latent: Latent, shifts: Annotated[np.ndarray, "outputs copies*rows draws"]
) -> Annotated[np.ndarray, "copies rows classes draws"]:
    """E[y | η + shift] for each copy of the rows of `latent`."""
    _, row_count, draw_count = latent.eta.shape
    row = np.arange(shifts.shape[1]) % row_count
    noise = latent.noise if len(latent.noise) == 1 else latent.noise[row]
    shifted = Latent(latent.eta[:, row] + shifts, noise, latent.parameters, latent.task[row], latent.exposure[row])
    return likelihood.compute_mean(shifted).reshape(len(row) // row_count, row_count, -1, draw_count)


def average_rows(
    averaging: Annotated[sparse.csr_array, "groups rows"], values: Annotated[np.ndarray, "copies rows classes draws"]
) -> Annotated[np.ndarray, "groups copies classes draws"]:
    by_row = values.swapaxes(0, 1)
    return (averaging @ by_row.reshape(len(by_row), -1)).reshape(-1, *by_row.shape[1:])
