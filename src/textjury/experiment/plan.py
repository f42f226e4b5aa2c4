"""What a user asks of a trial, checked before any work starts."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import msgspec

from textjury.cluster import require_address
from textjury.errors import InputError
from textjury.io.vectors import vector_width
from textjury.kernels.devices import require_device_name
from textjury.kernels.precompile import schedule_tasks
from textjury.kernels.threads import limit_threads
from textjury.metrics.scores import METRICS
from textjury.models import BLEND, STUDENT, family, require_known
from textjury.models.base import Task
from textjury.run.results import Options

# The cheapest model comes first: it is the baseline, and it wins ties.
PRESETS = {
    "default": ("ngram", "embed", "gru", BLEND),
    "offline": ("ngram", "gru", BLEND),
    "fast": ("ngram",),
    "best": ("ngram", "embed", "gru", "finetune", BLEND),
    "classic": ("lasso", "gru", "lstm"),
}
_SECONDS_FOR_PRETRAINED, _SECONDS_BY_DEFAULT = 600.0, 200.0
_SMALLEST_ENCODER = 24_000_000  # bytes, of those that the default preset fetches
_LEAST_SIZE = 10_000  # bytes


class Plan(Options, frozen=True, kw_only=True):
    ray: str | None = None  # the address of a cluster to train on
    with_student: bool = False  # there is a pool, or the classes are named
    without_labels: bool = False  # or with too few to validate on

    def __post_init__(self) -> None:
        _require_choice("preset", self.preset, PRESETS)
        _require_choice("preference", self.prefer, ("accuracy", "speed"))
        require_device_name(self.device)
        if self.ray is not None:
            require_address(self.ray)
        if self.metric is not None:
            _require_choice("metric", self.metric, METRICS)
        if isinstance(self.models, str):
            raise InputError(f"models must be a list of names, such as [{self.models!r}].")
        for name in (*self.line_up, *self.config):
            require_known(name)
        if self.without_labels and not self.families:
            raise InputError(
                "Without labelled rows, only embed and student can be trained. Name one of them."
            )
        if len(self.families) < (2 if BLEND in self.line_up else 1):
            raise InputError("Name at least one model, or two beside blend.")
        if self.encoder is not None and not self.pretrained:
            raise InputError(
                "An encoder is given, but the line-up has no model that uses one. "
                "Choose the default or best preset, or name embed or finetune among the models."
            )
        for name, values in self.config.items():
            if (name not in self.families and not self.without_labels) or not isinstance(values, Mapping):
                raise InputError(
                    f"The configuration has settings for {name!r}, but it takes a table of settings for each "
                    f"model that is trained: {', '.join(self.families)}."
                )
        self.check_decisions(self)
        whole = isinstance(self.seed, Integral) and isinstance(self.seeds, Integral)
        if not whole or self.seed < 0 or self.seeds < 1:
            raise InputError("The seed must be a whole number from 0, and the number of seeds one from 1.")

    @staticmethod
    def check_decisions(options: Options) -> None:
        for name in ("min_precision", "min_recall", "threshold", "abstain_below"):
            if (value := getattr(options, name)) is not None and not 0 < value < 1:
                raise InputError(f"{name} must lie between 0 and 1, not {value}.")
        if not 0 <= (share := options.reject_unfamiliar or 0) < 1:
            raise InputError(f"reject_unfamiliar is a share from 0 to under 1, such as 0.05, not {share}.")
        if options.threshold and (options.min_precision or options.min_recall):
            raise InputError(
                "Give a threshold or a least precision or recall, not both: those set the threshold."
            )

    def check(self, task: Task, remote: bool) -> None:
        """A mistake should stop the run before any training."""
        for name in self.families:
            family(name).require_installed()
            if remote:
                _ = family(name).model  # imported now, since threads must not define kernels at the same time
        if not remote and self.device not in ("auto", "cpu"):
            from textjury.training import resolve_device  # imports torch

            resolve_device(self.device)
        on_cpu = replace(task, device="cpu")  # only the workers may have the device
        concerned = [name for name in self.families if self.vectors or name in self.config]
        files = [getattr(self.settings(name, on_cpu), "vectors", None) for name in concerned]
        if self.vectors and not any(files):
            raise InputError("Word vectors start a network's embedding, and the line-up has no such network.")
        for file in filter(None, files):
            vector_width(file)

    def schedule_compilation(self) -> None:
        """If the kernel cache turns out to be cold, have other cores compile what the line-up will need."""
        if self.ray is None and self.device in ("auto", "cpu"):
            with limit_threads(self.threads):
                for name in sorted(self.families, key=lambda name: -family(name).cost):
                    schedule_tasks(family(name).fit_precompile_tasks)

    @property
    def recorded(self) -> Options:
        """Without the cluster's address, which changes no model and should not travel with one."""
        return Options(**{name: getattr(self, name) for name in Options.__struct_fields__})

    @property
    def line_up(self) -> list[str]:
        no_room, asked = (
            (self.max_size or math.inf) < _SMALLEST_ENCODER,
            self.encoder or "embed" in self.config,
        )
        preset = "offline" if self.preset == "default" and no_room and not asked else self.preset
        names = PRESETS[preset] if self.models is None else self.models
        if self.models is None and preset != "classic" and (self.with_student or STUDENT in self.config):
            names = (*names, STUDENT)
        if self.without_labels:
            names = [name for name in names if name != BLEND and family(name).reads_names]
        return sorted(
            dict.fromkeys(names),
            key=lambda name: 3 if name == BLEND else 2 if family(name).distils else not family(name).baseline,
        )

    @property
    def families(self) -> list[str]:
        return [name for name in self.line_up if name != BLEND]

    @property
    def pretrained(self) -> bool:
        return any(family(name).pretrained for name in self.families)

    def allowance(self, name: str) -> float:
        """Seconds for the line-up. With no budget, what a user asks of an encoder is not questioned."""
        if self.budget:
            return self.budget / self.seeds
        asked = self.encoder or self.config.get(name, {}).keys() & {"encoder", "epochs", "max_length"}
        return math.inf if asked else self._usual_allowance

    @property
    def _usual_allowance(self) -> float:
        plain = self.preset == "default" and self.models is None
        return _SECONDS_BY_DEFAULT if plain else _SECONDS_FOR_PRETRAINED

    def settings(self, name: str, task: Task) -> Any:
        """The model's defaults for this task, with the user's configuration laid over them."""
        allowance = min(self.allowance(name), self.budget or self._usual_allowance)
        task = replace(task, allowance=allowance, large_encoders=self.preset == "best")
        defaults, wanted = family(name).model.defaults(name, task), self.config.get(name, {})
        known = msgspec.structs.asdict(defaults)
        given = {"vectors": self.vectors, "encoder": self.encoder}
        known |= {key: value for key, value in given.items() if value and key in known}
        if unknown := [key for key in wanted if key not in known]:
            raise InputError(f"{name} has no setting {unknown[0]!r}. Its settings are: {', '.join(known)}.")
        try:
            plain = msgspec.to_builtins(known | dict(wanted), enc_hook=_plain)
            return msgspec.convert(plain, type(defaults))
        except msgspec.ValidationError as error:
            raise InputError(f"A setting of {name} is wrong: {error}.") from None


