"""Write docs/alarm.png: the default alarm on a generated freezer whose compressor stops.

python -m tools.alarm_picture
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from PIL import Image

import motewatch
from motewatch.playback import Player
from motewatch.report.plotting import FAULT_COLOR, MUTED_COLOR, NORMAL_COLOR, WIDE_INCHES, Plot
from tools.scenarios.freezer import DAY_SAMPLES, DEFROST_SAMPLES, RATE_HZ, generate_freezer

OUTPUT_PATH = Path(__file__).parents[1] / "docs" / "alarm.png"
TITLE = "A generated freezer. Designed from one normal week, for one false alarm a year"
HOUR_SAMPLES = 60
ONSET, SAMPLE_COUNT = 33 * HOUR_SAMPLES, 37 * HOUR_SAMPLES
FIRST_DEFROST_END = 6 * HOUR_SAMPLES + DEFROST_SAMPLES
PALETTE_SIZE = 64


def main() -> None:
    rng = np.random.default_rng(0)
    design = motewatch.design(
        {
            "kind": "alarm",
            "sensor": {"rate_hz": RATE_HZ},
            "normal": {"recordings": [generate_freezer(rng, 7 * DAY_SAMPLES)]},
            "goal": {"false_alarms": "1/year"},
        }
    )
    values = generate_freezer(rng, SAMPLE_COUNT, ONSET)
    hours = np.arange(SAMPLE_COUNT) / HOUR_SAMPLES
    (alarm,) = Player(design).play(values)
    alarm_index = alarm.sample - 1
    if alarm_index < ONSET:
        raise SystemExit(f"false alarm at sample {alarm_index}, before the onset at {ONSET}")

    def draw_panels(panels: Sequence[Axes]) -> None:
        (axes,) = panels
        axes.plot(hours, values, color=NORMAL_COLOR, linewidth=1.2)
        axes.axvspan(hours[alarm_index], hours[-1], color=FAULT_COLOR, alpha=0.14, linewidth=0)
        axes.plot(hours[alarm_index], values[alarm_index], "o", color=FAULT_COLOR)
        axes.set(xlabel="hours", ylabel="°C", xlim=(0, hours[-1]))
        axes.set_title(TITLE, color=MUTED_COLOR, fontsize="medium", loc="left")
        for text, index, offset_points, color in (
            ("defrost: no alarm", FIRST_DEFROST_END, (-8, 30), MUTED_COLOR),
            ("the compressor stops", ONSET, (-20, -28), MUTED_COLOR),
            (f"alarm after {alarm.sample - ONSET} minutes", alarm_index, (-25, 35), FAULT_COLOR),
        ):
            axes.annotate(
                text,
                (hours[index], values[index]),
                offset_points,
                textcoords="offset points",
                color=color,
                horizontalalignment="right",
                arrowprops={"arrowstyle": "-", "color": color, "relpos": (1, 0.5)},
            )
        axes.set_ylim(bottom=values.min() - 5)

    with Plot(TITLE, "", draw_panels).open_figure(WIDE_INCHES) as figure:
        figure.savefig(OUTPUT_PATH, dpi=150, facecolor="white")
    Image.open(OUTPUT_PATH).convert("RGB").quantize(PALETTE_SIZE).save(OUTPUT_PATH, optimize=True)
    print(f"{alarm}. Wrote {OUTPUT_PATH.name}, {OUTPUT_PATH.stat().st_size:,} bytes.")


if __name__ == "__main__":
    main()
