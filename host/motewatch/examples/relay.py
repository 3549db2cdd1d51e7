"""Switch a pump off while its alarm is active, and keep the alarm across a reset.

Copy this to the board as main.py, beside the output of `motewatch export --format library`.
"""

import time

from machine import ADC, Pin

from motewatch_core import load_detector

STATE_PATH = "pump.state"

sensor = ADC(Pin(26))
detector = load_detector("pump.bin")
try:
    with open(STATE_PATH, "rb") as saved_file:
        detector.restore_state(saved_file.read())
except (OSError, ValueError):
    pass  # the first boot, or a new design
relay = Pin(15, Pin.OUT, value=not detector.is_alarm_active)

period_us = round(1e6 / (detector.rate_hz or 1))
deadline_us = time.ticks_us()
while True:
    event = detector.update_sample(sensor.read_u16())
    if event:
        relay.value(not detector.is_alarm_active)
        print(event.fields)
        with open(STATE_PATH, "wb") as file:
            file.write(detector.save_state())
    deadline_us = time.ticks_add(deadline_us, period_us)
    time.sleep_us(max(time.ticks_diff(deadline_us, time.ticks_us()), 0))
