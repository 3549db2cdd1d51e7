"""The frames that a board and its collector exchange, one per line.

    mw1 NODE BOOT "design" HASH SEQUENCE UPTIME SAMPLE "decision":"alarm"*LLLCCCC
    #a BOOT SEQUENCE*LLLCCCC

LLL is the length of the text before the asterisk and CCCC its CRC-16/XMODEM, both hexadecimal.
The length detects lost bytes, and the CRC changed ones. A wider CRC would allocate an integer on
the board. Only the host parses a board's frames: see `motewatch.transport.frames`.
"""

VERSION = 1
TRAILER_BYTES = 9  # "*LLLCCCC\n"

# A command starts with "#", so that a board at its REPL ignores it as a comment.
REQUEST_HEARTBEAT = 63  # "?": send a heartbeat with this number as its token
ACKNOWLEDGE = 97  # "a": every event up to this sequence number is stored
RESEND = 114  # "r": as ACKNOWLEDGE, and retransmit the later events
REQUEST_PAGE = 115  # "s": the snapshot page with this number is stored; send the next
REQUEST_DESCRIPTION = 100  # "d": the number is design index * MAX_DESCRIPTION_PARTS + part
MAX_DESCRIPTION_PARTS = 100
RELEARN = 108  # "l": every design that learns a baseline starts a learning period
COMMAND = "#%c %s %012d"
BOOT_OFFSET = 3
NUMBER_OFFSET = 12
COMMAND_BYTES = 24  # without the trailer

# A publisher repeats its latest alarms over MQTT when it or Home Assistant connects, and again
# after a delay, by which time Home Assistant has subscribed for any entity that is new to it.
ALARM_LOG_LENGTH = 32
ALARM_REPLAY_DELAY_S = 10


def update_crc(buffer: bytearray, start: int, stop: int, crc: int) -> int:
    """Return `crc` continued over buffer[start:stop]. It uses no table, to save memory."""
    while start < stop:
        x = crc >> 8 ^ buffer[start]
        x ^= x >> 4
        crc = (crc << 8 ^ x << 12 ^ x << 5 ^ x) & 0xFFFF
        start += 1
    return crc


def append_frame_trailer(buffer: bytearray, stop: int, crc: int) -> int:
    """Append the trailer to the frame in buffer[:stop], and return the total length."""
    trailer = stop << 16 | crc
    buffer[stop] = 42  # "*"
    for k in range(7):
        buffer[stop + 7 - k] = b"0123456789ABCDEF"[trailer >> 4 * k & 15]
    buffer[stop + 8] = 10  # "\n"
    return stop + TRAILER_BYTES


def parse_number(buffer: bytearray, start: int, stop: int, base: int) -> int:
    """Parse buffer[start:stop] in base 10 or 16. A non-digit gives a wrong number, not an error."""
    number = 0
    while start < stop:
        digit = buffer[start]
        number = number * base + ((digit - 55 if digit > 57 else digit) & 15)
        start += 1
    return number
