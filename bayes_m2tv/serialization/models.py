"""A fitted model's file: the estimator's options, the schema and the fit."""

from collections.abc import KeysView, Mapping, Set, ValuesView
from numbers import Integral
from typing import Any, NamedTuple

from bayes_m2tv.data.files.writing import FilePath
from bayes_m2tv.data.schema import Schema
from bayes_m2tv.model.prior import Prior
from bayes_m2tv.posterior.posterior import Fit
from bayes_m2tv.serialization.archive import read_archive, translate_load_errors, write_archive
from bayes_m2tv.serialization.checkpoints import get_checkpoint_digest
from bayes_m2tv.serialization.fits import build_decoder, build_encoder, encode_fit
from bayes_m2tv.serialization.format_1.conversion import convert_model


class SavedModel(NamedTuple):
    options: dict[str, Any]
    """The estimator's parameters. One that is absent takes its default."""
    schema: Schema
    fit: Fit
    converged: bool
    interrupted: bool


def write_model(path: FilePath, model: SavedModel) -> None:
    """A value that cannot be saved is a ValueError, raised before anything is written."""
    encoder, options = build_encoder(), _normalize_containers(model.options) | {"checkpoint": None}
    if not isinstance(options["random_state"], Integral):
        options["random_state"] = None
    content = {
        "options": {
            name: encoder.encode(value, _get_option_annotation(name), f"options/{name}")
            for name, value in options.items()
        },
        "schema": encoder.encode(model.schema, Schema, "schema"),
        "fit": encode_fit(encoder, model.fit),
        "converged": bool(model.converged),
        "interrupted": bool(model.interrupted),
    }
    write_archive(path, content, encoder.values.arrays)


def read_model(path: FilePath) -> SavedModel:
    manifest, arrays = archive = read_archive(path)
    if get_checkpoint_digest(archive) is not None:
        raise ValueError(f"{path} is a checkpoint, not a model. Run the same fit again to finish it.")
    with translate_load_errors(path):
        if manifest["version"] == 1:
            return SavedModel(**convert_model(archive))
        decoder = build_decoder(arrays)
        return SavedModel(
            {name: decoder.decode(node, _get_option_annotation(name)) for name, node in manifest["options"].items()},
            decoder.decode(manifest["schema"], Schema),
            decoder.decode(manifest["fit"], Fit),
            manifest["converged"],
            manifest["interrupted"],
        )


def _get_option_annotation(name: str) -> type:
    return Prior if name == "prior" else object


def _normalize_containers(option: Any) -> Any:
    """Mappings, dict views and sets become the dicts, lists and frozensets that the format holds."""
    if isinstance(option, Mapping):
        return {name: _normalize_containers(value) for name, value in option.items()}
    if isinstance(option, KeysView | ValuesView):
        return list(option)
    return frozenset(option) if isinstance(option, Set) else option
