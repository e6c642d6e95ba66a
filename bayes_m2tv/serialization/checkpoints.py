"""An unfinished fit, with the digest of the data and options that it belongs to."""

from pathlib import Path

from bayes_m2tv.data.files.writing import FilePath, check_writable
from bayes_m2tv.posterior.posterior import Fit
from bayes_m2tv.serialization.archive import Archive, read_archive, translate_load_errors, write_archive
from bayes_m2tv.serialization.fits import build_decoder, build_encoder, encode_fit
from bayes_m2tv.serialization.format_1.decoding import is_checkpoint


def write_checkpoint(path: FilePath, digest: str, fit: Fit) -> None:
    encoder = build_encoder()
    write_archive(path, {"checkpoint": digest, "fit": encode_fit(encoder, fit)}, encoder.values.arrays)


def read_checkpoint(path: FilePath, digest: str) -> Fit | None:
    """None if `path` does not exist or has another digest. Any other kind of file there is a ValueError."""
    check_writable(path)
    if not Path(path).expanduser().exists():
        return None
    message = f"{path} exists and is not a checkpoint, so it will not be overwritten. Remove it, or pass another path."
    try:
        archive = read_archive(path)
    except ValueError as error:
        raise ValueError(message) from error
    if (stored_digest := get_checkpoint_digest(archive)) is None:
        raise ValueError(message)
    with translate_load_errors(path):
        return build_decoder(archive.arrays).decode(archive.manifest["fit"], Fit) if stored_digest == digest else None


def get_checkpoint_digest(archive: Archive) -> str | None:
    """None for a model. A checkpoint that cannot be resumed has the empty digest, which matches no fit."""
    return "" if is_checkpoint(archive) else archive.manifest.get("checkpoint")
