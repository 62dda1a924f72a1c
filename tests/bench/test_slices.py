"""Allocators that fit on the card together take turns at each round."""

from suite import slices


class Card:
    def __init__(self):
        self.free, self.log = 800, []


class Player:
    def __init__(self, name, size, card, pauses=2):
        self.name, self.expected_bytes, self.card, self.pauses, self.held = name, size, card, pauses, 0

    def play_slice(self):
        self.card.log.append(self.name)
        self.card.free -= self.expected_bytes - self.held
        self.held = self.expected_bytes
        assert self.card.free >= 0
        self.pauses -= 1
        if self.pauses >= 0:
            return slices.Paused(self.card.free, 800)
        self.card.free += self.held
        return slices.Ended(self.held)


def test_those_that_fit_alternate_and_the_rest_wait_for_the_wiping():
    card, waits = Card(), []
    players = [Player("a", 300, card), Player("b", 300, card), Player("c", 150, card), Player("d", 100, card, 0)]
    slices.play([*players, Player("e", 700, card)], waits.append)
    assert "".join(card.log) == "ababab" + "cdcc" + "eee"
    assert waits == [size / slices.WIPED_BYTES_PER_SECOND for size in (600, 250, 700)]
