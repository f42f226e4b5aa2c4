"""Charts as coordinates, which templates/chart.html draws as inline SVG."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

WIDTH, HEIGHT = 360, 250
LEFT, RIGHT, TOP, BOTTOM = 56, 348, 10, 208  # the plotting area
_LABEL_HEIGHT, _LETTER_WIDTH = 12, 6.5

Values = Sequence[float] | np.ndarray


def compact(value: float) -> str:
    """Such as 0.05, 12, 3.4k or 1.2M."""
    value = float(f"{value:.3g}")
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"


def percent(value: float | None) -> str:
    return "–" if value is None or math.isnan(value) else f"{value:.1%}"


@dataclass(frozen=True)
class Series:
    name: str
    x: Values
    y: Values
    colour: int = 0  # a place in the style sheet's palette; -1 is grey
    style: Literal["line", "dashed", "joined", "points", "named"] = "line"  # "joined" is a line with points
    intervals: Sequence[Sequence[float] | None] = ()  # of y


@dataclass(frozen=True)
class Axis:
    title: str
    limits: tuple[float, float] | None = None  # by default, round numbers around the data
    log: bool = False
    integer: bool = False  # no ticks between whole numbers
    percent: bool = False

    def scale(
        self, values: Values, start: float, stop: float
    ) -> tuple[Callable[[Values], np.ndarray], list[tuple[float, str]]]:
        """A function from values to pixels, and each tick's pixel and label."""
        low, high = self.limits or (float(np.min(values)), float(np.max(values)))
        if self.log:
            low, high = max(low, 1e-9) / 1.4, max(high, 1e-9) * 1.4
            ticks = _log_ticks(low, high)
        else:
            ticks = _linear_ticks(low, high, self.integer)
            low, high = ticks[0], ticks[-1]
        stretch: Callable[[Values], np.ndarray] = np.log if self.log else np.asarray

        def place(values: Values) -> np.ndarray:
            pixels = np.interp(stretch(np.clip(values, low, high)), stretch([low, high]), [start, stop])
            return pixels.round(1)

        return place, list(zip(place(ticks).tolist(), map(self._label, ticks), strict=True))

    def _label(self, tick: float) -> str:
        if self.percent:
            return f"{100 * tick:.4g}%"
        return compact(tick) if self.log or tick >= 1000 else f"{tick:.5g}"


def _linear_ticks(low: float, high: float, integer: bool) -> list[float]:
    if high - low < 1e-4:
        low, high = low - 0.01, high + 0.01
    power = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power * 5.001 >= high - low)
    if integer:
        step = max(step, 1)
    return [step * i for i in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)]


def _log_ticks(low: float, high: float) -> list[float]:
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for factors in ((1,), (1, 3), (1, 2, 5), (1, 1.5, 2, 3, 5, 7)):
        ticks = [factor * 10.0**power for power in powers for factor in factors]
        if len(ticks := [tick for tick in ticks if low <= tick <= high]) >= 3:
            break
    return ticks[:: math.ceil(len(ticks) / 6) or 1]


@dataclass(frozen=True)
class Drawn:
    """A series in pixels."""

    series: Series
    points: list[tuple[float, float]]
    bars: list[tuple[float, float, float]]  # x, and y from and to
    label: tuple[float, float, str] | None  # x, y and the text's anchor


@dataclass
class Chart:
    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    legend: bool = True
    x_ticks: list[tuple[float, str]] = field(init=False)
    y_ticks: list[tuple[float, str]] = field(init=False)
    drawn: list[Drawn] = field(init=False)

    def __post_init__(self) -> None:
        ends = [end for each in self.series for pair in each.intervals for end in pair or ()]
        xs = np.concatenate([each.x for each in self.series])
        ys = np.concatenate([ends, *(each.y for each in self.series)])
        across, self.x_ticks = self.x.scale(xs, LEFT, RIGHT)
        up, self.y_ticks = self.y.scale(ys[np.isfinite(ys)], BOTTOM, TOP)
        self.drawn = []
        taken: list[tuple[float, float, float]] = []
        for each in self.series:
            points = list(zip(across(each.x).tolist(), up(each.y).tolist(), strict=True))
            bars = [
                (x, *up(pair).tolist()) for (x, _), pair in zip(points, each.intervals, strict=False) if pair
            ]
            label = _place_label(each.name, *points[0], taken) if each.style == "named" else None
            self.drawn.append(Drawn(each, [(x, y) for x, y in points if not math.isnan(y)], bars, label))


def _place_label(
    name: str, x: float, y: float, taken: list[tuple[float, float, float]]
) -> tuple[float, float, str]:
    """Beside the point, moved clear of the labels in `taken`, which are (left, right, y)."""
    width = _LETTER_WIDTH * len(name)
    places = [
        (left, y + 4 + shift * _LABEL_HEIGHT)
        for shift in (0, 1, -1, 2, -2, 3, -3)
        for left in (x + 8, x - 8 - width)
        if left >= LEFT and left + width <= WIDTH and TOP <= y + 4 + shift * _LABEL_HEIGHT <= BOTTOM + 4
    ]
    free = (
        (left, line)
        for left, line in places
        if all(
            left > right or left + width < start or abs(line - other) >= _LABEL_HEIGHT
            for start, right, other in taken
        )
    )
    left, line = next(free, places[0])
    taken.append((left, left + width, line))
    return (left, line, "start") if left > x else (left + width, line, "end")
