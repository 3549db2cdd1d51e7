"""Generate the example recordings: python -m tools.example_data"""

from pathlib import Path

import numpy as np

import motewatch

EXAMPLES_DIRECTORY = Path(motewatch.__file__).with_name("examples")


def generate_ranging_survey(random: np.random.Generator) -> list[str]:
    """A beacon at 40 positions, each with its own 2.5 dB of shadowing, and 3 dB of fading."""
    lines = ["distance,rssi"]
    for distance in np.linspace(0.5, 10.25, 40):
        mean_rssi = -52 - 24 * np.log10(distance) + random.normal(0, 2.5)
        lines += [f"{distance:g},{value:.0f}" for value in random.normal(mean_rssi, 3, 20)]
    return lines


def generate_pump_states(random: np.random.Generator) -> list[str]:
    """Vibration in five runs of each state. The offset and the strength vary from run to run."""
    lines = ["vibration,state"]
    for _ in range(5):
        for state, strength in {"idle": 4, "pumping": 14, "dry": 45}.items():
            run = random.normal(random.normal(0, 20), strength * random.uniform(0.85, 1.15), 160)
            lines += [f"{value + 2048:.0f},{state}" for value in run]
    return lines


def main() -> None:
    generators = {"ranging_survey": generate_ranging_survey, "pump_states": generate_pump_states}
    for name, generate in generators.items():
        lines = generate(np.random.default_rng(0))
        (EXAMPLES_DIRECTORY / f"{name}.csv").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
