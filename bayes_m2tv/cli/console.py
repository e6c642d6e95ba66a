"""Printing errors and warnings: one line each, on standard error."""

import sys
import warnings
from typing import Any, NoReturn

import click

EXIT_INVALID_INPUT = 2
EXIT_INTERRUPTED = 130


class ErrorReportingGroup(click.Group):
    """A command group that reports invalid input as one line, with exit status 2."""

    def main(self, *args: Any, **settings: Any) -> NoReturn:  # type: ignore[override]
        """Run a command and exit."""
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_message("warning", message)
            try:
                sys.exit(super().main(*args, **{**settings, "standalone_mode": False}) or 0)
            except click.exceptions.NoArgsIsHelpError as error:
                error.show()
            except click.Abort:
                print_message("error", "interrupted")
                sys.exit(EXIT_INTERRUPTED)
            except click.ClickException as error:
                print_message("error", error.format_message())
            except OSError as error:
                print_message("error", f"{error.filename}: {error.strerror}" if error.filename else error)
            except MemoryError:
                print_message("error", "out of memory")
            except ValueError as error:
                print_message("error", error)
        sys.exit(EXIT_INVALID_INPUT)


def print_message(level: str, message: object) -> None:
    """Print `message` as one line on standard error, after `level`."""
    line = " ".join(part.strip() for part in str(message).splitlines())
    # Messages quote users' files, whose control characters must be escaped.
    escaped = "".join(character if character.isprintable() else repr(character)[1:-1] for character in line)
    click.echo(f"{level}: {escaped}", err=True)
