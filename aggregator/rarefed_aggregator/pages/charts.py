"""Plots as inline SVG. This lays them out; the template `chart.svg` draws and escapes them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

# Okabe and Ito's colours. Series also differ in dash, so none rests on colour alone.
BLUE, ORANGE, GREEN, GREY = "#0072B2", "#D55E00", "#009E73", "#767676"
PALETTE = (BLUE, ORANGE, GREEN, "#CC79A7", "#E69F00", "#56B4E9")
DASHES = ("", "6 3", "2 2", "8 3 2 3", "10 4", "1 4")

Point = tuple[float, float]

_ROW_HEIGHT = 20


@dataclass(frozen=True)
class Series:
    name: str  # empty for one that the legend leaves out
    points: Sequence[Point]
    colour: str
    kind: Literal["line", "dots", "line and dots", "rings"] = "line"
    dash: str = ""
    width: float = 2


class Axis(NamedTuple):
    label: str
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]


def axis(label: str, low: float, high: float, percent: bool = False, whole: bool = False) -> Axis:
    """An axis that covers low to high, in round steps."""
    span = max(high - low, 1 if whole else 1e-3)
    unit = 10 ** math.floor(math.log10(span / 5))
    step = next(unit * n for n in (1, 2, 5, 10) if span / (unit * n) <= 6)
    step = max(step, 1) if whole else step
    first = math.floor(low / step + 1e-9)
    last = max(math.ceil(high / step - 1e-9), first + 1)
    values = [round(n * step, 10) for n in range(first, last + 1)]
    ticks = [(value, f"{value * 100:g}%" if percent else f"{value:g}") for value in values]
    return Axis(label, values[0], values[-1], ticks)


def log_axis(label: str, low: float, high: float) -> Axis:
    """For logarithms, marked with the round ratios that they stand for."""
    if high - low < 1:
        ratios = [value for value, _ in axis("", math.exp(low), math.exp(high)).ticks if value > 0]
    else:
        digits = (1, 2, 5) if high - low < 7 else (1,)
        every = math.ceil((high - low) / 16)
        ratios = [
            n * 10.0**power for power in range(-300 // every * every, 300, every) for n in digits
        ]
    ticks = [(math.log(one), f"{one:g}") for one in ratios if low <= math.log(one) <= high]
    return Axis(label, low, high, ticks)


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    width: int = 360
    height: int = 290
    left: int = 56
    whiskers: Sequence[tuple[float, float, float, str]] = field(default=())  # y, low, high, colour

    top = 8

    @property
    def right(self) -> int:
        return self.width - 18

    @property
    def bottom(self) -> int:
        return self.height - 42

    def across(self, x: float) -> float:
        share = (min(max(x, self.x.low), self.x.high) - self.x.low) / (self.x.high - self.x.low)
        return round(self.left + share * (self.right - self.left), 1)

    def up(self, y: float) -> float:
        share = (min(max(y, self.y.low), self.y.high) - self.y.low) / (self.y.high - self.y.low)
        return round(self.bottom - share * (self.bottom - self.top), 1)

    def path(self, series: Series) -> str:
        return " ".join(f"{self.across(x)},{self.up(y)}" for x, y in series.points)


class Estimate(NamedTuple):
    value: float | None
    interval: tuple[float, float] | None = None


def forest(
    title: str,
    label: str,
    rows: Sequence[tuple[str, Sequence[Estimate]]],
    names: Sequence[str],
    reference: float,
) -> Chart:
    """A row for each name, with up to three estimates and their intervals."""
    series, whiskers, seen = [], [], [reference]
    for place, (name, colour) in enumerate(zip(names, PALETTE, strict=False)):
        points = []
        for row, (_, estimates) in enumerate(rows):
            value, interval = estimates[place]
            is_alone = sum(one.value is not None for one in estimates) == 1
            y = -row - 0.27 * (place - (len(names) - 1) / 2) * (not is_alone)
            if value is not None:
                points.append((value, y))
                seen += [value, *(interval or ())]
                whiskers += [(y, *interval, colour)] if interval else []
        series.append(Series(name, points, colour, "rings" if place % 2 else "dots"))
    ticks = [
        (-row, name if len(name) <= 24 else name[:23] + "…") for row, (name, _) in enumerate(rows)
    ]
    y_axis = Axis("", 0.4 - len(rows), 0.6, ticks)
    line = Series(
        "", [(reference, y_axis.low), (reference, y_axis.high)], GREY, dash="4 3", width=1
    )
    height = 50 + (_ROW_HEIGHT + 5 * len(names)) * len(rows)
    left = 16 + 7 * max(len(text) for _, text in ticks)
    x_axis = axis(label, min(seen), max(seen))
    return Chart(title, x_axis, y_axis, [line, *series], 620, height, left, whiskers)
