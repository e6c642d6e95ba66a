"""The options that several commands share."""

from collections.abc import Callable

import click

type Command = Callable[..., None]
type Decorator = Callable[[Command], Command]

FAMILY_KINDS = {
    **dict.fromkeys(["gaussian", "student", "positive", "count", "survival"], "regression"),
    **dict.fromkeys(["binary", "ordinal", "multinomial"], "classification"),
}


def create_columns_option(name: str, description: str) -> Decorator:
    """A repeatable option that takes comma-separated names or glob patterns."""
    return click.option(name, multiple=True, metavar="COLUMNS", help=description)


def _combine_options(*options: Decorator) -> Decorator:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


file_options = _combine_options(
    click.option("--sheet", metavar="NAME", help="The sheet to read, in a workbook that has several."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark, where 1,234 is ambiguous."),
    click.option("--encoding", metavar="NAME", help="A text table's encoding, such as cp1252. [default: UTF-8]"),
)
level_option = click.option(
    "--level",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.9,
    show_default=True,
    help="The probability mass of each interval.",
)
csv_output_option = click.option("--out", metavar="FILE", help="The path of the CSV file. [default: standard output]")
estimate_options = _combine_options(
    click.argument("model_file", metavar="MODEL"),
    click.argument("data", required=False),
    click.option("--by", multiple=True, metavar="COLUMN", help="A column that groups the rows. It can be repeated."),
    click.option("--weight", metavar="COLUMN", help="Each row's weight in the mean, such as a cell's population."),
    level_option,
    file_options,
    csv_output_option,
)
training_options = _combine_options(
    click.argument("data"),
    create_columns_option("--target", "The outcome. Several columns are several outcomes of the same rows."),
    click.option("--task", metavar="COLUMN", help="The column that names each row's task, such as a site."),
    click.option("--subject", metavar="COLUMN", help="The column that names a subject seen in several tasks."),
    click.option("--view", multiple=True, metavar="NAME=COLUMNS", help="A view. [default: one of all other columns]"),
    create_columns_option("--text", "Columns of free text."),
    create_columns_option("--categorical", "Columns of codes that look like numbers."),
    create_columns_option("--ignore", "Columns to exclude."),
    create_columns_option("--group", "Columns whose levels each get a shrunk effect, such as classes in schools."),
    click.option(
        "--exposure", metavar="COLUMN", help="For counts: the time or size that each count is proportional to."
    ),
    click.option(
        "--event", metavar="COLUMN", help="For survival: 1 where the event occurred, 0 where follow-up ended."
    ),
    click.option("--weight", metavar="COLUMN", help="Each row's weight. It is never a feature."),
    click.option(
        "--kind",
        type=click.Choice(["regression", "classification"]),
        help="[default: regression for a number with more than two values]",
    ),
    click.option("--family", type=click.Choice(["auto", *FAMILY_KINDS]), help="The likelihood. [default: auto]"),
    click.option("--no-smooth", "smooth", flag_value=False, default=None, help="Fit no curves or interactions."),
    click.option("--view-prior", type=click.Choice(["matrix_dp", "independent"]), help="[default: matrix_dp]"),
    click.option("--task-prior", type=click.Choice(["graph", "exchangeable", "independent"]), help="[default: graph]"),
    file_options,
    click.option("--inference", type=click.Choice(["auto", "gibbs", "variational"]), help="[default: auto]"),
    click.option("--init", type=click.Choice(["item2", "prior"]), help="How the chains are initialized."),
    click.option("--chains", type=click.IntRange(1), metavar="N", help="[default: 4]"),
    click.option("--draws", type=click.IntRange(1), metavar="N", help="Draws per chain. [default: until converged]"),
    click.option("--warmup", type=click.IntRange(0), metavar="N", help="Warm-up sweeps per chain."),
    click.option(
        "--max-time", type=click.FloatRange(0, min_open=True), metavar="SECONDS", help="The sampling time limit."
    ),
    click.option(
        "--seed", "random_state", type=click.IntRange(0, 2**32 - 1), default=0, metavar="N", help="[default: 0]"
    ),
)
