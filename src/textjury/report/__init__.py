"""report.html: one file that opens offline."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from textjury.experiment.diagnosis.suspects import Suspects, csv_file
from textjury.experiment.trial import Trial
from textjury.output_folder import OutputFolder
from textjury.report.evidence import gather
from textjury.report.pages import ERRORS, SUSPECTS, report_page, summary
from textjury.run.run import Run
from textjury.run.store import run_files

__all__ = ["REPORT", "ReportInterrupted", "report_files", "save_with_report", "summary"]

REPORT = "report.html"
_SECONDS_TO_FINISH = 0.3  # for writing the page and the folder


class ReportInterrupted(KeyboardInterrupt):
    """Ctrl-C came while the report was being made, and the models were already saved."""


def report_files(
    trial: Trial, folder: Path, deadline: float = math.inf, command: Sequence[str] = ()
) -> dict[str, bytes]:
    """The report and its files of errors and suspects. Costly parts yield to `deadline` (time.monotonic)."""
    with trial.resources():
        deadline = -math.inf if trial.line_up.interrupted else deadline - _SECONDS_TO_FINISH
        evidence = gather(trial, folder, deadline)
    files = {REPORT: _encoded(report_page(trial.run.results, evidence, folder, command))}
    files[ERRORS] = csv_file(evidence.errors.table)
    if isinstance(evidence.refits.suspects, Suspects):
        files[SUSPECTS] = csv_file(evidence.refits.suspects.table)
    return files


def save_with_report(
    run: Run,
    trial: Trial | None,
    folder: OutputFolder,
    warn: Callable[[str], None],
    deadline: float = math.inf,
    command: Sequence[str] = (),
) -> None:
    """Save the models first, so that nothing that befalls the report can lose them.

    A run that has its report keeps it. Without the trial, the report holds what the results alone can tell.
    """
    if trial is not None or REPORT in run.attachments:  # otherwise the page is quick, and one write will do
        for note in folder.write(run_files(run)):
            warn(note)
    if REPORT in run.attachments:
        return
    files = {}
    try:
        if trial is not None and run.results.judged_rows:
            run.attachments |= (files := report_files(trial, folder.path, deadline, command))
    except KeyboardInterrupt:
        raise ReportInterrupted from None
    except Exception as error:
        warn(f"The models are saved, but the report lacks its diagnoses: {type(error).__name__}: {error}")
    finally:  # after Ctrl-C too
        files = files or {REPORT: _encoded(report_page(run.results, None, folder.path, command))}
        for note in folder.write(run_files(replace(run, attachments=run.attachments | files))):
            warn(note)


def _encoded(page: str) -> bytes:
    return page.encode("utf-8", "replace")  # a file's name may hold bytes that are not text
