"""`finetune` as a stock classifier of `transformers`, which opens without remote code.

Stock classifiers read the first token through a tanh layer; ours is linear in the mean of all tokens.
One more encoder layer, with weights that are set here and not learned, takes that mean. Powers of two then
keep its normalisations and the tanh layer in the range where they are linear to float32's precision.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import transformers

from textjury.errors import InexpressibleError
from textjury.metrics.calibration import Calibration
from textjury.onnx import tokenisers
from textjury.text.tokenizer import load_tokenizer

_RESIDUAL_SCALE = 2.0**-60  # a token's own state, which must vanish beside the mean
_MEAN_SCALE = 2.0**-36  # the mean: its variance must vanish beside a normalisation's epsilon
_TANH_SCALE = 2.0**-16  # tanh(x) is x
_QUERY_KEY_BIAS = 2.0**20  # a score of this squared rounds MPNet's position biases away


class _Layout(NamedTuple):
    """Where an architecture keeps its modules."""

    layers: str = "encoder.layer"
    query: str = "attention.self.query"
    key: str = "attention.self.key"
    value: str = "attention.self.value"
    projection: str = "attention.output.dense"
    first_norm: str = "attention.output.LayerNorm"
    last_norm: str = "output.LayerNorm"
    hidden: str = "classifier.dense"
    output: str = "classifier.out_proj"


_LAYOUTS = {
    "bert": _Layout(hidden="bert.pooler.dense", output="classifier"),
    **dict.fromkeys(("roberta", "xlm-roberta", "camembert"), _Layout()),
    "mpnet": _Layout(
        "encoder.layer", "attention.attn.q", "attention.attn.k", "attention.attn.v", "attention.attn.o",
        "attention.LayerNorm",
    ),
    "distilbert": _Layout(
        "transformer.layer", "attention.q_lin", "attention.k_lin", "attention.v_lin", "attention.out_lin",
        "sa_layer_norm", "output_layer_norm", "pre_classifier", "classifier",
    ),
}  # fmt: skip


def save(
    model: Any, folder: str, calibration: Calibration, labels: list[str], multilabel: bool
) -> Callable[[str], bool]:
    """`Model.to_transformers`. The pipeline truncates a long text otherwise, so only short ones compare."""
    _classifier(model, calibration, labels, multilabel).save_pretrained(folder)
    _tokenizer(encoder := model.encoder).save_pretrained(folder)

    def read_whole(text: str) -> bool:
        short = len(text) <= 2 * encoder.spec.characters_an_end
        return short and len(encoder.tokenise([text]).ids) < encoder.spec.max_length

    return read_whole


@torch.no_grad()
def _classifier(model: Any, calibration: Calibration, labels: list[str], multilabel: bool) -> Any:
    module = model.encoder.network.module().model
    config, pooling = module.config, model.encoder.spec.pooling
    if config.model_type not in _LAYOUTS or pooling not in ("mean", "cls"):
        raise InexpressibleError(
            f"no stock class can take the {pooling} pooling of a {config.model_type} encoder"
        )
    layout = _LAYOUTS[config.model_type]
    config.num_hidden_layers += pooling == "mean"
    config.id2label = dict(enumerate(labels))
    config.label2id = {label: place for place, label in config.id2label.items()}
    config.problem_type = f"{'multi' if multilabel else 'single'}_label_classification"
    classifier = transformers.AutoModelForSequenceClassification.from_config(config, dtype="float32")
    classifier.base_model.load_state_dict(module.state_dict(), strict=False)
    layers = classifier.base_model.get_submodule(layout.layers)
    norm = layers[-1 - (pooling == "mean")].get_submodule(layout.last_norm)
    least = norm.bias - norm.weight.abs() * config.hidden_size**0.5  # that each feature of a state can be
    if pooling == "mean":
        _make_mean_pooling(layers[-1], norm, layout)

    weights = torch.tensor(model.weights.T * calibration.weights[0], dtype=torch.float64)
    biases = torch.tensor(calibration.apply([model.biases]))
    if len(biases) < len(labels):  # two classes share one output, the second's
        weights, biases = (torch.cat([torch.zeros_like(each), each]) for each in (weights, biases))
    hidden, output = classifier.get_submodule(layout.hidden), classifier.get_submodule(layout.output)
    # DistilBERT has a ReLU where the others have tanh, and that is linear above zero.
    scale, shift = (1.0, -least) if config.model_type == "distilbert" else (_TANH_SCALE, 0 * least)
    _set(hidden, scale * torch.eye(config.hidden_size), shift)
    _set(output, weights / scale, biases - weights @ shift.double())
    return classifier


def _make_mean_pooling(layer: torch.nn.Module, before: Any, layout: _Layout) -> None:
    """Make `layer` give every token the mean of what the normalisation `before` it gave."""
    for weights in layer.parameters():
        weights.zero_()
    query, key, value, projection, first_norm, last_norm = (
        layer.get_submodule(name) for name in layout[1:7]
    )  # fmt: skip
    identity, root = torch.eye(len(before.weight)), before.eps**0.5
    # All scores are equal, so attention averages. What it averages has no scale and no bias yet: its features
    # add up to zero, and so survive the two normalisations, which subtract their mean and divide by `root`.
    if layout is _LAYOUTS["mpnet"]:
        _set(query, 0, _QUERY_KEY_BIAS)
        _set(key, 0, _QUERY_KEY_BIAS)
    _set(value, identity * _MEAN_SCALE / _RESIDUAL_SCALE, 0)
    _set(projection, identity, 0)
    _set(first_norm, root, 0)
    _set(last_norm, before.weight * root / _MEAN_SCALE, before.bias)
    _set(before, _RESIDUAL_SCALE, 0)


def _set(module: Any, weight: Any, bias: Any) -> None:
    module.weight[:], module.bias[:] = weight, bias


def _tokenizer(encoder: Any) -> Any:
    spec, own = encoder.spec, encoder.tokenizer
    content = tokenisers.of_encoder(encoder.tokenizer_json, spec.lower_case)
    if spec.prefix:  # its tokens join those that open every text
        *opening, closing = own.encode(spec.prefix.rstrip()).ids
        content["post_processor"] = tokenisers.template(opening, [closing])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=load_tokenizer(content),
        pad_token=own.id_to_token(encoder.network.config.get("pad_token_id") or 0),
        model_max_length=spec.max_length,
        model_input_names=["input_ids", "attention_mask"],
    )
