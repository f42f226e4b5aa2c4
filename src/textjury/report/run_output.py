"""Where `train` writes: the locked run folder and its checkpoint, and what each keeps after Ctrl-C."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from textjury.errors import InputError, ResumableError
from textjury.experiment.checkpoint import Checkpoint
from textjury.experiment.trial import Trial
from textjury.markers import RUN
from textjury.output_folder import OutputFolder, reserve
from textjury.report import REPORT, ReportInterrupted, save_with_report
from textjury.run.store import was_interrupted


@dataclass(frozen=True)
class RunOutput:
    folder: OutputFolder
    checkpoint: Checkpoint

    def save(
        self, trial: Trial, warn: Callable[[str], None], deadline: float, command: list[str]
    ) -> str | None:
        """Save the run and its report. After Ctrl-C, returns a sentence on what is saved where."""
        trial.conclude()
        path, partial = self.folder.path, trial.line_up.interrupted
        if partial and RUN.owned(path) and not (self.checkpoint.resume and was_interrupted(path)):
            return f"The earlier run in {path} is unchanged; repeat the command with --resume to replace it."
        interruption = None
        try:
            save_with_report(trial.run, trial, self.folder, warn, deadline, command)
        except ReportInterrupted:
            interruption = f"The models are saved in {path}, but {REPORT} holds only their scores."
        except InputError as error:
            raise ResumableError(f"{error} The finished models are kept for --resume.") from None
        if partial:
            return f"The finished models are saved in {path}; repeat the command with --resume for the rest."
        self.checkpoint.discard()
        return interruption


@contextlib.contextmanager
def run_output(
    path: Path, overwrite: bool, resume: bool, inputs: Iterable[str | Path | None]
) -> Iterator[RunOutput]:
    """Reserve a run's folder and its checkpoint for as long as it trains."""
    checkpoint = Checkpoint.beside(path, resume)
    with reserve(path, RUN, overwrite or (resume and checkpoint.has_work()), inputs) as folder:
        if checkpoint.has_work() and not resume and not overwrite:
            raise InputError(
                f"{checkpoint.folder} holds the finished models of a run that was cut short. "
                "Pass --resume to continue it, or --overwrite to start again."
            )
        try:
            yield RunOutput(folder, checkpoint)
        except InputError as error:
            # The mended command will have other options, so it could not use this work.
            if checkpoint.fingerprint and not resume and not isinstance(error, ResumableError):
                checkpoint.discard()
            raise
