"""Model families by name. A family's module is imported only when it is used."""

import pkgutil
from dataclasses import dataclass
from typing import Any, Literal

from textjury.errors import InputError
from textjury.extras import require
from textjury.models.base import Model

BLEND = "blend"  # not a family: a calibration over the others' logits
STUDENT = "student"  # joins a preset when there are unlabelled texts or named classes

Extra = Literal["torch", "pretrained"] | None


@dataclass(frozen=True)
class Family:
    """What is known of a family without importing it."""

    name: str
    path: str  # "module:Class" of its Model
    cost: float = 1.0  # its rough share of a time budget, against the other families
    extra: Extra = None  # the optional dependencies that training needs
    baseline: bool = False  # cheap and linear, so it comes first and the others are compared with it
    reads_order: bool = True
    pretrained: bool = False  # fetches an encoder, and sizes itself by the device and the budget
    frozen_encoder: bool = False  # its time goes into Encoder.embed, which a cluster's workers can share
    maps_folds: bool = False  # trains through Task.map_folds
    uses_gpu: bool = False
    prefers_cpu: bool = False  # unless a GPU is asked for by name
    refits_quickly: bool = False  # enough for nested cross-validation on few rows
    too_slow_for_folds: bool = False  # on all but a few rows
    opens_in_transformers: bool = False  # implements Model.to_transformers
    fills_any_size: bool = False  # under a size limit, it can put any room to use
    latency: float = 1.0  # its rough time to predict a text, against the other families
    reads_names: bool = False  # learns from the classes' names and the pool, so it needs no labelled rows
    distils: bool = False  # is fitted last, and learns from Task.teachers
    # Tasks for kernels.precompile, which compile its largest kernels on other cores.
    fit_precompile_tasks: tuple[str, ...] = ()
    predict_precompile_tasks: tuple[str, ...] = ()

    @property
    def model(self) -> type[Model]:
        return pkgutil.resolve_name(self.path)

    def require_installed(self) -> None:
        if self.extra:
            require("torch", self.extra)
        if self.extra == "pretrained":
            require("transformers", self.extra)


def _built_in(name: str, path: str, **traits: Any) -> Family:
    return Family(name, f"{__name__}.{path}", **traits)


def _network(name: str, path: str, cost: float = 10.0, extra: Extra = "torch", **traits: Any) -> Family:
    return _built_in(
        name, path, cost=cost, latency=cost, extra=extra, maps_folds=True, uses_gpu=True, **traits
    )


def _pretrained(name: str, path: str, cost: float, **traits: Any) -> Family:
    traits["predict_precompile_tasks"] = (COMPILE_ENCODER,)
    return _built_in(name, path, cost=cost, latency=cost, pretrained=True, uses_gpu=True, **traits)


_SIGNATURES = "textjury.kernels.signatures"
_NGRAM_TRAITS = {
    "refits_quickly": True,
    "fills_any_size": True,
    "fit_precompile_tasks": ("textjury.text.scoring:compile_scorer",),
}
_RECURRENT_TRAITS: dict[str, Any] = {
    "extra": None,
    "prefers_cpu": True,
    "refits_quickly": True,
    "fit_precompile_tasks": (f"{_SIGNATURES}:compile_forward_pass", f"{_SIGNATURES}:compile_backward_pass"),
    "predict_precompile_tasks": (f"{_SIGNATURES}:compile_recurrent_inference",),
}
COMPILE_ENCODER = f"{_SIGNATURES}:compile_encoder"

REGISTRY = {
    each.name: each
    for each in (
        _built_in("lasso", "linear.lasso:Lasso", baseline=True, refits_quickly=True, reads_order=False),
        _built_in("ngram", "linear.ngram:Ngram", baseline=True, **_NGRAM_TRAITS),
        _built_in(
            STUDENT,
            "linear.student:Student",
            cost=10.0,
            reads_names=True,
            distils=True,
            **_NGRAM_TRAITS,
        ),
        _network("mlp", "neural.feedforward:Mlp"),
        _network("cnn", "neural.feedforward:Cnn"),
        *(
            _network(name, "recurrent.model:Recurrent", **_RECURRENT_TRAITS)
            for name in ("rnn", "gru", "lstm", "bigru")
        ),
        _network("transformer", "neural.transformer:TransformerModel", cost=40.0),
        _pretrained(
            "embed",
            "pretrained.embed:Embed",
            150.0,
            refits_quickly=True,
            reads_names=True,
            frozen_encoder=True,
        ),
        _pretrained(
            "finetune",
            "pretrained.finetune:Finetune",
            250.0,
            extra="pretrained",
            too_slow_for_folds=True,
            opens_in_transformers=True,
        ),
    )
}


def require_known(name: str) -> None:
    if name not in REGISTRY and name != BLEND:
        raise InputError(f"There is no model called {name!r}. Choose from: {', '.join([*REGISTRY, BLEND])}.")


def family(name: str) -> Family:
    require_known(name)
    return REGISTRY[name]
