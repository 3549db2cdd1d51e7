"""One pass over a store's events: each node's timeline, and each design's false-alarm rate."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from scipy.special import pdtr, pdtrc

from motewatch.collector.store import NodeRecord, Store
from motewatch.schema.description import DesignDescription

SIGNIFICANCE_LEVEL = 0.05
_UNIX_TIME = "(julianday(time) - 2440587.5) * 86400"
_MARKED_EVENTS = {"restart": "restart", "lost": "error", "error": "error", "traceback": "error"}

type Interval = tuple[float, float, str]  # start and end in Unix time, and the kind


@dataclass
class AlarmRate:
    """The alarms of one version of a design, on all nodes.

    Attributes:
        sample_count: The readings outside alarms, at which an alarm could have started.
        verdict_counts: The number of alarms by verdict; None counts those not reviewed.
    """

    name: str
    hash: str
    description: DesignDescription | None
    sample_count: int = 0
    node_ids: set[str] = field(default_factory=set)
    verdict_counts: Counter[bool | None] = field(default_factory=Counter)

    @property
    def expected_count(self) -> float | None:
        """The mean number of false alarms in `sample_count` readings at the target rate."""
        target_arl = self.description.target_arl if self.description else 0
        return self.sample_count / target_arl if target_arl else None

    def assess_rate(self) -> Literal["unknown", "exceeded", "unreviewed", "met", "consistent"]:
        """Compare the false alarms with the target, by exact one-sided Poisson tests.

        Returns:
            `exceeded` if the alarms marked false are significantly more than `expected_count`;
            `unreviewed` if they would be with those not reviewed; `met` if even both together are
            significantly fewer; otherwise `consistent`. `unknown` if there is no target.
        """
        if (expected_count := self.expected_count) is None:
            return "unknown"
        min_count = self.verdict_counts[False]
        max_count = min_count + self.verdict_counts[None]
        if min_count and pdtrc(min_count - 1, expected_count) < SIGNIFICANCE_LEVEL:
            return "exceeded"
        if max_count and pdtrc(max_count - 1, expected_count) < SIGNIFICANCE_LEVEL:
            return "unreviewed"
        return "met" if pdtr(max_count, expected_count) < SIGNIFICANCE_LEVEL else "consistent"


@dataclass(frozen=True)
class FleetSummary:
    """`timelines` has the intervals of each node, including the forgotten ones, by node id."""

    start_time: float
    end_time: float
    event_count: int
    lost_count: int
    timelines: dict[str, list[Interval]]
    rates: list[AlarmRate]


@dataclass(slots=True)
class _Run:
    """One design in one boot of a node."""

    first_sample: int
    last_sample: int
    last_time: float = 0.0
    alarm_count: int = 0
    alarm_sample_count: int = 0
    alarm_sample: int = 0  # the start of the active alarm
    alarm_time: float | None = None
    fault_time: float | None = None
    intervals: list[Interval] = field(default_factory=list)


def summarize_fleet(
    store: Store, nodes: Sequence[NodeRecord], node_ids: Sequence[str]
) -> FleetSummary:
    """Summarize the events of `node_ids`, or of all nodes if that is empty."""
    condition = "+node IN (SELECT value FROM json_each(?1))" if node_ids else "?1 = '[]'"
    parameters = [json.dumps(list(node_ids))]
    runs = _scan_design_events(store, condition, parameters)
    ((event_count, lost_count, first_time, last_time),) = store.fetch_rows(
        "SELECT count(*), total(iif(event = 'lost', fields ->> 'count', 0)), min(time), max(time)"
        f" FROM events WHERE {condition}",
        parameters,
    )
    times = [datetime.fromisoformat(text).timestamp() for text in (first_time, last_time) if text]
    times += [node.last_seen_time for node in nodes]
    query = f"SELECT first_time FROM boots WHERE {condition} ORDER BY 1 LIMIT 1"
    times += [time for (time,) in store.fetch_rows(query, parameters)]
    start_time, end_time = min(times, default=0.0), max(times, default=0.0)
    timelines, restart_times = _scan_node_events(store, condition, parameters, end_time)
    last_seen_times = {node.id: node.last_seen_time for node in nodes}
    for (node_id, boot_id, _, _), run in runs.items():
        stop_time = restart_times.get((node_id, boot_id), last_seen_times.get(node_id, 0))
        timelines[node_id] += run.intervals
        for time, kind in ((run.alarm_time, "alarm"), (run.fault_time, "sensor_fault")):
            if time is not None:
                timelines[node_id].append((time, max(stop_time, run.last_time), kind))
    rates = _compute_rates(store, runs, condition, parameters)
    return FleetSummary(start_time, end_time, event_count, int(lost_count), timelines, rates)


def _scan_design_events(
    store: Store, condition: str, parameters: list[str]
) -> dict[tuple[str, ...], _Run]:
    """Return the runs by (node, boot, hash, design). One text key per row halves the time."""
    runs: dict[str, _Run] = {}
    for key, time, sample, name in store.iterate_rows(
        f"SELECT node || ' ' || boot || ' ' || hash || ' ' || design, {_UNIX_TIME}, sample,"
        f" coalesce(decision, event) FROM events WHERE design IS NOT NULL AND {condition}"
        " ORDER BY id",
        parameters,
    ):
        if (run := runs.get(key)) is None:
            run = runs[key] = _Run(sample, sample)
        if name == "alarm":
            run.alarm_count += 1
            if run.alarm_time is None:
                run.alarm_time, run.alarm_sample = time, sample
        elif name == "sensor_fault":
            run.fault_time = time
        elif name == "sensor_recovered":
            if run.fault_time is not None:
                run.intervals.append((run.fault_time, time, "sensor_fault"))
            run.fault_time = None
        elif run.alarm_time is not None:
            run.intervals.append((run.alarm_time, time, "alarm"))
            run.alarm_sample_count += max(sample, run.last_sample) - run.alarm_sample
            run.alarm_time = None
        if sample > run.last_sample:
            run.last_sample = sample
        run.last_time = time
    return {tuple(key.split(" ", 3)): run for key, run in runs.items()}


def _scan_node_events(
    store: Store, condition: str, parameters: list[str], end_time: float
) -> tuple[defaultdict[str, list[Interval]], dict[tuple[str, str], float]]:
    """Return each node's intervals, and the time at which each boot was followed by another."""
    timelines = defaultdict[str, list[Interval]](list)
    quiet_times: dict[str, float] = {}
    for node_id, time, name, seconds in store.iterate_rows(
        f"SELECT node, {_UNIX_TIME}, event, iif(event = 'quiet', fields ->> 'seconds', 0)"
        f" FROM events WHERE design IS NULL AND {condition} ORDER BY id",
        parameters,
    ):
        if name == "quiet":
            quiet_times[node_id] = time - seconds
        elif name in ("back", "forgotten") and node_id in quiet_times:
            timelines[node_id].append((quiet_times.pop(node_id), time, "quiet"))
        elif name in _MARKED_EVENTS:
            timelines[node_id].append((time, time, _MARKED_EVENTS[name]))
    for node_id, time in quiet_times.items():
        timelines[node_id].append((time, end_time, "quiet"))
    rows = store.fetch_rows(
        "SELECT node, boot, lead(first_time - first_uptime)"
        " OVER (PARTITION BY node ORDER BY first_time) FROM boots"
    )
    return timelines, {(node_id, boot_id): time for node_id, boot_id, time in rows if time}


