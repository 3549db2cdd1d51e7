import json
import tracemalloc
from binascii import crc_hqx

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from motewatch.cli.event_text import format_fields
from motewatch.transport import frames
from motewatch_core import wire

ENTRY = b'mw1 pico 0badcafe "pump" 0123abcd 7<3 12.500 840 "decision":"alarm"'
HEARTBEAT = (
    b'mw1 pico 0badcafe "token":5,"uptime":1.000,"stored":1,"decided":2,"designs":1,"missed":0,'
    b'"free":9,"errors":0,"error":""'
)
STATE = b'mw1 pico 0badcafe "pump" 0123abcd "sample":3,"alarmed":1,"sensor_fault":0,"gauge":5'


def append_trailer(body):
    return body + b"*%03X%04X" % (len(body), crc_hqx(body, 0))


def test_an_entry_is_read_after_noise_on_its_line():
    assert frames.parse_line(b">>> \xff" + append_trailer(ENTRY)) == (
        *("pico", "0badcafe", "pump", "0123abcd"),
        *(7, 3, 12.5, 840, '{"decision": "alarm"}'),
    )


def test_unsupported_version_is_reported_without_parsing():
    assert frames.parse_line(append_trailer(b"mw2 anything")) == frames.Foreign(2)


@given(st.binary(max_size=300))
def test_the_boards_crc_is_crc16_xmodem(data):
    assert wire.update_crc(bytearray(data), 0, len(data), 0) == crc_hqx(data, 0)


@pytest.mark.parametrize("body", [ENTRY, HEARTBEAT, STATE])
def test_no_changed_or_lost_byte_makes_another_frame(body):
    line = append_trailer(body)
    expected = frames.parse_line(line)
    assert not isinstance(expected, frames.Text)
    for offset in range(len(line)):
        for byte in [b"", *(bytes([value]) for value in range(256))]:
            frame = frames.parse_line(line[:offset] + byte + line[offset + 1 :])
            assert isinstance(frame, frames.Text) or frame == expected


@settings(max_examples=300)
@given(st.lists(st.binary(max_size=3000), max_size=6), st.integers(1, 500))
def test_frames_are_parsed_among_noise_at_any_chunk_size(noise, size):
    stream = b"".join(item + append_trailer(ENTRY) + b"\r\n" for item in noise)
    reader = frames.FrameReader()
    parsed = [
        item
        for offset in range(0, len(stream), size)
        for item in reader.feed(stream[offset:][:size])
    ]
    assert [item for item in parsed if not isinstance(item, frames.Text)] == [
        frames.parse_line(append_trailer(ENTRY))
    ] * len(noise)


_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=4,
)
_KEYS = [
    "decision",
    "event",
    "epsilon",
    "unit",
    "node",
    "token",
    "uptime",
    "stored",
    "error",
    "sample",
    "alarmed",
    "gauge",
]


@settings(max_examples=500)
@given(
    st.sampled_from([ENTRY, HEARTBEAT, STATE]),
    st.integers(0, 130),
    st.integers(0, 4),
    st.binary(max_size=4),
    st.dictionaries(st.sampled_from(_KEYS), _VALUES, max_size=2),
)
def test_whatever_passes_the_checksum_can_be_stored_and_shown(
    body, offset, deleted_count, inserted, members
):
    extra = json.dumps(members)[1:-1].encode()[:900]
    body = (
        body + b"," + extra
        if members
        else body[:offset] + inserted + body[offset + deleted_count :]
    )
    frame = frames.parse_line(append_trailer(body))
    for value in frame:
        assert not isinstance(value, int) or 0 <= value < 2**63
        assert not isinstance(value, str) or value.encode() is not None
    if isinstance(frame, frames.Entry):
        assert format_fields(frame.fields).isprintable()
        assert not {"node", "sample"} & json.loads(frame.fields).keys()


def test_deep_nesting_is_only_text():
    body = ENTRY.replace(b'"alarm"', b"[" * 900 + b"]" * 900)
    assert isinstance(frames.parse_line(append_trailer(body)), frames.Text)


def test_unterminated_line_uses_constant_memory():
    reader = frames.FrameReader()
    tracemalloc.start()
    parsed = [frame for _ in range(2500) for frame in reader.feed(b"x" * 4096)]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 50_000
    assert [*parsed, *reader.feed(b"\n")] == [frames.Text("")]


def test_heartbeat_with_too_many_designs_is_only_text():
    for design_count, frame_type in [(64, frames.Heartbeat), (65, frames.Text)]:
        body = HEARTBEAT.replace(b'"designs":1', b'"designs":%d' % design_count)
        assert isinstance(frames.parse_line(append_trailer(body)), frame_type)
