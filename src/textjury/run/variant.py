"""A run's hub variant: its candidates without rare entries, with their own calibration and results.

The run keeps all of that but the models, which `Model.without_rare` makes again when they are exported.
"""

from dataclasses import replace

import msgspec
import numpy as np

from textjury.run.record import VALIDATION, read_attachment
from textjury.run.results import Results
from textjury.run.run import Run
from textjury.run.store import StoredCandidate
from textjury.serialisation import Saved, to_bytes

HUB_VARIANT = "hub-variant.bin"


def attach_variant(run: Run, variant: Run) -> None:
    candidates = {name: StoredCandidate.of(each) for name, each in variant.candidates.items()}
    meta = {"candidates": candidates, "results": variant.results}
    arrays = {"validation": np.frombuffer(variant.attachments[VALIDATION], np.uint8)}
    run.attachments[HUB_VARIANT] = to_bytes(Saved(meta, arrays))


def variant_of(run: Run) -> Run | None:
    """The hub variant, with the run's own models in place of its own. None if the run keeps none."""

    def parse(saved: Saved) -> Run:
        stored = msgspec.convert(saved.meta["candidates"], dict[str, StoredCandidate])
        return replace(
            run,
            candidates={name: each.restored(run.multilabel) for name, each in stored.items()},
            results=msgspec.convert(saved.meta["results"], Results),
            attachments={VALIDATION: saved.arrays["validation"].tobytes()},
        )

    return read_attachment(run, HUB_VARIANT, parse)
