"""New tasks of a converted model, in whose K each task has a loading of 1, 0 or -1."""

from typing import Annotated, NamedTuple

import numpy as np
from scipy.special import expit, xlogy

from bayes_m2tv.posterior.new_tasks import NewTask
from bayes_m2tv.serialization.format_1.posterior import ConvertedPosterior

_FLIP_STREAM, _LOADING_STREAM, _FIRST_SIGN_STREAM = 100, 101, 103


class LoadedTask(NamedTuple):
    """In each draw, coefficients that K links are weight × links @ the fitted tasks', plus spread × a prior draw."""

    links: Annotated[np.ndarray, "draws tasks"]
    """The edge weights times the fitted tasks' loadings."""
    weight: Annotated[np.ndarray, "draws"]
    spread: Annotated[np.ndarray, "draws"]
    sign: Annotated[np.ndarray, "draws"]
    """The sign of the one stored prior draw. Random signs make new tasks uncorrelated."""

    def compute_weights(self) -> Annotated[np.ndarray, "draws tasks"]:
        return self.links * self.weight[:, None]

    def average_links(self) -> NewTask:
        return NewTask(self.links.mean(0), self.weight, self.spread)


def build_loaded_tasks(
    posterior: ConvertedPosterior, links: Annotated[np.ndarray, "new_tasks tasks"]
) -> list[LoadedTask]:
    """K's precision gives each new task's conditional distribution. Its own loading is drawn from the prior."""
    draws, (related, unrelated, opposed) = posterior.flat, posterior.loading_prior
    loadings = draws["loadings"].astype(float)
    # The likelihood is the same for l and -l, so a chain's choice between them is redrawn from the prior.
    total = loadings.sum(1)
    flip_probability = expit(xlogy(total, opposed) - xlogy(total, related))
    loadings[posterior.draw_noise((_FLIP_STREAM,), uniform=True) < flip_probability] *= -1
    uniform = posterior.draw_noise((_LOADING_STREAM,), uniform=True)
    own_loading, tasks = 1 - np.searchsorted([related, related + unrelated], uniform), []
    for index, task_links in enumerate(links):
        precision = loadings**2 @ task_links + 1 / draws["sigma2"][:, 0]
        variance = np.where(own_loading == 0, 1.0, (draws["inverse_beta"] / precision).clip(max=1))
        sign = np.sign(posterior.draw_noise((_FIRST_SIGN_STREAM + index,)))
        tasks.append(LoadedTask(loadings * task_links, own_loading / precision, np.sqrt(variance), sign))
    return tasks
