"""What results.json holds. The mark on a field says whether an export may publish it."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

import msgspec

from textjury.data.audit import Audit
from textjury.metrics.bootstrap import Difference, Interval
from textjury.serialisation import NUMBERS_ONLY, PUBLIC, to_json

Name = Annotated[str, PUBLIC]  # of a model, a metric or the like: textjury's word, and never a user's
Scores = Annotated[dict[str, int | float | None], PUBLIC]  # by metric
Part = Literal["test", "valid"]


class Options(msgspec.Struct, frozen=True, kw_only=True):
    """What a user asked of a trial."""

    preset: Name = "default"
    models: Annotated[Sequence[str] | None, PUBLIC] = None
    metric: Annotated[str | None, PUBLIC] = None
    budget: float | None = None  # seconds
    seed: int = 0
    seeds: int = 1
    threads: int | None = None
    device: Name = "auto"
    config: Annotated[Mapping[str, Mapping[str, Any]], NUMBERS_ONLY] = {}  # model -> setting -> value
    encoder: str | None = None  # a name on the hub, or a folder
    vectors: str | None = None  # a GloVe or fastText file for the networks to start from
    positive: Annotated[Any, PUBLIC] = None
    min_precision: float | None = None
    min_recall: float | None = None
    threshold: float | None = None
    abstain_below: float | None = None
    reject_unfamiliar: float | None = None
    max_size: int | None = None  # bytes
    prefer: Name = "accuracy"


class Breakdown(msgspec.Struct, omit_defaults=True):
    classes: list[str]  # the run's, then any that only test rows have
    precision: list[float]
    recall: list[float]
    f1: list[float]
    rows: list[int]
    confusions: list[list[int]] | None  # [true, predicted, rows]; None with several labels a row
    swaps: list[list[int]] | None = None  # there, [missed, wrongly given, rows]

    @property
    def fewest_to_rank(self) -> int:
        """The F1 of a class with fewer rows is mostly luck."""
        return min(10, (max(self.rows) + 1) // 2)

    def weakest_first(self) -> list[int]:
        """The classes that have rows, by rising F1. Those with too few to rank come last."""
        fewest, present = self.fewest_to_rank, [i for i, count in enumerate(self.rows) if count]
        return sorted(present, key=lambda i: (self.rows[i] < fewest, self.f1[i], -self.rows[i]))


class Spread(msgspec.Struct):
    scores: list[float | None]
    mean: float | None
    deviation: float | None


class Promise(msgspec.Struct):
    """What the thresholds guarantee of a requested precision or recall. Of several labels, the least."""

    met: bool
    precision: float
    recall: float
    precision_at_recall: float | None
    short: list[int]  # the labels that fall short
    observed: Scores  # `precision`, `recall` and `answered` on the judged rows


class ModelResult(msgspec.Struct, omit_defaults=True, kw_only=True):
    parameters: int
    train_seconds: float
    epoch_seconds: list[float]
    bytes: int
    texts_per_second: float | None = None  # in bulk, from raw text, on the machine that trained it
    thresholds: list[float]
    abstain_below: float
    valid: Scores
    test: Annotated[dict[str, int | float | None] | None, PUBLIC]
    interval: Interval
    against_baseline: Difference | None
    against: Annotated[dict[str, Difference], PUBLIC] = {}  # each other candidate
    beats_guessing: bool | None = None
    pool_gain: Difference | None = None  # if it uses the pool: on validation rows, over the winner without
    breakdown: Breakdown | None = None
    promise: Promise | None = None
    seeds: Annotated[dict[str, Spread] | None, PUBLIC] = None
    weights: Annotated[dict[str, float] | None, PUBLIC] = None  # of a blend's parts
    settings: Annotated[dict[str, Any] | None, NUMBERS_ONLY] = None
    searches: int | None = None
    # From a family's record.
    members: int | None = None
    train_loss: list[float] | None = None
    valid_loss: list[float] | None = None
    best_epoch: int | None = None
    stopped_by: Annotated[str | None, PUBLIC] = None
    penalty: float | None = None
    penalties: Annotated[list[dict[str, Any]] | None, NUMBERS_ONLY] = None
    path: Annotated[list[dict[str, Any]] | None, NUMBERS_ONLY] = None
    strongest: list[list[tuple[str, float]]] | None = None
    details: dict[str, Any] | None = None  # the rest of it

    def on(self, part: Part) -> dict[str, float | None]:
        return (self.test if part == "test" else self.valid) or {}


class Rows(msgspec.Struct):
    train: int
    valid: int
    test: int


class Data(msgspec.Struct, kw_only=True):
    source: str
    description: str
    notes: list[str]
    validation_notes: list[str]
    multilabel: bool
    positive: Annotated[str | None, PUBLIC]
    unseen_classes: list[str]
    rows: Rows
    distinct_rows: int | None = None  # of those judged on, counting duplicates once
    picked: int = 0  # rows that `suggest` picked. They teach, and are not judged on
    only_picked: bool = False  # there were no others to judge on, so no score is claimed
    validation: Name
    testing: Annotated[Literal["given", "held out", "nested"] | None, PUBLIC] = None
    folds: int
    unlabelled: int = 0  # texts given
    pool: int = 0  # of those, the distinct ones that were offered to the models
    classes_without_rows: Annotated[list[str], PUBLIC] = []
    mean_tokens: float


class Unlimited(msgspec.Struct):
    winner: Name
    bytes: int
    valid: float | None
    test: float | None = None


class LineUpTried(msgspec.Struct):
    models: Annotated[list[str], PUBLIC]
    valid: float | None


class SizeLimit(msgspec.Struct, kw_only=True):
    limit: int
    unlimited: Unlimited
    bytes: int
    valid: float | None
    change: Difference | None
    members_dropped: int = 0
    tried: list[LineUpTried]
    seconds: float


class WithoutOverlap(msgspec.Struct):
    rows: int
    scores: Scores


class Results(msgspec.Struct, kw_only=True):
    winner: Name
    tuned_from: Annotated[str | None, PUBLIC] = None  # if `tune` made the run, the winner in training
    baseline: Name
    metric: Name
    judged_on: Annotated[Part, PUBLIC]
    models: Annotated[dict[str, ModelResult], PUBLIC]
    left_out: Annotated[dict[str, str], NUMBERS_ONLY]
    interrupted: bool
    size_limit: SizeLimit | None = None
    guessing: Scores
    breakdown: Breakdown
    test_without_overlap: WithoutOverlap | None
    data: Data
    environment: Annotated[dict[str, Any], PUBLIC]
    audit: Audit
    plan: Options
    verdict: Annotated[str, PUBLIC] = ""

    @classmethod
    def from_json(cls, content: bytes) -> Self:
        return msgspec.json.decode(content, type=cls)

    def to_dict(self) -> dict[str, Any]:
        return msgspec.json.decode(to_json(self))

    @property
    def winning(self) -> ModelResult:
        return self.models[self.winner]

    @property
    def judged_rows(self) -> int:
        return getattr(self.data.rows, self.judged_on)

    @property
    def judged_part(self) -> str:
        """What kind of rows the scores are on, in words."""
        if self.judged_on == "valid":
            return "validation"
        return "out-of-fold" if self.data.testing == "nested" else "test"

    @property
    def judged_texts(self) -> str:
        return f"{self.judged_part} text"

    def score(self, name: str) -> float | None:
        return self.models[name].on(self.judged_on)[self.metric]
