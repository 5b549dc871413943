"""Draws each engine's time for each query, on a logarithmic axis."""

import math

COLOURS = ["#9a9a9a", "#0b62c4", "#c9c9c9", "#6db3f2", "#e3a008", "#d1342f"]
LEFT, WIDTH, TOP, ROW = 190, 620, 64, 22


def svg(title: str, seconds: dict[str, dict[str, float]]) -> str:
    """`seconds` has, for each query, each engine's time."""
    times = [time for engines in seconds.values() for time in engines.values()]
    low, high = math.floor(math.log10(min(times))), math.ceil(math.log10(max(times)))
    bottom = TOP + ROW * len(seconds)

    def x(time: float) -> float:
        return round(LEFT + WIDTH * (math.log10(time) - low) / (high - low), 1)

    def text(x: float, y: float, anchor: str, words: str) -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{words}</text>'

    def dot(x: float, y: float, engine: int) -> str:
        return f'<circle cx="{x}" cy="{y}" r="5" fill="{COLOURS[engine]}" fill-opacity="0.85"/>'

    parts = ['<rect width="100%" height="100%" fill="white"/>', text(LEFT, 18, "start", title)]
    for engine, name in enumerate(next(iter(seconds.values()))):
        parts += [
            dot(LEFT + 100 * engine, 38, engine),
            text(LEFT + 100 * engine + 9, 42, "start", name),
        ]
    for power in range(low, high + 1):
        at = x(10.0**power)
        parts.append(f'<path d="M{at} {TOP - 10}V{bottom}" stroke="#ddd"/>')
        parts.append(text(at, bottom + 14, "middle", f"{10.0 ** (power + 3):g} ms"))
    for row, (query, engines) in enumerate(seconds.items()):
        y = TOP + ROW * row
        parts += [
            f'<path d="M{LEFT} {y}h{WIDTH}" stroke="#f0f0f0"/>',
            text(LEFT - 12, y + 4, "end", query),
        ]
        parts += [dot(x(time), y, engine) for engine, time in enumerate(engines.values())]
    size = f'width="{LEFT + WIDTH + 40}" height="{bottom + 26}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([head, *parts, "</svg>\n"])
