"""One table and one chart of every workload that a run has rated."""

import statistics
from html import escape

from measure import table

BARE, BUBBLEWRAP, LOCAL, KAFKA = "no sandbox", "bubblewrap", "Mayfly, local", "Mayfly, Kafka"
COLOURS = {LOCAL: "#1f6fb2", KAFKA: "#e08a1e"}
WIDTH, LEFT, RIGHT, TOP, BAR = 760, 250, 50, 44, 13


class Overview:
    def __init__(self):
        self.rows = []

    def add(self, workload, samples, baseline=BARE):
        medians = {name: statistics.median(rates) for name, rates in samples.items()}
        if all(name in medians for name in COLOURS):
            self.rows.append((workload, medians, baseline))

    def show(self):
        def cell(rates, name, baseline):
            if name not in rates:
                return ""
            rate = f"{rates[name]:,.{0 if rates[name] >= 20 else 1}f}"
            return f"{rate} (**{rates[name] / rates[baseline]:.2f}**)" if name in COLOURS else rate

        names = BARE, BUBBLEWRAP, LOCAL, KAFKA
        rows = [
            [workload, *(cell(rates, name, baseline) for name in names), baseline]
            for workload, rates, baseline in self.rows
        ]
        table("Runs a second, and times the baseline", ["", *names, "Baseline"], rows)

    def chart(self):
        """An SVG of each ratio, with a line where Mayfly would be level with its baseline."""
        ratios = [[r[name] / r[baseline] for name in COLOURS] for _, r, baseline in self.rows]
        unit = (WIDTH - LEFT - RIGHT) / max(1, *map(max, ratios))
        height = TOP + 3 * BAR * len(ratios) + 2 * BAR

        def text(x, y, words, anchor="start"):
            return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'

        def box(x, y, width, tall, colour):
            return (
                f'<rect x="{x:.0f}" y="{y}" width="{width:.0f}" height="{tall}" fill="{colour}"/>'
            )

        parts = [box(0, 0, WIDTH, height, "white")]
        for n, (name, colour) in enumerate(COLOURS.items()):
            parts += [
                box(LEFT + 150 * n, 12, BAR, BAR, colour),
                text(LEFT + 150 * n + 18, 23, name),
            ]
        parts.append(box(LEFT + unit, TOP - 6, 1, height - TOP - BAR - 2, "#555"))
        parts.append(text(LEFT + unit - 4, height - 6, "↑ as fast as with no sandbox"))
        for row, ((workload, _, baseline), pair) in enumerate(zip(self.rows, ratios, strict=True)):
            top = TOP + 3 * BAR * row
            label = workload.replace("`", "") + ("" if baseline == BARE else f", beside {baseline}")
            parts.append(text(LEFT - 8, top + BAR + 4, label, "end"))
            for y, ratio, colour in zip((top, top + BAR), pair, COLOURS.values(), strict=True):
                parts.append(box(LEFT, y, ratio * unit, BAR - 1, colour))
                parts.append(text(LEFT + ratio * unit + 5, y + BAR - 3, f"{ratio:.1f}×"))
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" '
            f'font-family="sans-serif" font-size="12">\n' + "\n".join(parts) + "\n</svg>\n"
        )
