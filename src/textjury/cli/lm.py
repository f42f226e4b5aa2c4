"""`textjury lm train`, `generate`, `fill` and `perplexity`"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from textjury.cli.options import DeviceOption, EncodingOption, ThreadsOption

if TYPE_CHECKING:
    from textjury.lm import Score

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Train and use language models.")

_FOLDER = Path("lm")

Model = Annotated[
    str, Argument(metavar="MODEL", help="A folder that `lm train` wrote, or a model on the Hugging Face hub.")
]
Texts = Annotated[
    str, Argument(metavar="FILE|-", help="Plain text: a file, a folder of files, or - for standard input.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


@app.command()
def train(
    file: Texts,
    out: Annotated[Path, Option("-o", "--out", metavar="FOLDER", help="Where to save the model.")] = _FOLDER,
    model: Annotated[str, Option(metavar="NAME", help="lstm, gru, rnn, transformer or masked.")] = "lstm",
    tokens: Annotated[
        str | None,
        Option(
            metavar="KIND",
            help="characters (the default), words, bpe (a transformer's default), wordpiece or unigram.",
        ),
    ] = None,
    vocabulary: Annotated[int | None, Option(metavar="N", help="The most tokens to know.")] = None,
    first: Annotated[int | None, Option(metavar="N", min=1, help="Use only the first N characters.")] = None,
    lowercase: Annotated[bool, Option("--lowercase", help="Read all text in lower case.")] = False,
    collapse_spaces: Annotated[
        bool, Option("--collapse-spaces", help="Read any run of white space as one space.")
    ] = False,
    width: Annotated[int | None, Option(metavar="N", help="Units in a layer.")] = None,
    embedding: Annotated[int | None, Option(metavar="N", help="Width of a recurrent model's input.")] = None,
    layers: Annotated[int | None, Option(metavar="N", help="How many layers.")] = None,
    heads: Annotated[int | None, Option(metavar="N", help="A transformer's attention heads.")] = None,
    context: Annotated[int | None, Option(metavar="N", help="Tokens in a window.")] = None,
    dropout: Annotated[float | None, Option(metavar="P", help="Share of features dropped.")] = None,
    batch_size: Annotated[int | None, Option(metavar="N", help="Windows in a step.")] = None,
    learning_rate: Annotated[float | None, Option(metavar="X", help="At its peak.")] = None,
    epochs: Annotated[int | None, Option(metavar="N", help="Default: by the length of the text.")] = None,
    budget: Annotated[str | None, Option(metavar="5m", help="Train for no longer than this.")] = None,
    seed: Annotated[int, Option(metavar="N", help="Seeds the weights and the batches.")] = 0,
    encoding: EncodingOption = None,
    threads: ThreadsOption = None,
    device: DeviceOption = "auto",
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier model in FOLDER.")] = False,
) -> None:
    """Train a language model on plain text, and score it on the last tenth."""
    from textjury import lm
    from textjury.cli.console import tell
    from textjury.cli.display import training_progress
    from textjury.experiment.plan import parse_duration
    from textjury.folders import unused_name
    from textjury.markers import LANGUAGE_MODEL
    from textjury.output_folder import reserve

    settings = {
        "tokens": tokens, "vocabulary": vocabulary, "lowercase": lowercase,
        "collapse_spaces": collapse_spaces,
        "width": width, "embedding": embedding, "layers": layers, "heads": heads, "context": context,
        "dropout": dropout, "batch_size": batch_size, "learning_rate": learning_rate, "epochs": epochs,
    }  # fmt: skip
    with reserve(out, LANGUAGE_MODEL, overwrite, [file]) as folder:
        seconds, text = parse_duration(budget), _read(file, encoding)[:first]
        try:
            with training_progress() as progress:
                trained = lm.train(
                    text,
                    model,
                    seed=seed,
                    device=device,
                    threads=threads,
                    budget=seconds,
                    progress=lambda done, detail: progress(model, done, detail),
                    **{name: value for name, value in settings.items() if value is not None},
                )
        except lm.TrainingInterrupted as interruption:
            trained = interruption.model
        if trained.results["stopped_by"] == "interrupt" and LANGUAGE_MODEL.owned(folder.path):
            tell(f"The earlier model in {out} is unchanged.")
            trained.save(out := unused_name(folder.resolved, "interrupted"))
        else:
            folder.write(trained.files())
    found = trained.results
    tell(
        f"{found['parameters']:,} parameters, {found['vocabulary']:,} distinct tokens, "
        f"{found['train_seconds']:.0f} s on {found['device']}. Kept epoch {found['best_epoch']} "
        f"of {len(found['valid_loss'])}."
    )
    _show_score(model, lm.Score(**found["held_out"]), trained.masked, "held-out token")
    if found["stopped_by"] == "interrupt":
        tell(f"Interrupted. The best finished epoch is saved in {out}.")
        raise typer.Exit(130)
    tell(f"Saved to {out}.")


@app.command()
def generate(
    model: Model,
    prompt: Annotated[str, Option(metavar="TEXT", help="The text to continue.")] = "",
    length: Annotated[int, Option(metavar="N", help="The most tokens to add.")] = 200,
    temperature: Annotated[float, Option(metavar="T", help="0 always takes the likeliest token.")] = 0.8,
    top_k: Annotated[int | None, Option(metavar="K", help="Draw from the K likeliest tokens.")] = None,
    top_p: Annotated[
        float | None, Option(metavar="P", help="Draw from the fewest tokens that hold this probability.")
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Give the same text each time.")] = None,
    threads: ThreadsOption = None,
    device: DeviceOption = "auto",
) -> None:
    """Continue a prompt, printing the text as it comes."""
    from itertools import chain

    from textjury import lm
    from textjury.cli.console import print_blocks
    from textjury.kernels.threads import limit_threads

    with limit_threads(threads):
        pieces = lm.load(model, device).stream(
            prompt, length, temperature=temperature, top_k=top_k, top_p=top_p, seed=seed
        )
        print_blocks(piece.encode("utf-8", "replace") for piece in chain([prompt], pieces, ["\n"]))


@app.command()
def fill(
    model: Model,
    text: Annotated[str, Argument(metavar="TEXT", help="Text with [MASK] in place of each missing token.")],
    top: Annotated[int, Option(metavar="K", help="How many candidates for each mask.")] = 5,
    as_json: Json = False,
    threads: ThreadsOption = None,
    device: DeviceOption = "auto",
) -> None:
    """List the likeliest tokens for each [MASK]."""
    from textjury import lm
    from textjury.cli.console import print_json
    from textjury.cli.display import number, show_table
    from textjury.kernels.threads import limit_threads

    with limit_threads(threads):
        masks = lm.load(model, device).fill(text, top)
    if as_json:
        return print_json([[guess._asdict() for guess in guesses] for guesses in masks])
    for place, guesses in enumerate(masks, 1):
        mixed = len({guess.continues for guess in guesses}) > 1
        rows = []
        for token, probability, continues in guesses:
            shown = repr(token) if token.isspace() else token
            rows.append([f"{shown} (no space before)" if mixed and continues else shown, number(probability)])
        show_table(["token", "probability"], rows, f"Mask {place}")


@app.command()
def perplexity(
    model: Model,
    file: Texts,
    as_json: Json = False,
    encoding: EncodingOption = None,
    threads: ThreadsOption = None,
    device: DeviceOption = "auto",
) -> None:
    """Say how surprising a text is to a model."""
    from textjury import lm
    from textjury.cli.console import print_json
    from textjury.kernels.threads import limit_threads

    text = _read(file, encoding)
    with limit_threads(threads):
        loaded = lm.load(model, device)
        found = loaded.perplexity(text)
    if as_json:
        return print_json(found)
    _show_score(model, found, loaded.masked, "token")


def _read(source: str, encoding: str | None) -> str:
    from textjury.cli.console import tell
    from textjury.lm.reading import read_plain

    text, encodings = read_plain(sys.stdin.buffer if source == "-" else source, encoding)
    tell(f"Read {len(text):,} characters ({', '.join(encodings)}).")
    return text


def _show_score(name: str, score: Score, masked: bool, noun: str) -> None:
    from textjury.cli.console import show
    from textjury.cli.display import show_table
    from textjury.wording import counted

    found = {name: score.perplexity, "unigram baseline": score.unigram, "uniform baseline": score.uniform}
    rows = [[model, f"{value:,.2f}"] for model, value in found.items() if value is not None]
    title = f"Perplexity on {counted(score.tokens, noun)}{', each masked in turn' if masked else ''}"
    show_table(["model", "perplexity"], rows, title)
    remark = f"Left out: {counted(score.unknown, 'unknown token')}."
    show(remark if score.unknown else f"That is {score.bits_per_character:.3f} bits a character.")