def _compute_rates(
    store: Store, runs: dict[tuple[str, ...], _Run], condition: str, parameters: list[str]
) -> list[AlarmRate]:
    for *key, first_sample, last_sample in store.fetch_rows(
        f"SELECT node, boot, hash, design, first_sample, last_sample FROM runs WHERE {condition}",
        parameters,
    ):
        run = runs.setdefault(tuple(key), _Run(first_sample, last_sample))
        run.first_sample = min(run.first_sample, first_sample)
        run.last_sample = max(run.last_sample, last_sample)
    # If a boot's first entries went to another store or were deleted, so may its first alarms.
    complete_boots = set(
        store.fetch_rows(
            "SELECT node, boot FROM boots WHERE stored = 0 OR EXISTS (SELECT 1 FROM events"
            " WHERE node = boots.node AND boot = boots.boot AND sequence = 1)"
        )
    )
    descriptions = store.load_descriptions()
    rates: dict[tuple[str, str], AlarmRate] = {}
    for (node_id, boot_id, design_hash, name), run in runs.items():
        description = descriptions.get(design_hash)
        rate = rates.setdefault((design_hash, name), AlarmRate(name, design_hash, description))
        first_sample = 0 if (node_id, boot_id) in complete_boots else run.first_sample
        last_sample = run.last_sample if run.alarm_time is None else run.alarm_sample
        rate.sample_count += max(last_sample - first_sample - run.alarm_sample_count, 0)
        rate.node_ids.add(node_id)
        rate.verdict_counts[None] += run.alarm_count
    for design_hash, name, is_true, count in store.fetch_rows(
        "SELECT hash, design, is_true, count(*) FROM verdicts CROSS JOIN events ON id = event_id"
        f" WHERE {condition} GROUP BY 1, 2, 3",
        parameters,
    ):
        rates[design_hash, name].verdict_counts.update({bool(is_true): count, None: -count})
    return [
        rate
        for rate in rates.values()
        if rate.verdict_counts.total() or rate.expected_count is not None
    ]
