"""The protocol: split once, train, make every choice on validation rows, and only then read test labels."""

import contextlib
import copy
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import pyarrow as pa
from threadpoolctl import threadpool_limits

from textjury import arrays
from textjury.cluster import connected
from textjury.data.audit import Audit, audit
from textjury.data.classes import too_few_to_validate
from textjury.data.dataset import Dataset
from textjury.data.labels import require_trainable
from textjury.data.rows import take
from textjury.errors import InputError
from textjury.experiment.budget import Budget
from textjury.experiment.checkpoint import Checkpoint
from textjury.experiment.executor import Executor
from textjury.experiment.line_up import LineUp, Progress
from textjury.experiment.nested import nested_outcomes
from textjury.experiment.plan import Plan
from textjury.experiment.pool import sample_pool
from textjury.experiment.results import Judged, Round, assemble, prediction_speeds
from textjury.experiment.search import search
from textjury.experiment.selection import Selector, goal_of
from textjury.experiment.size import check_size_limit, shrink_to_limit
from textjury.experiment.split import Split, split_rows
from textjury.experiment.variant import both_logits, public_logits, select_variant
from textjury.kernels.devices import use_device
from textjury.kernels.threads import limit_threads, thread_count
from textjury.metrics.scores import Outcome, score
from textjury.models import BLEND
from textjury.run.record import attach_fingerprints, attach_validation
from textjury.run.results import SizeLimit
from textjury.run.run import Run
from textjury.run.variant import attach_variant
from textjury.text import tokenise

_SKETCH_PART = 4  # of a size limit, a sketch that predicting needs gets a quarter


@dataclass
class Trial:
    """A run whose every choice is final. It predicts at once; `conclude` scores it."""

    split: Split
    rounds: list[Round]  # one a seed. The first is kept, and the others only measure the spread
    threads: int
    text_bytes: int  # of all its rows and its pool
    audit: Audit | tuple[Dataset, Dataset | None]  # or the training and test rows to make it from
    size_limit: SizeLimit | None = None
    unlimited: Run | None = None  # the run as it was before shrinking

    @property
    def run(self) -> Run:
        return self.rounds[0].run

    @property
    def line_up(self) -> LineUp:
        return self.rounds[0].line_up

    @property
    def selector(self) -> Selector:
        return self.rounds[0].selector

    @property
    def valid(self) -> dict[str, Outcome]:
        return self.rounds[0].selection.valid

    @property
    def judged(self) -> Judged:
        return self._judged[0]

    @cached_property
    def _variant(self) -> Round:
        """What an export for the hub publishes."""
        selection = select_variant(self.selector, self.line_up.fits, self.rounds[0].selection)
        return Round.of(self.line_up, self.selector, self.run.columns, selection)

    @cached_property
    def _judged(self) -> list[Judged]:
        """The run and its hub variant: on test rows, else by a nested estimate, else on validation rows."""
        split, run, rounds = self.split, self.run, (self.rounds[0], self._variant)
        if split.test is not None:
            corpus = tokenise(split.test.texts)
            pairs = zip(rounds, both_logits(run, corpus), strict=True)
            return [Judged.by_testing(each.run, split.test, corpus, logits) for each, logits in pairs]
        if split.outer_folds and not self.line_up.interrupted:
            try:
                if outcomes := nested_outcomes(split, self.line_up, self.selector, run.chosen):
                    return [
                        Judged("test", split.development, each, run.classes).on_sample() for each in outcomes
                    ]
            except KeyboardInterrupt:
                self.line_up.interrupted = True
        rows = take(split.development, self.line_up.task.valid_rows)
        return [Judged("valid", rows, each.selection.valid, run.classes).on_sample() for each in rounds]

    @property
    def _some_texts(self) -> pa.LargeStringArray:
        """The largest sample of texts that there is."""
        split, names = self.split, arrays.strings(self.split.development.labels.phrases())
        return max(
            [names, *(each.texts for each in (split.development, split.test, split.pool) if each)], key=len
        )

    def resources(self) -> contextlib.AbstractContextManager[None]:
        """The threads and the device of its training, for later work on it."""
        return resources(self.threads, self.line_up.plan, self.line_up.executor, self.text_bytes)

    def conclude(self) -> Run:
        """The run with its results and its record of the training rows."""
        if not self.run.has_results:
            with self.resources():
                if self.size_limit and self.unlimited and self.split.test:
                    outcome, _ = self.unlimited.outcome(self.split.test)
                    self.size_limit.unlimited.test = score(outcome, self.selector.goal.metric)
                logits = {name: fit.valid_logits for name, fit in self.line_up.fits.items()}
                attach_fingerprints(self.run, self.split.development, self.split.test)
                sketched = self.selector.with_sketch(
                    self.line_up.task, self.split.development, self.line_up.fits
                )
                self.run.sketch = sketched.sketch
                attach_validation(self.run, sketched.truth, logits)
                found = self.audit if isinstance(self.audit, Audit) else audit(*self.audit)
                speeds = prediction_speeds(self.run, self._some_texts)
                self.run.results = assemble(
                    self.rounds, self.split, self.judged, found, self.size_limit, speeds
                )
                variant = self._variant.run
                variant.results = assemble([self._variant], self.split, self._judged[1], found, None, speeds)
                attach_validation(variant, sketched.truth, public_logits(self.line_up.fits))
                attach_variant(self.run, variant)
        return self.run


