"""Run a detector as one task of an asyncio program, while another blinks an LED during an alarm.

Copy this to the board as main.py, beside the output of `motewatch export --format library`.
"""

import asyncio
import time

from machine import ADC, Pin

from motewatch_core import load_detector

detector = load_detector("pump.bin")


async def watch_sensor(sensor: ADC) -> None:
    period_ms = round(1000 / (detector.rate_hz or 1))
    deadline_ms = time.ticks_ms()
    while True:
        if event := detector.update_sample(sensor.read_u16()):
            print(event.fields)
        deadline_ms = time.ticks_add(deadline_ms, period_ms)
        await asyncio.sleep_ms(time.ticks_diff(deadline_ms, time.ticks_ms()))


async def blink_led(led: Pin) -> None:
    while True:
        led.value(detector.is_alarm_active and not led.value())
        await asyncio.sleep_ms(250)


async def main() -> None:
    await asyncio.gather(watch_sensor(ADC(Pin(26))), blink_led(Pin(25, Pin.OUT)))


asyncio.run(main())
