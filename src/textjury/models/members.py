"""How a fold ensemble is saved: member N's arrays are named "N.NAME"."""

from textjury.serialisation import Saved

EMBEDDING = "words.weight"


def select_members(saved: Saved, members: range) -> Saved:
    """The ensemble of these members alone, numbered from 0."""
    arrays = {
        f"{position}.{key.partition('.')[2]}": array
        for position, member in enumerate(members)
        for key, array in saved.arrays.items()
        if key.startswith(f"{member}.")
    }
    return Saved(saved.meta | {"members": len(members)}, arrays)
