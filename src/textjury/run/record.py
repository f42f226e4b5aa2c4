"""What a run keeps of its training rows: fingerprints of the texts, and the validation rows' logits.

They are attachments, so predicting needs neither, and no export carries them.
"""

from collections.abc import Callable, Mapping

import numpy as np
import safetensors

from textjury.data.dataset import Dataset
from textjury.data.duplicates import for_matching
from textjury.errors import InputError
from textjury.metrics.scores import Truth
from textjury.run.run import Run
from textjury.run.sketch import SKETCH, Sketch
from textjury.serialisation import Saved, from_bytes, to_bytes
from textjury.text.fingerprints import BINS, Fingerprints

FINGERPRINTS, TESTED, VALIDATION = "fingerprints.bin", "test-fingerprints.bin", "validation.bin"
_SIMILARITIES = "similarities."
_MAX_CELLS = 2_000_000  # of one model's logits. Beyond that, evenly spaced rows are kept


def attach_fingerprints(run: Run, development: Dataset, test: Dataset | None) -> None:
    for name, rows in ((FINGERPRINTS, development), (TESTED, test)):
        if rows is not None and name not in run.attachments:
            run.attachments[name] = to_bytes(Saved({}, for_matching(rows.fingerprints)._asdict()))


def attach_validation(run: Run, truth: Truth, logits: Mapping[str, np.ndarray]) -> None:
    kept = np.arange(0, len(truth), 1 + len(truth) * truth.target.outputs // _MAX_CELLS)
    truth = truth.take(kept)
    arrays = {
        "duplicates": truth.duplicates.astype(np.int32),
        "units": truth.units.astype(np.int32),
        "labels": np.stack(truth.target.members(truth.targets)).astype(np.int32),
        "weights": truth.weights_or_ones().astype(np.float32),
        **{f"logits.{name}": each[kept].astype(np.float32) for name, each in logits.items()},
    }
    arrays |= {} if truth.picked is None else {"picked": truth.picked.astype(np.uint8)}
    arrays |= {_SIMILARITIES + name: each for name, each in (truth.similarities or {}).items()}
    run.attachments[VALIDATION] = to_bytes(Saved({}, arrays))


def fingerprints_of(run: Run, name: str = FINGERPRINTS) -> Fingerprints | None:
    """Of every text that the run learned from or chose on, or else was TESTED on. None if it keeps none."""

    def parse(saved: Saved) -> Fingerprints:
        keys = saved.array("keys", np.uint64, None)
        return Fingerprints(keys, saved.array("sketches", np.uint8, None, BINS))

    return read_attachment(run, name, parse)


def validation_of(run: Run) -> tuple[Truth, dict[str, np.ndarray]] | None:
    """The validation rows' labels and each model's logits for them. None if the run keeps none."""

    def parse(saved: Saved) -> tuple[Truth, dict[str, np.ndarray]]:
        weights = saved.array("weights", np.float32, None)
        rows, classes = saved.array("labels", np.int32, 2, None)
        targets = run.target.from_members(rows, classes, len(weights))
        duplicates, units = (saved.array(name, np.int32, len(weights)) for name in ("duplicates", "units"))
        names = {part for each in run.candidates.values() for part in each.parts}
        shape = len(weights), run.target.outputs
        picked = saved.array("picked", np.uint8, len(weights)) > 0 if "picked" in saved.arrays else None
        similarities = {
            key.removeprefix(_SIMILARITIES): saved.array(key, np.float32, len(weights), None)
            for key in sorted(saved.arrays)
            if key.startswith(_SIMILARITIES)
        }
        unequal = None if (weights == 1).all() else weights
        truth = Truth(run.target, targets, duplicates, units, unequal, picked, similarities or None)
        return truth, {name: saved.array(f"logits.{name}", np.float32, *shape) for name in names}

    return read_attachment(run, VALIDATION, parse)


def sketch_of(run: Run, purpose: str) -> Sketch:
    if run.sketch is None:
        raise InputError(
            f"This run has no {SKETCH}, the summary of its training texts that {purpose} needs: an earlier "
            "textjury saved it, it is an export, or it had no labelled texts. Train it again."
        )
    return run.sketch


def read_attachment[Value](run: Run, name: str, parse: Callable[[Saved], Value]) -> Value | None:
    try:
        return parse(from_bytes(run.attachments[name])) if name in run.attachments else None
    except (ValueError, LookupError, safetensors.SafetensorError) as error:
        raise InputError(
            f"The run's {name} is damaged ({error}). Restore it from a copy, or train again."
        ) from error
