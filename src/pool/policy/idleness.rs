//! How long a pool's memory has lain unused, and how long it may. Plain numbers: `idle` takes the looks and acts on them.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::base::Size;
use crate::ranges::Tick;

/// The waits of `IDLE=auto`.
pub const USUAL: Duration = Duration::from_secs(10);
pub const WHEN_CROWDED: Duration = Duration::from_secs(2);
/// A loop with pauses is given up to this long. With longer ones, growing again is a small part of each round.
pub const LONGEST: Duration = Duration::from_secs(13);

/// A pool at one moment.
#[derive(Clone, Copy)]
pub struct Look {
    pub at: Instant,
    pub tick: Tick,
    /// Allocations and frees so far.
    pub calls: u64,
    pub held: Size,
    /// Of the active device memory, since the last look.
    pub peak: Size,
}

/// What a pool has done lately.
#[derive(Debug, PartialEq)]
pub struct Lately {
    /// The pool's clock before that.
    pub since: Tick,
    pub is_unused: bool,
    pub peak: Size,
}

/// A release that may yet prove to have been too early.
struct Gamble {
    idle_since: Instant,
    /// If the pool grows to this again, it was.
    regrown: Size,
}

#[derive(Default)]
pub struct Idleness {
    /// Oldest first.
    looks: VecDeque<Look>,
    gamble: Option<Gamble>,
    /// No wait is shorter than this.
    learnt: Duration,
}

impl Idleness {
    /// It remembers enough to speak of the last `span`.
    pub fn add(&mut self, look: Look, span: Duration) {
        self.looks.push_back(look);
        while self.looks.get(1).is_some_and(|next| look.at - next.at >= span) {
            self.looks.pop_front();
        }
        let Some(gamble) = &self.gamble else { return };
        let pause = look.at - gamble.idle_since;
        if look.held >= gamble.regrown {
            (self.learnt, self.gamble) = (LONGEST.min(pause * 2), None);
        } else if pause > LONGEST {
            (self.learnt, self.gamble) = (Duration::ZERO, None);
        }
    }

    /// `wait`, or more if this program's pauses call for it.
    pub fn at_least(&self, wait: Duration) -> Duration {
        wait.max(self.learnt)
    }

    /// `None` if it has not been watched for that long.
    pub fn over(&self, span: Duration) -> Option<Lately> {
        let last = self.looks.back()?;
        let first = self.looks.iter().rposition(|look| last.at - look.at >= span)?;
        let peak = self.looks.range(first + 1..).map(|look| look.peak).max()?;
        Some(Lately { since: self.looks[first].tick, is_unused: self.looks[first].calls == last.calls, peak })
    }

    /// `size` has gone back since the last look, after lying unused for `wait`.
    pub fn note_release(&mut self, size: Size, wait: Duration) {
        if let Some(last) = self.looks.back().filter(|_| size > Size::ZERO) {
            let regrown =
                last.held.saturating_sub(size / 2).max(self.gamble.as_ref().map_or(Size::ZERO, |it| it.regrown));
            self.gamble = Some(Gamble { idle_since: last.at - wait, regrown });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEP: Duration = Duration::from_millis(500);

    /// The seconds at which memory goes back, for a program that uses it for a moment at each of `uses`.
    fn releases(wait: Duration, uses: impl IntoIterator<Item = u64>) -> Vec<f64> {
        let (start, mut idleness, mut found) = (Instant::now(), Idleness::default(), Vec::new());
        let (uses, mut calls, mut held): (Vec<_>, _, _) = (uses.into_iter().collect(), 0, Size::ZERO);
        for time in (0..400).map(|step| STEP * step) {
            let is_used = uses.iter().any(|&second| time == Duration::from_secs(second));
            let peak = if is_used { Size::gib(1) } else { Size::ZERO };
            (calls, held) = (calls + u64::from(is_used), held.max(peak));
            idleness.add(Look { at: start + time, tick: Tick(calls), calls, held, peak }, LONGEST);
            let wait = idleness.at_least(wait);
            if held > Size::ZERO && idleness.over(wait).is_some_and(|lately| lately.is_unused) {
                idleness.note_release(std::mem::take(&mut held), wait);
                found.push(time.as_secs_f64());
            }
        }
        found
    }

    #[test]
    fn memory_goes_back_after_the_wait_and_not_before() {
        assert_eq!(releases(USUAL, [0, 5, 14]), [24.0]);
        assert_eq!(releases(WHEN_CROWDED, [0, 1]), [3.0]);
    }

    #[test]
    fn a_loop_with_pauses_pays_once() {
        assert_eq!(releases(WHEN_CROWDED, (0..20).map(|round| round * 3)), [2.0, 57.0 + 6.0]);
        assert_eq!(releases(USUAL, (0..10).map(|round| round * 12)), [10.0, 108.0 + 13.0]);
    }

    #[test]
    fn what_was_learnt_is_forgotten_once_the_loop_ends() {
        assert_eq!(releases(WHEN_CROWDED, [0, 4, 100]), [2.0, 12.0, 102.0]);
    }

    #[test]
    fn no_history_keeps_memory_for_longer_than_the_longest_wait() {
        for pause in 1..40 {
            let last = releases(WHEN_CROWDED, (0..4).map(|round| round * pause)).pop().unwrap();
            assert!(last <= (3 * pause + LONGEST.as_secs()) as f64, "pauses of {pause} s: {last}");
        }
    }
}
