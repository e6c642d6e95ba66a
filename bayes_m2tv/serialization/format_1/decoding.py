"""Format 1's manifest: one tree, whose records are named after the classes of the release that wrote it."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from bayes_m2tv.data import schema
from bayes_m2tv.features.clusters import Clusters
from bayes_m2tv.features.features import Design, Features
from bayes_m2tv.features.scaling import ScaledView, Scaler
from bayes_m2tv.model.task_graph import TaskGraph
from bayes_m2tv.serialization.archive import Archive, Json
from bayes_m2tv.serialization.encoding import Decoder

# These records have kept their fields. Every other record becomes a namespace, which `conversion` reads.
_RECORDS: dict[str, Callable[..., object]] = {
    "Schema": schema.Schema,
    "Source": schema.Source,
    "View": schema.View,
    "Column": partial(schema.Column, tokenizer_version=1),
    "LeftOut": schema.LeftOut,
    "Features": Features,
    "Scaler": Scaler,
    "Clusters": Clusters,
    "Design": Design,
    "ScaledView": ScaledView,
    "TaskGraph": TaskGraph,
}


def decode_tree(archive: Archive) -> dict[str, Any]:
    return _TreeDecoder(archive).decode(archive.manifest["tree"])


def is_checkpoint(archive: Archive) -> bool:
    match archive.manifest:
        case {"tree": {"dict": [["checkpoint", *_], _]}}:
            return True
    return False


class _TreeDecoder(Decoder):
    def __init__(self, archive: Archive) -> None:
        super().__init__(archive.arrays)
        self._label_arrays: list[np.ndarray] = []
        for shape_and_items in archive.manifest["label_arrays"]:
            self._label_arrays.append(self.decode_tagged("objects", shape_and_items))

    def decode_tagged(self, tag: str, parts: list[Json]) -> Any:
        match tag, parts:
            case "array", [index]:
                return self.arrays[f"arrays/{index}.npy"]
            case "labels", [index]:
                return self._label_arrays[index]
            case "record", [name, fields]:
                return _RECORDS.get(name, SimpleNamespace)(**{key: self.decode(node) for key, node in fields.items()})
        return super().decode_tagged(tag, parts)
