"""The model card: README.md, with the hub's front matter."""

import json
import re
from typing import Any

import jinja2
import msgspec

from textjury.experiment.verdict import FEW_ROWS
from textjury.export.public import base_models, own_vocabularies
from textjury.metrics.formatting import format_score
from textjury.metrics.scores import TITLES
from textjury.models.rare import MIN_TEXTS
from textjury.run.run import Run

_MAX_CLASSES = 100  # in the table of classes


def model_card(run: Run, in_pipeline: bool, has_rare_words: bool) -> bytes:
    """`run` must be `public`."""
    results, parts = run.results, run.candidate.parts
    model, part = results.models[run.chosen], results.judged_on
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"text": _as_text, "score": format_score, "commas": "{:,}".format}
    limits = {name: run.model(name).max_length for name in parts}
    body = environment.get_template("card.md").render(
        msgspec.structs.asdict(results),
        run=run,
        model=model,
        titles=TITLES,
        base_models=base_models(run),
        in_pipeline=in_pipeline,
        limits={name: limit for name, limit in limits.items() if limit},
        has_vocabulary=bool(own_vocabularies(run)),
        has_rare_words=has_rare_words,
        min_texts=MIN_TEXTS,
        scored=(scored := bool(results.judged_rows) and not results.data.only_picked),
        few_rows=results.judged_rows < FEW_ROWS,
        max_classes=_MAX_CLASSES,
        judged=results.judged_part,
    )
    scores = {name: value for name in TITLES if (value := model.on(part)[name]) is not None}
    result = {
        "task": {"type": "text-classification"},
        "dataset": {"name": "The author's own data", "type": "custom", "split": results.judged_part},
        "metrics": [{"type": name, "name": TITLES[name], "value": round(scores[name], 4)} for name in scores],
    }
    front: dict[str, Any] = {
        "library_name": "transformers" if in_pipeline else "textjury",
        "pipeline_tag": "text-classification",
        "tags": ["textjury", *parts],
        "base_model": base_models(run),
        "model-index": scored and [{"name": f"textjury-{run.chosen}", "results": [result]}],
    }
    lines = "".join(f"{key}: {json.dumps(value)}\n" for key, value in front.items() if value)  # JSON is YAML
    return f"---\n{lines}---\n\n{body}".encode("utf-8", "replace")


def _as_text(value: object) -> str:
    """A code span that is safe in a table. Outside one, even an escaped address would become a link."""
    shown = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(value))
    fence = "`" * (1 + max(map(len, re.findall("`+", shown)), default=0))
    # Parsers disagree on a bar after a backslash, so that one is spelled out too.
    shown = shown.replace("\\|", r"\\x7c").replace("|", r"\|")
    return f"{fence} {shown} {fence}" if "`" in shown or not shown else f"`{shown}`"
