"""Dataclasses and NamedTuples as JSON objects. Annotations give the decoded types, so a file names no class."""

import dataclasses
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, NamedTuple, TypeAliasType, Union, get_args, get_origin, get_type_hints

import numpy as np

from bayes_m2tv.serialization.archive import Json, NewerFormatError
from bayes_m2tv.serialization.encoding import Decoder, Encoder

type Annotation = Any


class Variants(NamedTuple):
    """The subclasses that a field annotated with a base class may hold. The JSON object holds the name under `key`."""

    key: str
    classes: Mapping[str, type]

    def get_name(self, value: object) -> str:
        for name, variant in self.classes.items():
            if type(value) is variant:
                return name
        raise ValueError(f"cannot save a {type(value).__name__}: its {self.key} is not one of {list(self.classes)}")

    def get_class(self, name: str) -> type:
        if name not in self.classes:
            raise NewerFormatError(f"with the unknown {self.key} {name!r}")
        return self.classes[name]


@dataclasses.dataclass(frozen=True)
class RecordEncoder:
    values: Encoder
    variants: Mapping[type, Variants]

    def encode(self, value: Any, annotation: Annotation, path: str) -> Json:
        if value is None:
            return None
        annotation = _unwrap_annotation(annotation)
        origin = get_origin(annotation) or annotation
        if variants := self.variants.get(annotation):
            return {variants.key: variants.get_name(value)} | self._encode_fields(value, type(value), path)
        if _is_record(annotation):
            return self._encode_fields(value, annotation, path)
        if origin is tuple:
            items = enumerate(zip(value, _get_item_annotations(annotation, len(value)), strict=True))
            return [self.encode(item, item_annotation, f"{path}/{index}") for index, (item, item_annotation) in items]
        if origin is dict and get_args(annotation)[:1] == (str,):
            return {name: self.encode(item, get_args(annotation)[1], f"{path}/{name}") for name, item in value.items()}
        if annotation in (bool, int, float, str) and isinstance(value, np.generic):
            value = value.item()
        return self.values.encode(value, path)

    def _encode_fields(self, value: object, record: type, path: str) -> dict[str, Json]:
        return {
            name: self.encode(getattr(value, name), annotation, f"{path}/{name}".lstrip("/"))
            for name, annotation in get_field_annotations(record).items()
        }


@dataclasses.dataclass(frozen=True)
class RecordDecoder:
    values: Decoder
    variants: Mapping[type, Variants]

    def decode(self, node: Json, annotation: Annotation) -> Any:
        """A field that the file lacks takes its default, so a record can gain fields within one format version."""
        if node is None:
            return None
        annotation = _unwrap_annotation(annotation)
        origin = get_origin(annotation) or annotation
        if variants := self.variants.get(annotation):
            node = dict(node)
            annotation = variants.get_class(node.pop(variants.key))
        if _is_record(annotation):
            fields = get_field_annotations(annotation)
            if unknown := node.keys() - fields.keys():
                raise NewerFormatError(f"with the unknown field {min(unknown)!r}")
            return annotation(**{name: self.decode(item, fields[name]) for name, item in node.items()})
        if origin is tuple:
            return tuple(map(self.decode, node, _get_item_annotations(annotation, len(node)), strict=True))
        if origin is dict and get_args(annotation)[:1] == (str,):
            return {name: self.decode(item, get_args(annotation)[1]) for name, item in node.items()}
        return self.values.decode(node)


@cache
def get_field_annotations(record: type) -> dict[str, Annotation]:
    """The annotation of each argument of a dataclass's or a NamedTuple's constructor."""
    hints = get_type_hints(record)
    if dataclasses.is_dataclass(record):
        return {field.name: hints[field.name] for field in dataclasses.fields(record) if field.init}
    return hints


def _is_record(annotation: Annotation) -> bool:
    return isinstance(annotation, type) and (dataclasses.is_dataclass(annotation) or hasattr(annotation, "_fields"))


def _unwrap_annotation(annotation: Annotation) -> Annotation:
    """`X` for `X | None` and `Annotated[X, ...]`. Other unions, and aliases, hold self-describing values."""
    origin, arguments = (
        get_origin(annotation),
        [argument for argument in get_args(annotation) if argument is not type(None)],
    )
    if origin is Annotated or (origin is Union and len(arguments) == 1):
        return _unwrap_annotation(arguments[0])
    # Evaluating an alias such as `Array` would import JAX.
    return object if isinstance(annotation, TypeAliasType) else annotation


def _get_item_annotations(annotation: Annotation, length: int) -> tuple[Annotation, ...]:
    arguments = get_args(annotation) or (object, ...)
    return arguments[:1] * length if arguments[-1] is ... else arguments
