"""Smaller networks: quantised weights first, then fewer members, then fewer words. None is trained again."""

from textjury.models.base import Fit, Model, Task
from textjury.models.members import EMBEDDING, select_members
from textjury.models.packing import quantise
from textjury.models.shrinking import is_matrix, largest_that_fits, revalidated
from textjury.serialisation import Saved
from textjury.text.vocabulary import RESERVED, Vocabulary

_WORD_STEPS, _LAYER_STEPS = 3, 16
_MIN_WORDS = 20


def shrink_ensemble(model: type[Model], task: Task, fit: Fit, room: int) -> Fit | None:
    arrays = {
        key: quantise(array, _WORD_STEPS if key.endswith(EMBEDDING) else _LAYER_STEPS)
        if is_matrix(array)
        else array
        for key, array in fit.saved.arrays.items()
    }

    def saved(members: range, words: int | None = None) -> Saved:
        kept = select_members(Saved(fit.saved.meta, arrays), members)
        if words is not None:  # the most frequent come first, and word dropout has taught it the unknown one
            frequent = Vocabulary.from_array(kept.arrays["0.vocabulary"]).own_words[:words]
            kept.arrays["0.vocabulary"] = Vocabulary(frequent).to_array()
            kept.arrays[f"0.{EMBEDDING}"] = kept.arrays[f"0.{EMBEDDING}"][: len(RESERVED) + words]
        return kept

    count, words = largest_that_fits(lambda count: saved(range(count)), 1, len(task.folds), room), None
    if count is None and fit.saved.meta["settings"]["tokeniser"] == "words":
        most = max(len(arrays[f"0.{EMBEDDING}"]) - len(RESERVED), _MIN_WORDS)
        words = largest_that_fits(lambda words: saved(range(1), words), _MIN_WORDS, most, room)
        count = words and 1
    if not count:
        return None
    alone = [saved(range(member, member + 1), words) for member in range(len(task.folds))]
    smaller, record = saved(range(count), words), fit.record | {"members": count}
    return revalidated(model, task, alone, smaller, record)
