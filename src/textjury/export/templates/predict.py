"""Predict with the model in this folder. Needs only: pip install onnxruntime tokenizers numpy

python predict.py "a text" "another"    # or one text a line on standard input; prints JSON lines
python predict.py --probabilities "a text"

from predict import Classifier
Classifier().predict(["a text"])
"""

import json
import sys
from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from tokenizers import Tokenizer


def batch_encoder(path: Path) -> Any:
    """A function from texts to encodings. From version 1.0, `tokenizers` needs a tokenizer compiled."""
    tokenizer = Tokenizer.from_file(str(path))
    return tokenizer.compile().encode_batch if hasattr(tokenizer, "compile") else tokenizer.encode_batch_fast


class Classifier:
    def __init__(self, folder: str | Path = Path(__file__).parent, options: Any = None) -> None:
        """`options` are onnxruntime's SessionOptions."""
        self.settings = json.loads(Path(folder, "classifier.json").read_bytes())
        self.labels = self.settings["labels"]
        names = {each["tokenizer"] for each in self.settings["inputs"]}
        self.tokenizers = {name: batch_encoder(Path(folder, name)) for name in names}
        self.session = onnxruntime.InferenceSession(str(Path(folder, "model.onnx")), options)

    def predict_proba(self, texts: Iterable[str]) -> np.ndarray:
        """(texts, labels) calibrated probabilities."""
        return self.run(texts)[0]

    def predict(self, texts: Iterable[str]) -> list[Any]:
        """A label a text, or a list if texts can have several. None where the model abstains."""
        _, chosen, unsure = self.run(texts)
        given = ([self.labels[i] for i in np.flatnonzero(row)] for row in chosen)
        return [
            None if declined else labels if self.settings["multilabel"] else labels[0]
            for labels, declined in zip(given, unsure, strict=True)
        ]

    def answers(self, texts: Iterable[str], probabilities: bool = False) -> list[dict[str, Any]]:
        """For each text, the fields that `textjury predict` adds."""
        answers = []
        for row, chosen, unsure in zip(*self.run(texts), strict=True):
            ranked = sorted(np.flatnonzero(chosen), key=(-row).__getitem__)
            labels, values = [self.labels[i] for i in ranked], row[ranked].tolist()
            if self.settings["multilabel"]:
                guess, probability = labels, None if unsure else values
            else:
                guess, probability = labels[0], values[0]
            answer: dict[str, Any] = {"prediction": None if unsure else guess, "probability": probability}
            if self.settings["abstains"]:
                answer["reason"], answer["best_guess"] = ("unsure", guess) if unsure else (None, None)
            if probabilities:
                answer.update(zip(map("probability_{}".format, self.labels), row.tolist(), strict=True))
            answers.append(answer)
        return answers

    def run(self, texts: Iterable[str]) -> list[np.ndarray]:
        """The graph's three outputs. Texts go in batches of like length, which bounds padding and memory."""
        if isinstance(texts, str):
            raise TypeError("Pass a list of texts, not one string: [text].")
        texts = [text.encode("utf-8", "replace").decode() for text in texts]  # a lone surrogate becomes "?"
        shape = len(texts), len(self.labels)
        outputs = [np.empty(shape), np.empty(shape, bool), np.empty(len(texts), bool)]
        rows = np.argsort([-len(text) for text in texts])
        while len(rows):
            size = max(1, self.settings["characters_at_once"] // (len(texts[rows[0]]) + 8))
            batch, rows = rows[:size], rows[size:]
            found = self.session.run(None, self.inputs([texts[row] for row in batch]))
            for output, part in zip(outputs, found, strict=True):
                output[batch] = part
        return outputs

    def inputs(self, texts: list[str]) -> dict[str, np.ndarray]:
        """For each of the graph's pairs of inputs: all texts' ids end to end, and where each text starts."""
        inputs, encoded = {}, {}
        for each in self.settings["inputs"]:
            key = name, prefix, end = each["tokenizer"], each["prefix"], each["characters_an_end"]
            if key not in encoded:
                cut = [f"{text[:end]} {text[-end:]}" if 0 < 2 * end < len(text) else text for text in texts]
                found = self.tokenizers[name]([prefix + text for text in cut])
                encoded[key] = [encoding.ids or [0] for encoding in found]
            most, opening = each["most_tokens"], each["opening_tokens"]
            rows = [
                ids[:opening] + ids[len(ids) - most + opening :] if 0 < most < len(ids) else ids
                for ids in encoded[key]
            ]
            inputs[each["ids"]] = np.fromiter(chain.from_iterable(rows), np.int64)
            inputs[each["offsets"]] = np.cumsum([0, *map(len, rows)], dtype=np.int64)
        return inputs


if __name__ == "__main__":
    classifier = Classifier()
    given = [argument for argument in sys.argv[1:] if argument != "--probabilities"]
    lines = iter(given or (line.decode("utf-8", "replace").rstrip("\r\n") for line in sys.stdin.buffer))
    while texts := list(islice(lines, 1_000)):
        for answer in classifier.answers(texts, "--probabilities" in sys.argv):
            print(json.dumps(answer))
