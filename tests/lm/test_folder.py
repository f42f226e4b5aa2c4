import json
import shutil
from pathlib import Path

import pytest

from textjury import InputError, lm

SAVED = Path(__file__).parent / "saved"  # written in format 1, and never to be written again


@pytest.mark.parametrize(
    ("model", "tokens"),
    [("lstm", "characters"), ("gru", "words"), ("transformer", "bpe"), ("masked", "wordpiece")],
)
def test_a_loaded_model_is_the_one_saved(trained, farm, model, tokens, tmp_path):
    trained(model, tokens).save(tmp_path / "lm")
    loaded = lm.load(tmp_path / "lm", "cpu")
    assert loaded.perplexity(farm[:900]) == trained(model, tokens).perplexity(farm[:900])
    assert loaded.results == trained(model, tokens).results


@pytest.mark.parametrize("name", ["lstm", "transformer"])
def test_a_folder_from_an_earlier_version_scores_as_it_did(farm, name):
    model = lm.load(SAVED / name, "cpu")
    assert model.perplexity(farm[int(0.9 * len(farm)) :]).loss == pytest.approx(
        model.results["held_out"]["loss"], rel=1e-4
    )


def test_only_an_earlier_model_is_replaced_and_only_when_asked(trained, tmp_path):
    shutil.copytree(SAVED / "lstm", tmp_path / "lm")
    with pytest.raises(InputError, match="overwrite"):
        trained("gru", "words").save(tmp_path / "lm")
    trained("gru", "words").save(tmp_path / "lm", overwrite=True)
    assert lm.load(tmp_path / "lm").results["settings"]["model"] == "gru"
    with pytest.raises(InputError, match="left alone"):
        trained("gru", "words").save(tmp_path, overwrite=True)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("lm.safetensors", "changed", "checksum"),
        ("lm.safetensors", None, "damaged"),
        ("lm.json", "{", "damaged"),
        ("lm.json", None, "has no lm.json"),
        ("lm.json", json.dumps({"format": 99}), "newer textjury"),
    ],
)
def test_a_damaged_folder_is_explained(altered, name, content, message):
    with pytest.raises(InputError, match=message):
        lm.load(altered(SAVED / "lstm", {name: content}))


def test_a_run_of_classifiers_is_not_taken_for_a_language_model():
    with pytest.raises(InputError, match="holds classifiers"):
        lm.load(SAVED.parents[1] / "saved" / "format1" / "tags")