def _plain(value: Any) -> Any:
    """A parameter search hands over NumPy's numbers, and a file may be a Path."""
    return value.item() if hasattr(value, "item") else str(value)


def _require_choice(what: str, value: str, choices: Sequence[str] | Mapping[str, Any]) -> None:
    if value not in choices:
        raise InputError(f"There is no {what} called {value!r}. Choose from: {', '.join(choices)}.")


def parse_duration(value: str | float | None) -> float | None:
    """Seconds from 90, "90s", "5m" or "1.5h"."""
    if value is None:
        return None
    text = str(value).strip().lower()
    unit = {"s": 1, "m": 60, "h": 3600}.get(text[-1:])
    try:
        seconds = float(text[:-1]) * unit if unit else float(text)
    except ValueError:
        seconds = 0.0
    if not 0 < seconds < float("inf"):
        raise InputError(f"The budget {value!r} is not a length of time. Write it like 90s, 5m or 1.5h.")
    return seconds


def parse_size(value: str | float | None) -> int | None:
    """Bytes from 500000, "500kB", "2MB" or "2MiB"."""
    if value is None:
        return None
    found = re.fullmatch(r"(\d{1,15}(?:\.\d*)?|\.\d+) ?(?:([kmg])(i?))?b?", str(value).strip().lower())
    if not found:
        raise InputError(f"The size limit {value!r} is not a size. Write it like 500kB or 2MB.")
    size = int(float(found[1]) * (1024 if found[3] else 1000) ** " kmg".index(found[2] or " "))
    if size < _LEAST_SIZE:
        raise InputError(f"The size limit {value!r} is under the least, 10kB. Write it like 500kB or 2MB.")
    return size
