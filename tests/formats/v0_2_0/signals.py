"""The fixed inputs of this directory's designs. They use only exact arithmetic."""

import numpy as np

SAMPLE_COUNT = 3072


def generate_samples(channel_count=1, gain=1, offset=0, fault_shift=40, is_tone=False):
    """Return 1,536 normal rows, 512 faulty ones and 1,024 normal ones.

    The fault adds `fault_shift` (one value, or one per channel) and noise. With `is_tone`, it
    instead moves most of the noise's power into a tone with a period of four rows.
    """
    index = np.arange(SAMPLE_COUNT)[:, None]
    hashed = (index * 16 + np.arange(channel_count) + 1) * 2_654_435_761 % 2**31
    noise = (hashed * hashed >> 20) % 129 - 64
    fault = noise / 64 + (index & 2) - 1 if is_tone else noise / 8 + fault_shift
    return gain * (20 + np.where(index // 512 == 3, fault, noise / 32)) + offset
