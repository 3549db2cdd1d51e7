"""Running a design on the host, through the same core code that a board runs."""

from motewatch.playback.player import Decision, Player, replay

__all__ = ["Decision", "Player", "replay"]
