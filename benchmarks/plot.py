"""Draws the results of `overhead.py --json FILE` as an SVG bar chart, on standard output."""

import json
import sys
from pathlib import Path

BARS = {"light": ("--light", "#56b4e9"), "default": ("default", "#0072b2"), "anomaly": ("detect_anomaly", "#999999")}
BARS["asan"] = ("AddressSanitizer", "#555555")
LEFT, WIDTH, ROW = 230, 420, 16


def main():
    results = json.loads(Path(sys.argv[1]).read_text())
    scale = WIDTH / max(row[name]["time"] for row in results.values() for name in BARS if name in row)
    parts, y = ['<text x="10" y="20" font-weight="bold">Time against plain torch</text>'], 34
    for workload, row in results.items():
        parts.append(f'<text x="10" y="{y + 12}" font-weight="bold">{workload}</text>')
        for label, colour, ratio in ((*BARS[name], row[name]["time"]) for name in BARS if name in row):
            parts.append(f'<text x="{LEFT - 6}" y="{y + 12}" text-anchor="end">{label}</text>')
            parts.append(f'<rect x="{LEFT}" y="{y + 2}" width="{ratio * scale:.0f}" height="13" fill="{colour}"/>')
            parts.append(f'<text x="{LEFT + ratio * scale + 5:.0f}" y="{y + 12}">{ratio:.2f}</text>')
            y += ROW
        y += 10
    parts.append(f'<path d="M{LEFT + scale:.0f} 30V{y - 6}" stroke="#d55e00" stroke-dasharray="3"/>')
    size = f'width="{LEFT + WIDTH + 50}" height="{y}"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">')
    print(f'<rect {size} fill="white"/>', *parts, "</svg>", sep="\n")


if __name__ == "__main__":
    main()
