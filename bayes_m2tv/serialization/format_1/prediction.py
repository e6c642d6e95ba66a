"""Where prediction from a converted posterior differs: the ridge term, new tasks, and separate probits per class."""

from typing import Annotated

import numpy as np

from bayes_m2tv.data.dataset import Matrix
from bayes_m2tv.features.features import Design
from bayes_m2tv.model.likelihoods.likelihood import Latent
from bayes_m2tv.model.terms.term import Term
from bayes_m2tv.model.terms.views import Views
from bayes_m2tv.posterior.linear_predictor import LinearPredictor, RowDraws
from bayes_m2tv.posterior.posterior import Posterior
from bayes_m2tv.posterior.predictor import build_linear_predictors
from bayes_m2tv.posterior.subjects import KnownRows, condition_on_subjects
from bayes_m2tv.serialization.format_1.new_tasks import build_loaded_tasks
from bayes_m2tv.serialization.format_1.posterior import ConvertedPosterior
from bayes_m2tv.serialization.format_1.ridge import Ridge


class ConvertedLinearPredictor(LinearPredictor):
    def __init__(self, posterior: ConvertedPosterior, links: np.ndarray | None) -> None:
        self._loaded_tasks = [] if links is None else build_loaded_tasks(posterior, links)
        super().__init__(posterior, [task.average_links() for task in self._loaded_tasks], posterior.output)
        self._ridge = Ridge(posterior, self._loaded_tasks) if posterior.spans or posterior.moments else None
        self.is_joint_over_tasks = not posterior.moments
        # Format 1 borrowed word clusters in predictions, which pass `links`, and not in the tables, which do not.
        self._borrows_clusters = links is not None

    def _borrow_clusters(self, term: Term, design: Design, task_rows: dict[int, np.ndarray], eta: RowDraws) -> None:
        if self._borrows_clusters:
            super()._borrow_clusters(term, design, task_rows, eta)

    def add_term(
        self, term: Term, columns: Matrix, design: Design, task_rows: dict[int, np.ndarray], eta: RowDraws
    ) -> None:
        super().add_term(term, columns, design, task_rows, eta)
        if isinstance(term, Views) and self._ridge is not None:
            self._ridge.add_draws(design, task_rows, eta)

    def _draw_new_coefficients(self, term: Term, tasks: list[int]) -> dict[int, Annotated[np.ndarray, "draws columns"]]:
        stored, coefficients = self._get_stored(term), {}
        for task in tasks:
            loaded = self._loaded_tasks[task - self.model.task_count]
            coefficients[task] = self.posterior.flat[f"prior_draws/{term.name}"] * loaded.sign[:, None]
            if term.sharing == "kernel":
                mean = loaded.compute_weights()[:, None].astype(stored.dtype) @ stored
                coefficients[task] = mean[:, 0] + loaded.spread[:, None] * coefficients[task]
        return coefficients


@build_linear_predictors.register
def _build_linear_predictors(posterior: ConvertedPosterior, links: np.ndarray | None = None) -> list[LinearPredictor]:
    outputs = range(posterior.model.likelihood.output_count)
    return [ConvertedLinearPredictor(posterior.select_output(output), links) for output in outputs]


@condition_on_subjects.register
def _condition_on_subjects(
    posterior: ConvertedPosterior, latent: Latent, subject: np.ndarray, known: KnownRows
) -> Latent:
    """With more than two classes, each probit has its own K_ε, so its η is divided by its conditional noise."""
    condition, margins = condition_on_subjects.dispatch(Posterior), []
    if len(latent.eta) == 1:
        return condition(posterior, latent, subject, known)
    for output in range(len(latent.eta)):
        labels = known.labels._replace(censoring=2.0 * (known.labels.value == output) - 1)
        conditioned = condition(
            posterior.select_output(output),
            latent._replace(eta=latent.eta[[output]]),
            subject,
            known._replace(labels=labels, eta=known.eta[[output]]),
        )
        margins.append(conditioned.eta[0] / conditioned.noise)
    return latent._replace(eta=np.stack(margins))
