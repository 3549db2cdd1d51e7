"""The feature extractor of band energies, from a real FFT.

See `viper` for the rules of a kernel module, and `feature_pipeline` for the arguments of a stage.
ARMv6-M jumps reach 2 KB, so each pass over a frame is its own kernel. Their most used variables
are their first arguments, which get registers.

No value can overflow. A frame is scaled to a peak of at most 2**16, so its complex pairs are within
2**16.5. A butterfly halves its outputs, and multiplies a difference within 2**17.5 by a twiddle
factor of 2**12. By Parseval's theorem, the powers of all bins sum to at most 0.75 * 2**30. A
window with a flat top passes more power, so it is halved.
"""

from array import array

from motewatch_core.viper import const, micropython, ptr16, ptr32

_MAX_CODE = const(65535)
_ONE = const(4096)  # in the Hann table, whose entry n is _ONE * (1 - cos(2 pi n / length))
_BIAS = const(1 << 20)  # keeps the state positive
_MAX_GAIN_SHIFT = const(13)

# The words of a job.
_LENGTH = const(0)
_TARGET = const(1)
_INPUT_SHIFT = const(2)
_SOURCE = const(3)
_SHIFT = const(4)
_FRAME_SHIFT = const(5)
_TAPER_SHIFT = const(6)
_CODE_OFFSET = const(7)  # the output for a sum of 1, which allows for the window's power
_HANN = const(8)  # then the position of each bin in a transformed frame, and then the bands
_FIRST_BIN = const(0)
_END_BIN = const(1)
_FLOOR = const(2)
_BAND_LENGTH = const(3)

# The state of a job.
_TOTAL = const(0)
_MAXIMUM = const(1)
_INVERTED_MINIMUM = const(2)
_FRAME = const(3)


def compute_band_energies(
    values: ptr16, offsets: ptr32, jobs: ptr16, state: ptr32, phase: int, row_count: int
) -> int:
    """Write 1024 (16 + log2 power) for each band of the last frame in each block of inputs."""
    job = 1
    slot = 0
    while job < jobs[0]:
        position = phase >> jobs[job + _INPUT_SHIFT]
        index = offsets[jobs[job + _SOURCE]]
        end = index + ((phase + row_count) >> jobs[job + _INPUT_SHIFT]) - position
        block_length = 1 << jobs[job + _SHIFT]
        length = 1 << jobs[job + _FRAME_SHIFT]
        block_end = index + block_length - (position & (block_length - 1))
        output_index = 0
        while index < end:
            frame_start = block_end - length
            if index < frame_start:
                index = frame_start
            stop = block_end if block_end < end else end
            append_inputs(0, index, state, values, stop, slot, index - frame_start)
            if stop == block_end:
                gain_shift = apply_window(state, 0, 0, jobs, job, slot)
                transform_frame(state, 0, 0, jobs, job, slot)
                accumulate_powers(state, 0, 0, jobs, job, slot)
                write_bands(state, jobs, job, slot, values, offsets, output_index, gain_shift)
                output_index += 1
                block_end += block_length
            index = stop
        slot += _FRAME + length
        job += jobs[job + _LENGTH]
    return job


@micropython.viper
def append_inputs(
    value: int, index: int, state: ptr32, values: ptr16, stop: int, slot: int, position: int
) -> int:
    """Copy inputs `index` to `stop` - 1 to the frame from `position`, and update its statistics."""
    total = state[slot + _TOTAL]
    maximum = state[slot + _MAXIMUM]
    minimum = _MAX_CODE - state[slot + _INVERTED_MINIMUM]
    position += slot + _FRAME - index
    while index < stop:
        value = values[0 + index]
        state[position + index] = value
        total += value
        if (maximum - value | value - minimum) < 0:
            if value > maximum:
                maximum = value
            if value < minimum:
                minimum = value
        index += 1
    state[slot + _TOTAL] = total
    state[slot + _MAXIMUM] = maximum
    state[slot + _INVERTED_MINIMUM] = _MAX_CODE - minimum
    return index


