"""Runs one case for many allocators. Those that fit on the card together take turns at each timed round."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

# It stays free, so that an allocator which has begun can still grow.
CARD_PER_RESERVE = 8
# The driver wipes released memory in the background, and an allocation that needs it waits. Seen on an H200: 400 GB/s.
WIPED_BYTES_PER_SECOND = 250e9


@dataclass(frozen=True)
class Paused:
    free_bytes: int
    total_bytes: int

    @property
    def room(self) -> float:
        return self.free_bytes - self.total_bytes / CARD_PER_RESERVE


@dataclass(frozen=True)
class Ended:
    released_bytes: float


class Player(Protocol):
    @property
    def expected_bytes(self) -> float: ...

    def play_slice(self) -> Paused | Ended: ...


def play(players: list[Player], wait: Callable[[float], None] = time.sleep) -> None:
    waiting = list(players)
    while waiting:
        group: list[Player] = []
        room = released = 0.0
        while waiting and (not (group or released) or waiting[0].expected_bytes <= room):
            player = waiting.pop(0)
            match player.play_slice():
                case Paused() as paused:
                    group.append(player)
                    room = paused.room
                case Ended(released_bytes):
                    released += released_bytes
        while group:
            player = group.pop(0)
            match player.play_slice():
                case Paused():
                    group.append(player)
                case Ended(released_bytes):
                    released += released_bytes
        wait(released / WIPED_BYTES_PER_SECOND)
