"""Estimates the battery life of a sleeping board. docs/battery.md gives each figure's source."""

from dataclasses import dataclass, replace

from motewatch.boards.bundle import Bundle

CAPACITY_MAH = 2000
RADIO_CURRENT_MA = 100
WIFI_CHECK_IN_S = 4.5  # 3 s to join and connect, 1.5 s to deliver and listen
SERIAL_CHECK_IN_S = 3.0
LIGHT_WAKE_S = 0.004  # 3 ms for a sample, and 1 ms to leave the sleep
DEEP_WAKE_S = 0.65  # loading the firmware and the design, after the boot
BOOT_CHARGE_MC = 26.5
WATCHDOG_SLEEP_S = 6
BATCH_COUNT = 96  # routine decisions that start a check-in


@dataclass(frozen=True)
class PowerProfile:
    """The currents of a chip without a development board's LED and regulator."""

    name: str
    awake_ma: float
    light_sleep_ma: float
    deep_sleep_ma: float = 0.008


ESP32 = PowerProfile("ESP32-S3", 32, 0.78)
ESP32_C3 = replace(ESP32, name="ESP32-C3", awake_ma=27, light_sleep_ma=0.35)
PICO = PowerProfile("Pico", 21, 1.0)


@dataclass(frozen=True)
class BatteryEstimate:
    """A battery life, and its assumptions. Alarms, the sensor and self-discharge are left out."""

    life_days: float
    capacity_mah: float
    mean_current_ma: float
    profile: str
    sleep_current_ma: float
    wake_interval_s: float
    wake_charge_mc: float
    check_in_interval_s: float
    check_in_charge_mc: float


def check_sleep_mode(bundle: Bundle, chip: str, has_wifi: bool) -> str | None:
    """Return a warning if `bundle` uses deep sleep and light sleep would last longer."""
    assert bundle.sleep
    light_bundle = replace(bundle, sleep=replace(bundle.sleep, mode="light"))
    life_days = estimate_battery_life(light_bundle, chip, has_wifi).life_days
    if life_days <= estimate_battery_life(bundle, chip, has_wifi).life_days:
        return None
    return f"at this sample rate --sleep light lasts longer: an estimated {life_days:,.0f} days"


def estimate_battery_life(bundle: Bundle, chip: str, has_wifi: bool) -> BatteryEstimate:
    """Return capacity / (I_sleep + Q_wake / T_wake + Q_check_in / T_check_in).

    Args:
        bundle: One with sleep settings.
        chip: The board's `sys.implementation._machine`. An unknown one is taken for an ESP32-S3.
        has_wifi: Whether a check-in uses the radio.
    """
    assert bundle.sleep
    profile = PICO if "RP2" in chip else ESP32_C3 if "ESP32C3" in chip.replace("-", "") else ESP32
    wake_rate_hz = sum(1e6 / sampler["period_us"] for sampler in bundle.contents["samplers"])
    if bundle.sleep.mode == "deep":
        sleep_current_ma = profile.deep_sleep_ma
        wake_charge_mc = BOOT_CHARGE_MC + DEEP_WAKE_S * profile.awake_ma
    else:
        sleep_current_ma, wake_charge_mc = profile.light_sleep_ma, LIGHT_WAKE_S * profile.awake_ma
        wake_rate_hz = max(wake_rate_hz, bundle.watchdog / WATCHDOG_SLEEP_S)
    check_in_charge_mc = (
        WIFI_CHECK_IN_S * RADIO_CURRENT_MA if has_wifi else SERIAL_CHECK_IN_S * profile.awake_ma
    )
    decision_rate_hz = sum(
        (signal.rate_hz or 0) / config["step"]["window"]
        for signal, config in zip(bundle.signals, bundle.contents["programs"], strict=True)
        if "window" in config["step"]
    )
    check_in_interval_s = 1 / max(
        1 / bundle.sleep.check_in_interval_s, decision_rate_hz / BATCH_COUNT
    )
    mean_current_ma = (
        sleep_current_ma + wake_charge_mc * wake_rate_hz + check_in_charge_mc / check_in_interval_s
    )
    return BatteryEstimate(
        life_days=CAPACITY_MAH / mean_current_ma / 24,
        capacity_mah=CAPACITY_MAH,
        mean_current_ma=mean_current_ma,
        profile=profile.name,
        sleep_current_ma=sleep_current_ma,
        wake_interval_s=1 / wake_rate_hz,
        wake_charge_mc=wake_charge_mc,
        check_in_interval_s=check_in_interval_s,
        check_in_charge_mc=check_in_charge_mc,
    )