@micropython.viper
def apply_window(state: ptr32, low: int, high: int, jobs: ptr16, job: int, slot: int) -> int:
    """Remove the frame's mean, scale it by 2**gain_shift and window it. Return gain_shift."""
    shift = jobs[job + _FRAME_SHIFT]
    total = state[slot + _TOTAL]
    mean = total >> shift
    peak = mean + 1 + state[slot + _INVERTED_MINIMUM] - _MAX_CODE
    if state[slot + _MAXIMUM] - mean > peak:
        peak = state[slot + _MAXIMUM] - mean
    state[slot + _TOTAL] = 0
    state[slot + _MAXIMUM] = 0
    state[slot + _INVERTED_MINIMUM] = 0
    step = 1 << jobs[job + _TAPER_SHIFT]
    gain_shift = _MAX_GAIN_SHIFT
    while peak << gain_shift > _MAX_CODE + 1:
        gain_shift -= 1
    mean = (mean << gain_shift) + ((total - (mean << shift)) << gain_shift >> shift)
    bias = _BIAS
    weight_shift = 14 if step > 1 else 13
    low = slot + _FRAME
    high = low + (1 << shift)
    table = job + _HANN
    table_top = table + (1 << shift >> 1)
    state[0 + low] = bias
    while low + 1 < high:  # the window is symmetric
        low += 1
        high -= 1
        if table < table_top:
            table += step
        weight = jobs[table]
        value = (((state[0 + high] << gain_shift) - mean) * weight >> weight_shift) + bias
        state[0 + low] = (((state[0 + low] << gain_shift) - mean) * weight >> weight_shift) + bias
        state[0 + high] = value
    return gain_shift


@micropython.viper
def transform_frame(state: ptr32, low: int, high: int, jobs: ptr16, job: int, slot: int) -> int:
    """Transform the frame's pairs as complex numbers, by radix-2 decimation in frequency.

    The result is in bit-reversed order, and is 8 / length times the discrete Fourier transform.
    """
    length = 1 << jobs[job + _FRAME_SHIFT]
    start = slot + _FRAME
    end = start + length
    bias = _BIAS
    rounding = _ONE
    span = length >> 1
    angle_step = 2
    while span > 4:
        angle = job + _HANN
        first = start
        while first < start + span:
            cosine = rounding - jobs[angle]
            sine = jobs[angle + (length >> 2)] - rounding
            low = first
            while low < end:
                high = low + span
                real = state[0 + low]
                value = state[0 + high]
                state[0 + low] = (real + value) >> 1
                real -= value
                low += 1
                imaginary = state[0 + low]
                value = state[1 + high]
                state[0 + low] = (imaginary + value) >> 1
                imaginary -= value
                state[0 + high] = ((real * cosine + imaginary * sine + rounding) >> 13) + bias
                state[1 + high] = ((imaginary * cosine - real * sine + rounding) >> 13) + bias
                low = high + span
            angle += angle_step
            first += 2
        span >>= 1
        angle_step <<= 1
    # The last two stages need no multiplication, and are not halved.
    low = start
    while low < end:
        real = state[0 + low]
        value = state[4 + low]
        even_real = real + value
        real -= value
        imaginary = state[1 + low]
        value = state[5 + low]
        even_imaginary = imaginary + value
        imaginary -= value
        high = state[2 + low]
        value = state[6 + low]
        odd_real = high - value
        high += value
        state[0 + low] = even_real + high - 3 * bias
        state[2 + low] = even_real - high + bias
        high = state[3 + low]
        value = state[7 + low]
        odd_imaginary = high - value
        high += value
        state[1 + low] = even_imaginary + high - 3 * bias
        state[3 + low] = even_imaginary - high + bias
        real += bias
        imaginary += bias
        state[4 + low] = real + odd_imaginary
        state[5 + low] = imaginary - odd_real
        state[6 + low] = real - odd_imaginary
        state[7 + low] = imaginary + odd_real
        low += 8
    return low


