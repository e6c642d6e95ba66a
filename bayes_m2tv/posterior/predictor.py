"""A posterior applied to a dataset's rows, batch by batch."""

from dataclasses import replace
from functools import singledispatch

import numpy as np

from bayes_m2tv.data.dataset import Dataset
from bayes_m2tv.features.features import Design
from bayes_m2tv.model.building import SUBJECT_GROUP
from bayes_m2tv.model.likelihoods.likelihood import Labels, Latent, Outcomes
from bayes_m2tv.model.terms.term import Term
from bayes_m2tv.posterior.linear_predictor import LinearPredictor, compute_output_etas
from bayes_m2tv.posterior.new_tasks import build_new_tasks, compute_links
from bayes_m2tv.posterior.posterior import Posterior
from bayes_m2tv.posterior.subject_effects import SubjectRows, condition_subject_effects
from bayes_m2tv.posterior.subjects import KnownRows, condition_on_subjects

_BATCH_SIZE = 2**21
_NOISE_SOURCE_STREAM = 102


@singledispatch
def build_linear_predictors(posterior: Posterior, links: np.ndarray | None = None) -> list[LinearPredictor]:
    """One for each output. `links` joins new tasks to the graph. A subclass of `Posterior` can register its own."""
    new_tasks = [] if links is None else build_new_tasks(posterior, links)
    return [LinearPredictor(posterior, new_tasks, output) for output in range(posterior.model.likelihood.output_count)]


def compute_latent(predictors: list[LinearPredictor], design: Design, exposure: np.ndarray | None = None) -> Latent:
    """For subjects of whom nothing else is known. In each draw, a new task has the noise of a random fitted task."""
    posterior, task_count = predictors[0].posterior, predictors[0].model.task_count
    noise = posterior.flat["noise"]
    if posterior.model.likelihood.has_noise:
        tasks, inverse = np.unique(design.task, return_inverse=True)
        sources = np.repeat(tasks[:, None], len(noise), 1)
        for index in np.flatnonzero(tasks >= task_count):
            sources[index] = posterior.draw_noise((_NOISE_SOURCE_STREAM, tasks[index]), uniform=True) * task_count
        noise = noise[np.arange(len(noise)), sources][inverse if len(tasks) > 1 else [0]]
    else:
        noise = np.ones((1, 1))
    eta = compute_output_etas(predictors, design)
    exposure = np.ones(len(design)) if exposure is None else exposure
    return Latent(eta, noise, posterior.flat["likelihood_parameters"].T, design.task, exposure)


class Predictor:
    def __init__(
        self, posterior: Posterior, dataset: Dataset, has_fitted_subjects: bool = True, links: np.ndarray | None = None
    ) -> None:
        """Without `has_fitted_subjects`, every subject is new, and its known outcomes are the dataset's labels.

        `links` is `given` of `compute_links`.
        """
        model = posterior.model
        if model.likelihood.has_convex_link:
            dataset = model.features.clip_dataset(dataset)
        if dataset.subject is not None and not has_fitted_subjects and model.design.groups:
            dataset = replace(dataset, subject=dataset.subject + model.design.groups[-1].max() + 1)
        self.posterior, self.model, self.dataset, self._has_fitted_subjects = (
            posterior,
            model,
            dataset,
            has_fitted_subjects,
        )
        self.linear_predictors = build_linear_predictors(posterior, compute_links(model, dataset, links))
        self._observed_subject_term = None
        if not has_fitted_subjects and dataset.labelled.any():
            terms = {term.name: term for term in model.terms}
            self._observed_subject_term = terms.get(f"group {SUBJECT_GROUP}")

    def split_rows(self) -> list[np.ndarray]:
        """Batches of bounded size, with a task's rows together, or else a subject's."""
        dataset, size = self.dataset, max(1, _BATCH_SIZE // (self.posterior.draw_count * len(self.linear_predictors)))
        is_conditioned = self.model.error_subject is not None or self._observed_subject_term is not None
        keys = dataset.subject if dataset.subject is not None and is_conditioned else dataset.task
        order = np.argsort(keys, kind="stable")
        return np.split(order, np.arange(size, len(order), size))

    def compute_latent(self, rows: np.ndarray) -> Latent:
        if self._observed_subject_term is not None:
            return self._condition_subject_effects(self._observed_subject_term, rows)
        dataset, latent = self.dataset, self._compute_marginal_latent(rows)[1]
        if self.model.error_subject is None or dataset.subject is None:
            return latent
        return condition_on_subjects(
            self.posterior, latent, dataset.subject[rows], self._find_known_rows(dataset.subject[rows])
        )

    def _compute_marginal_latent(self, rows: np.ndarray) -> tuple[Design, Latent]:
        dataset = self.dataset
        design, exposure = self.model.features.build_design(dataset, rows), dataset.exposure
        return design, compute_latent(self.linear_predictors, design, None if exposure is None else exposure[rows])

    def _condition_subject_effects(self, term: Term, rows: np.ndarray) -> Latent:
        subject = self.dataset.subject
        assert subject is not None

        def build_subject_rows(rows: np.ndarray) -> SubjectRows:
            design, latent = self._compute_marginal_latent(rows)
            effect = compute_output_etas(self.linear_predictors, design, [term])
            return SubjectRows(subject[rows], latent, effect)

        target, (known_rows, labels) = build_subject_rows(rows), self._find_observed_labels(subject[rows])
        if not len(known_rows):
            return target.latent
        scale = self.posterior.flat["scales"][:, self.model.scale_offsets[term.name]]
        return condition_subject_effects(self.posterior, scale, target, build_subject_rows(known_rows), labels)

    def _find_observed_labels(self, subjects: np.ndarray) -> tuple[np.ndarray, Labels]:
        """The dataset's labelled rows of `subjects`, and their labels."""
        dataset = self.dataset
        assert dataset.subject is not None
        rows = np.flatnonzero(dataset.labelled & np.isin(dataset.subject, subjects))
        ones = np.ones(len(rows))
        exposure = ones if dataset.exposure is None else dataset.exposure[rows]
        return rows, self.model.likelihood.encode(Outcomes(dataset.y[rows], dataset.task[rows], ones, exposure, ones))

    def _find_known_rows(self, subjects: np.ndarray) -> KnownRows:
        model, dataset = self.model, self.dataset
        assert model.error_subject is not None
        assert dataset.subject is not None
        if self._has_fitted_subjects:
            rows = np.flatnonzero(np.isin(model.error_subject, subjects))
            design, subject = model.design.take(rows), model.error_subject[rows]
            labels = model.likelihood.encode(model.outcomes.take(rows))
        else:
            rows, labels = self._find_observed_labels(subjects)
            design, subject = model.features.build_design(dataset, rows), dataset.subject[rows]
        shape = (len(self.linear_predictors), len(rows), self.posterior.draw_count)
        eta = compute_output_etas(self.linear_predictors, design) if len(rows) else np.zeros(shape)
        return KnownRows(design.task, subject, labels, eta)