@contextlib.contextmanager
def executor_for(plan: Plan) -> Iterator[Executor]:
    if plan.ray is None:
        yield Executor(plan.threads)
        return
    with connected(plan.ray):
        from textjury.experiment.ray_executor import RayExecutor

        with contextlib.closing(RayExecutor(plan.threads, plan.device)) as executor:
            yield executor


@contextlib.contextmanager
def resources(threads: int | None, plan: Plan, executor: Executor, text_bytes: int) -> Iterator[None]:
    device = "auto" if executor.remote and plan.device != "cpu" else plan.device  # the workers' own
    with (
        limit_threads(threads),
        use_device(device, text_bytes),
        # NumPy's products here are all small, and its idle threads would spin against the kernels'.
        threadpool_limits(1, user_api="blas"),
    ):
        yield


def run_trial(
    train: Dataset,
    plan: Plan,
    valid: Dataset | None = None,
    test: Dataset | None = None,
    *,
    hold_test: bool = True,
    progress: Progress = lambda name, done, detail: None,
    checkpoint: Checkpoint | None = None,
    started: float | None = None,
    audited: Audit | None = None,
) -> Trial:
    """`hold_test` lets test rows be held out. A budget runs from `started` (time.monotonic).

    `audited` is the audit of `train` and `test`, from a caller that has made it already.
    """
    if not (without_labels := too_few_to_validate(train.labels)):
        require_trainable(train)
    elif not train.labels.phrases():
        raise InputError("The class names are not words, and few rows have labels. Describe each class.")
    elif plan.max_size:
        raise InputError("A size limit needs labelled rows to choose on. Label more texts, or leave it out.")
    pool = sample_pool(train, plan, valid, test)
    with_student = bool(pool or train.labels.descriptions)
    plan = copy.replace(plan, with_student=with_student, without_labels=without_labels)
    plan.schedule_compilation()
    budget, checkpoint = Budget(plan, started or time.monotonic()), checkpoint or Checkpoint()
    text_bytes = sum(each.texts.nbytes for each in (train, valid, test, pool) if each)
    with executor_for(plan) as executor, resources(executor.threads, plan, executor, text_bytes):
        split = split_rows(train, plan, valid, test, hold_test, pool)
        task, labels, columns = split.task(plan), split.development.labels, split.development.columns
        goal = goal_of(plan, labels.classes, labels.target, labels.counts())
        selector = Selector(
            split.valid_truth, goal, plan.seed, BLEND in plan.line_up, plan.prefer, labels.without_rows()
        )
        if plan.reject_unfamiliar and not len(selector.truth):
            raise InputError("Rejecting unfamiliar texts needs labelled texts to compare with. Label some.")
        checkpoint.open(task, plan)
        plan.check(task, executor.remote)
        if plan.max_size:
            check_size_limit(plan.max_size, task, columns)

        def train_seed(repeat: int) -> LineUp:
            deadline = budget.training_deadline(split, repeat, executor.remote)
            seeded = replace(task, seed=plan.seed + repeat, deadline=deadline)
            line_up = LineUp(seeded, budget, executor, checkpoint, progress)
            try:
                line_up.train(then=partial(search, selector))
            except KeyboardInterrupt:
                if not repeat:
                    raise
                line_up.interrupted = True
            return line_up

        trial = Trial(split, [], thread_count(), text_bytes, audited or (train, test))
        for line_up in executor.each(train_seed, range(plan.seeds)):
            if line_up.entries:
                progress("selecting", 0.0, "")
                own, room = selector, plan.max_size and plan.max_size // _SKETCH_PART
                if plan.reject_unfamiliar:
                    own = selector.with_sketch(task, split.development, line_up.fits, room)
                chosen = Round.of(line_up, own, columns)
                if plan.max_size:
                    unlimited, (chosen, cost) = chosen.run, shrink_to_limit(plan.max_size, chosen)
                    trial.unlimited, trial.size_limit = trial.unlimited or unlimited, trial.size_limit or cost
                trial.rounds.append(chosen)
            if line_up.interrupted:
                trial.line_up.interrupted = True
                break
    return trial