@micropython.viper
def accumulate_powers(state: ptr32, low: int, high: int, jobs: ptr16, job: int, slot: int) -> int:
    """Replace each bin k by the sum of |X[j] / length|**2 over 0 < j <= k, for the real frame."""
    length = 1 << jobs[job + _FRAME_SHIFT]
    start = slot + _FRAME
    positions = job + _HANN + length
    count = length >> 1
    bias = 2 * _BIAS
    one = _ONE
    index = 1
    while index <= count >> 1:
        low = start + jobs[positions + index]
        high = start + jobs[positions + count - index]
        cosine = one - jobs[job + _HANN + index]
        sine = jobs[job + _HANN + (count >> 1) + index] - one
        # Separate the transforms of the even and the odd samples, and combine them.
        even_real = state[0 + low]
        value = state[0 + high]
        odd_imaginary = (value - even_real) >> 1
        even_real += value - bias + 8
        even_imaginary = state[1 + low]
        value = state[1 + high]
        odd_real = (even_imaginary + value - bias) >> 1
        even_imaginary += 8 - value
        real = (odd_real * cosine + odd_imaginary * sine) >> 11
        imaginary = (odd_imaginary * cosine - odd_real * sine) >> 11
        # Each part is 16 q + r + 8, whose square is about 256 (q * q + q * r / 8).
        value = even_real + real
        cosine = value >> 4
        power = cosine * ((value & 15) - 8)
        value = even_imaginary + imaginary
        sine = value >> 4
        power += sine * ((value & 15) - 8) + 4
        state[0 + low] = cosine * cosine + sine * sine + (power >> 3)
        value = even_real - real
        cosine = value >> 4
        power = cosine * ((value & 15) - 8)
        value = even_imaginary - imaginary
        sine = value >> 4
        power += sine * ((value & 15) - 8) + 4
        state[0 + high] = cosine * cosine + sine * sine + (power >> 3)
        index += 1
    state[start] = 0
    high = 0
    count += positions
    while positions < count:
        low = start + jobs[positions]
        high += state[0 + low]
        state[0 + low] = high
        positions += 1
    return high


@micropython.viper
def write_bands(
    state: ptr32, jobs: ptr16, job: int, slot: int, values: ptr16, offsets: ptr32,
    output_index: int, gain_shift: int,
) -> int:  # fmt: skip
    """Write the logarithm of each band's power, with an error below 0.03 dB."""
    length = 1 << jobs[job + _FRAME_SHIFT]
    positions = job + _HANN + length - 1
    band = positions + 1 + (length >> 1)
    end = job + jobs[job + _LENGTH]
    target = jobs[job + _TARGET]
    offset = jobs[job + _CODE_OFFSET] - (gain_shift << 11)
    slot += _FRAME
    while band < end:
        total = state[slot + jobs[positions + jobs[band + _END_BIN]]]
        total -= state[slot + jobs[positions + jobs[band + _FIRST_BIN]]]
        value = 0
        if total:
            exponent = 0
            step = 16
            while step > 0:  # without a branch, which the host's processor would mispredict
                exponent += step & (0 - (total >> exponent >> step)) >> 30
                step >>= 1
            value = ((total << (29 - exponent)) >> 19) - 1024
            value += (value * (1024 - value) * 89 >> 18) + (exponent << 10) + offset
        if value < jobs[band + _FLOOR]:
            value = jobs[band + _FLOOR]
        values[offsets[target] + output_index] = value
        target += 1
        band += _BAND_LENGTH
    return band


def check_kernels() -> bool:
    values = array("H", (index * index * 37 % 101 for index in range(28)))
    offsets = array("i", (1, 19))
    jobs = array("H", (36, 35, 1, 0, 0, 4, 4, 0, 18857, 0, 312, 1200, 2529, 4096, 5663, 6992))
    jobs.extend(array("H", (7880, 8192, 7880, 6992, 5663, 4096, 2529, 1200, 312)))
    jobs.extend(array("H", (0, 8, 4, 12, 2, 10, 6, 14, 3, 6, 0)))
    compute_band_energies(values, offsets, jobs, array("i", bytes(76)), 0, 16)
    return values[19] == 24672
