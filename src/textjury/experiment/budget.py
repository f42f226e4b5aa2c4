"""The time that a trial may take, and its division between seeds, models and the closing steps."""

import math
import time
from dataclasses import dataclass, field

from textjury.experiment.plan import Plan
from textjury.experiment.split import Split
from textjury.models import family

MIN_SECONDS = 4.0  # for a model to learn anything: loading its libraries and kernels can take half of it
_REPORT_SHARE, _SHRINKING_SHARE = 0.06, 0.25


@dataclass(frozen=True)
class Budget:
    plan: Plan
    started: float = field(default_factory=time.monotonic)

    @property
    def deadline(self) -> float:
        """On time.monotonic's clock. Infinite without a budget."""
        return self.started + (self.plan.budget or math.inf)

    def training_deadline(self, split: Split, repeat: int, concurrent: bool) -> float:
        """When one seed's training must end, leaving time to select, test and save."""
        plan = self.plan
        if plan.budget is None:
            return math.inf
        turns, together = (1, plan.seeds) if concurrent else (plan.seeds - repeat, 1)
        test_share = 0 if split.test is None else len(split.test) / len(split.development)
        tokens = len(split.corpus.tokens.ids)
        cells = len(split.development) * split.development.labels.target.classes
        closing = 0.3 + len(plan.line_up) * (1.5e-7 * tokens * (0.3 + test_share) + 3e-7 * cells)
        closing += (_REPORT_SHARE + (_SHRINKING_SHARE if plan.max_size else 0)) * plan.budget / plan.seeds
        now = time.monotonic()
        return now + (self.deadline - now) / turns - min(together * closing, 0.4 * plan.budget)

    def share(self, name: str, concurrent: bool) -> float:
        """A model's share of the time that is left when it starts. The first may take what it needs."""
        names = self.plan.families
        if not (place := names.index(name)):
            return 1.0
        return family(name).cost / sum(family(other).cost for other in names[1 if concurrent else place :])
