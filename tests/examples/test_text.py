import gzip
import random

import numpy as np
import pytest
from support import topics, write_csv

SOUNDS = {"cats": "purr", "dogs": "bark", "cows": "moo", "owls": "hoot"}


def farm(lines):
    """Sentences in which animal and sound give each other away. One in five ends in a word of its own."""
    chance = random.Random(0)
    for line in range(lines):
        animal, name = chance.choice(list(SOUNDS)), "".join(chance.choices("bcdgmprstw", k=6))
        time = chance.choice(["night", "noon", "dawn"]) if line % 5 else name
        yield f"the {animal} {SOUNDS[animal]} at {time} ."


def test_networks_are_compared_with_the_gru(example, tmp_path):
    for seed, part in enumerate(("train", "test")):
        table = write_csv(tmp_path / "table.csv", *topics(600, seed=seed, noise=0.3))
        (tmp_path / f"{part}.csv.gz").write_bytes(gzip.compress(table.read_bytes()))
    found = example("architectures", tmp_path, sentences=1500, length=5, epochs=6)

    assert found.on_reviews.results_["baseline"] == "gru"
    accuracy = {name: model["test"]["accuracy"] for name, model in found.real.items()}
    assert found.gain("bigru")[0] == pytest.approx(100 * (accuracy["bigru"] - accuracy["gru"]))
    assert 0.75 < accuracy["bigru"] < 0.9  # 15% of the rows show the wrong class
    assert found.size > 4
    assert found.made["cnn"]["test"]["accuracy"] > 0.95
    for name, hits in found.correct.items():
        assert hits.mean() == pytest.approx(found.made[name]["test"]["accuracy"])
    for text, label, distance in zip(*found.test, found.distances, strict=True):
        words = text.split()
        assert [word for word in words if word in found.DECISIVE] == [words[-1 - distance]]
        assert words[-1 - distance] in found.DECISIVE[label]

    gains = [(2, 1, 3), (0.3, 0.1, 0.5), (1, -1, 3), (-2, -3, -1)]
    assert [found.verdict(*gain)[:7] for gain in gains] == ["yes", "only wh", "no, the", "no, it "]

    for name in ("neg", "pos", "unsup"):  # the published layout
        (tmp_path / "train" / name).mkdir(parents=True)
        (tmp_path / "train" / name / "0_1.txt").write_text(f"{name} café", "utf-8")
    assert dict(zip(*found.reviews("train"), strict=True)) == {"neg café": 0, "pos café": 1}


def test_cold_samples_repeat_and_hot_ones_invent(example, tmp_path):
    (tmp_path / "farm.txt").write_text("\n".join(farm(1000)))
    found = example("temperature", tmp_path / "farm.txt", epochs=4, length=300, prompt="the")
    assert found.repeated("a b c a b c") == 1 / 4
    assert found.invented("cut cats zzz purr at cu", {"cats", "purr", "at"}) == 1 / 4
    assert len(set(found.samples[0])) == 1 < len(set(found.samples[1.0]))
    assert found.repetition[0] > found.repetition[1.6] + 0.3
    assert found.invention[1.6] > found.invention[0] + 0.1


def test_subwords_remove_the_unknown_token(example, tmp_path):
    transformers = pytest.importorskip("transformers")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "at", ".", *SOUNDS, *SOUNDS.values()]
    size = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    transformers.set_seed(0)
    untrained = transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=len(words), **size))
    untrained.save_pretrained(tmp_path / "bert")
    transformers.BertTokenizer({word: at for at, word in enumerate(words)}).save_pretrained(tmp_path / "bert")
    (tmp_path / "farm.gz").write_bytes(gzip.compress("\n".join(farm(1100)).encode()))

    found = example("masked", "farm.gz", words=6000, vocabulary=150, epochs=6, blanks=60, bert="bert")
    assert found.unknown["Words"] == pytest.approx(1 / 35, abs=0.005)  # a line is seven tokens with its end
    assert found.unknown["Subwords"] == 0
    assert found.text.splitlines() == list(farm(found.cut))
    assert all(
        blank.replace("[MASK]", word).split() in found.sentences[found.cut :] for blank, word in found.blanks
    )
    decided = np.isin(found.answers, [*SOUNDS, *SOUNDS.values()])
    assert min(found.right[name][decided, 0].mean() for name in ("Words", "Subwords")) > 0.8
    assert found.right["BERT"][decided, 0].mean() < 0.5


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("architectures", "Maas"),
        ("electricity", "tsibbledata"),
        ("temperature", "Gutenberg"),
        ("masked", "NLTK"),
    ],
)
def test_missing_data_is_explained(example, capsys, name, source):
    with pytest.raises(SystemExit, match="2"):
        example(name, "absent")
    assert source in capsys.readouterr().err.partition("absent does not exist")[2]
