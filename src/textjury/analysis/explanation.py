"""An explanation, as data and as coloured text."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from markupsafe import Markup

FOR, AGAINST = (230, 120, 20), (40, 120, 220)  # orange and blue, which colour-blind eyes tell apart
_FAINTEST = 0.08  # of the strongest word; weaker ones stay plain
_GAP = " … "


@dataclass(frozen=True)
class Word:
    word: str
    start: int  # characters into the text
    end: int
    contribution: float  # to the log odds of the label


@dataclass(frozen=True)
class Explanation:
    """`bias` and the words' contributions add up to `score`, the log odds of `label`."""

    text: str
    model: str
    label: Any
    probability: float
    score: float
    bias: float  # unless `exact`, also whatever words do only together
    exact: bool  # the contributions are the terms of a linear model, not the effects of deletions
    words: list[Word] = field(repr=False)
    # model -> gate -> each word's mean over the units; None for a word that the model does not read
    gates: dict[str, dict[str, list[float | None]]] = field(default_factory=dict, repr=False)
    # model -> word -> its nearest words in the embedding, with their cosines
    neighbours: dict[str, dict[str, list[tuple[str, float]]]] = field(default_factory=dict, repr=False)

    def strongest(self, count: int = 10) -> list[Word]:
        """The words that count most, for or against."""
        return sorted(self.words, key=lambda word: -abs(word.contribution))[:count]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def pieces(self, most: int | None = None) -> Iterator[tuple[str, float]]:
        """The text in order, each piece with a strength from -1 to 1.

        A text of more than `most` characters is cut down to the passages around its strongest words.
        """
        largest = max((abs(word.contribution) for word in self.words), default=0.0) or 1.0
        marked = [word for word in self.words if abs(word.contribution) >= _FAINTEST * largest]
        at = 0
        for first, stop in self._passages(marked, most):
            if first > at:
                yield _GAP, 0.0
            at = first
            for word in marked:
                if at <= word.start and word.end <= stop:  # "…" is three tokens in one place
                    yield self.text[at : word.start], 0.0
                    yield self.text[word.start : word.end], word.contribution / largest
                    at = word.end
            yield self.text[at:stop], 0.0
            at = stop
        if at < len(self.text):
            yield _GAP, 0.0

    def _passages(self, marked: list[Word], most: int | None) -> list[tuple[int, int]]:
        if most is None or len(self.text) <= most or not marked:
            return [(0, len(self.text[:most]))]
        centres = sorted(marked, key=lambda word: -abs(word.contribution))[:4]
        reach = most // (2 * len(centres))
        passages: list[tuple[int, int]] = []
        for centre in sorted(word.start for word in centres):
            near = [word for word in self.words if centre - reach <= word.start <= centre + reach]
            first, stop = near[0].start, min(near[-1].end, centre + 2 * reach)
            if passages and first <= passages[-1][1] + 1:
                first = passages.pop()[0]
            passages.append((first, stop))
        return passages

    def highlighted(self, most: int | None = None) -> "Markup":  # noqa: UP037 (for inspect.signature)
        """HTML in which the text is escaped."""
        from markupsafe import Markup

        mark = Markup(
            '<mark style="background:rgba({},{},{},{:.2f});color:inherit;border-radius:3px">{}</mark>'
        )
        return Markup().join(
            mark.format(*(FOR if strength > 0 else AGAINST), 0.6 * abs(strength), piece)
            if strength
            else piece
            for piece, strength in self.pieces(most)
        )

    def _repr_html_(self) -> str:
        from markupsafe import Markup

        page = Markup(
            '<div class="tex2jax_ignore mathjax_ignore"><p><b>{}</b>, with probability {:.3f}, says {}. '
            'Orange is for it, and blue against.</p><p dir="auto" style="white-space:pre-wrap">{}</p></div>'
        )
        return str(page.format(self.label, self.probability, self.model, self.highlighted(20_000)))
