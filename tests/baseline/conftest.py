from dataclasses import replace

import numpy as np
import pytest

from tools.baseline_fleet import MACHINES, design_machine

# Shorter recordings and periods than the benchmark's.
SIZES = {"pump": (24_000, 4000), "blower": (160_000, 8000), "thermometer": (20_000, 2000)}


@pytest.fixture(scope="session")
def machines():
    """A function that returns a machine and its design, which is made on first use."""
    cache = {}

    def get_machine(name):
        if name not in cache:
            training_rows, learning_rows = SIZES[name]
            machine = replace(
                MACHINES[name], training_rows=training_rows, learning_rows=learning_rows
            )
            cache[name] = machine, design_machine(machine, np.random.default_rng(1))
        return cache[name]

    return get_machine


@pytest.fixture
def thermometer(machines):
    """A design that learns for 2,000 samples, and a generator of another unit's samples."""
    machine, design = machines("thermometer")
    rng = np.random.default_rng(2)

    def generate_samples(row_count, gain=1.3, offset=-9.0):
        return machine.generate(rng, row_count, row_count)[:, 0] * gain + offset

    return design, generate_samples
