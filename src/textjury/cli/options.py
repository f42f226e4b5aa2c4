"""The arguments and options that several commands share."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

if TYPE_CHECKING:
    from textjury.data.dataset import ReadOptions

_NOT_REPEATED = ("-o", "--overwrite", "--resume", "--ray", "--json", "--quiet")

RunArgument = Annotated[str, Argument(metavar="RUN", help="A folder that `train` wrote, or hf://OWNER/NAME.")]
ModelOption = Annotated[str | None, Option(metavar="NAME", help="A candidate other than the winner.")]
ThreadsOption = Annotated[int | None, Option(metavar="N", help="By default one a core, up to 8.")]
DeviceOption = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda or mps.")]
EncoderDeviceOption = Annotated[
    str, Option(metavar="NAME", help="For pretrained encoders: auto, cpu, cuda or mps.")
]

# How to read a file.
TextOption = Annotated[
    list[str] | None,
    Option("--text", metavar="COL", help="The text column, by name or number. Repeat to join several."),
]
LabelOption = Annotated[
    list[str] | None,
    Option("--label", metavar="COL", help="The label column. Repeat for 0/1 columns or label slots."),
]
GroupOption = Annotated[
    str | None,
    Option("--group", metavar="COL", help="Keep rows that share this column on one side of every split."),
]
TimeOption = Annotated[
    str | None,
    Option("--time", metavar="COL", help="Validate and test on the latest rows by this column."),
]
WeightOption = Annotated[
    str | None, Option("--weight", metavar="COL", help="A column of sample weights: numbers from 0.")
]
EncodingOption = Annotated[
    str | None,
    Option("--encoding", metavar="NAME", help="The file's encoding, such as cp1252. Default: detected."),
]
LabelSeparatorOption = Annotated[
    str | None,
    Option(
        "--label-separator",
        metavar="TEXT",
        help="What stands between several labels in a cell; '' for one label a row. Default: detected.",
    ),
]

# How probabilities become labels.
PositiveOption = Annotated[
    str | None, Option(metavar="LABEL", help="The class that a threshold, precision or recall is about.")
]
MinPrecisionOption = Annotated[
    float | None, Option(metavar="P", help="Choose thresholds that reach this precision.")
]
MinRecallOption = Annotated[
    float | None, Option(metavar="R", help="Choose thresholds that reach this recall.")
]
ThresholdOption = Annotated[
    float | None, Option(metavar="T", help="Predict a label from this probability up.")
]
AbstainBelowOption = Annotated[
    float | None, Option(metavar="P", help="Give no label when the best is less probable than this.")
]
RejectUnfamiliarOption = Annotated[
    float | None,
    Option(metavar="SHARE", help="Decline texts unlike training's, and about this share of ordinary ones."),
]


def as_typed(context: Context) -> list[str]:
    """The words that repeat this command, without those that concern only its output or its cluster."""
    words = ["textjury", context.info_name or ""]
    for parameter in context.command.params:
        value, flag = context.params[parameter.name or ""], parameter.opts[0]
        if value in (None, parameter.default) or flag in _NOT_REPEATED:
            continue
        for each in value if isinstance(value, list | tuple) else [value]:
            words += [flag] if each is True else [flag, str(each)] if flag.startswith("-") else [str(each)]
    return words


def read_options(
    text: list[str] | None = None,
    label: list[str] | None = None,
    group: str | None = None,
    time: str | None = None,
    encoding: str | None = None,
    label_separator: str | None = None,
    weight: str | None = None,
    by: str | None = None,
) -> ReadOptions:
    from textjury.data.dataset import ReadOptions

    return ReadOptions(
        tuple(text or ()), tuple(label or ()), group, time, encoding, label_separator, weight, by
    )
