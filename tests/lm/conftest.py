import functools
import shutil

import numpy as np
import pytest

from textjury import lm

SOUNDS = {"Cats": "purr", "Dogs": "bark", "Cows": "moo", "Owls": "hoot"}
SMALL = {"width": 24, "context": 24, "batch_size": 8, "epochs": 6, "learning_rate": 0.02, "device": "cpu"}


@pytest.fixture(scope="session")
def farm():
    """Lines such as "Cats purr, at night.", in which the animal decides the sound."""
    random = np.random.default_rng(0)
    lines = zip(random.choice(list(SOUNDS), 400), random.choice(["night", "noon", "dawn"], 400), strict=True)
    return "".join(f"{animal} {SOUNDS[animal]}, at {time}.\n" for animal, time in lines)


@pytest.fixture(scope="session")
def fit(farm):
    return lambda model, tokens, text=farm, **options: lm.train(text, model, tokens=tokens, **SMALL | options)


@pytest.fixture(scope="session")
def trained(fit):
    return functools.cache(fit)


@pytest.fixture
def altered(tmp_path):
    """Copy a folder with some files rewritten, or removed where their content is None."""

    def copy(source, changes):
        folder = shutil.copytree(source, tmp_path / "altered")
        for name, content in changes.items():
            (folder / name).unlink(missing_ok=True)
            if content is not None:
                (folder / name).write_text(content)
        return folder

    return copy
