//! Asking the other pooled processes on a card. Their helper threads answer, so two that ask each other do not deadlock.

use std::time::Duration;

use crate::base::sync::Mutex;
use crate::base::{Device, MOST_DEVICES, PerProcess, Result, Size, coarse_time, rank};
use crate::control::{Patience, Request, Survey};
use crate::driver::OrCount;
use crate::pool::registry::cards;

/// A neighbour may have to wait for its kernels first.
pub const FOR_MEMORY: Patience = Patience { usual: Duration::from_secs(3), overdue: Duration::from_millis(100) };
const FOR_FIGURES: Patience = Patience { usual: Duration::from_millis(250), overdue: Duration::ZERO };
/// Others may take what was given back. After this many rounds the request fails anyway.
const ROUNDS: u32 = 8;
const NEIGHBOURS_SHOWN: usize = 4;
/// So many questions about the neighbours' caches in a burst are put to them. After that, one for each `INTERVAL`.
const BURST: u32 = 32;
const INTERVAL: Duration = Duration::from_millis(20);
/// For how long a process that has found no neighbour does not look again, unless the card's free memory changes.
const ALONE_FOR: Duration = Duration::from_millis(500);

fn survey(device: Device, request: fn(String) -> Request, patience: Patience) -> Option<Survey> {
    let is_possible = cards::is_control_on() && (device.0 as usize) < MOST_DEVICES;
    let uuid = is_possible.then(|| cards::uuid(device))?.or_count()?;
    Some(Survey::begin(cards::neighbours(uuid), &request(uuid.into()), patience))
}

/// While the driver is short of memory for `attempt`, has the neighbours on `device` give way. The caller holds no lock.
pub fn with_their_help<T>(device: impl Fn() -> Option<Device>, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let is_short = |result: &Result<T>| result.as_ref().is_err_and(|error| error.is_drivers_shortage());
    let mut result = attempt();
    for _ in 0..ROUNDS {
        let device = is_short(&result).then(&device).flatten();
        let Some(mut answers) = device.and_then(|device| survey(device, Request::GiveWay, FOR_MEMORY)) else { break };
        let mut has_any_given = false;
        for (_, holding) in answers.by_ref() {
            has_any_given |= holding.is_some_and(|holding| holding.given > 0);
            // One that gives nothing may have just ended, or given way to another.
            result = attempt();
            if !is_short(&result) {
                return result;
            }
        }
        if !has_any_given {
            // Memory may have come free while a silent neighbour was waited for.
            return if answers.silent.is_empty() { result } else { attempt() };
        }
    }
    result
}

/// Has every neighbour on `device` give way. The caller holds no lock.
pub fn ask_all(device: Device) {
    survey(device, Request::GiveWay, FOR_MEMORY).into_iter().flatten().for_each(drop);
}

/// Those that hold most, for a message. It is empty if there are none.
pub fn describe(device: Device) -> String {
    let Some(mut survey) = survey(device, Request::Holding, FOR_FIGURES) else { return String::new() };
    let mut holders: Vec<_> = survey.by_ref().filter_map(|(pid, holding)| Some((pid, holding?))).collect();
    holders.sort_by_key(|(pid, holding)| (std::cmp::Reverse(holding.held), *pid));
    let holders = holders.iter().filter(|(_, holding)| holding.held > 0).take(NEIGHBOURS_SHOWN);
    let holders = holders.map(|(pid, it)| format!("{pid} ({}) holds {}", it.program, Size(it.held)));
    let silent = survey.silent.iter().take(NEIGHBOURS_SHOWN).map(|pid| format!("{pid} does not answer"));
    let all: Vec<_> = holders.chain(silent).collect();
    if all.is_empty() { String::new() } else { format!(". Other pooled processes on this card: {}", all.join(", ")) }
}

#[derive(Clone, Copy)]
struct Remembered {
    device: Device,
    spare: Size,
    /// What the driver had free then.
    free: Size,
    /// Each question that is put moves this on by `INTERVAL`.
    paid_until: Duration,
    /// When no neighbour was found, if none was.
    alone_at: Option<Duration>,
}

static LAST: PerProcess<Mutex<Vec<Remembered>, rank::Leaf>> = PerProcess::new();

/// How much the neighbours would give back, when the driver has `free`. A program that polls gets a recent answer.
pub fn spare(device: Device, free: Size) -> Size {
    let now = coarse_time();
    let last = LAST.get().lock().iter().find(|last| last.device == device).copied();
    // A neighbour that had come since would have taken memory.
    let is_alone = |last: &Remembered| last.free == free && last.alone_at.is_some_and(|then| now < then + ALONE_FOR);
    if let Some(last) = last.filter(|last| is_alone(last) || last.paid_until > now + INTERVAL * BURST) {
        // What has become free since may be those very caches.
        return last.spare.saturating_sub(free.saturating_sub(last.free));
    }
    ask_for_spare(device, free, now, last.map_or(now, |last| last.paid_until.max(now)) + INTERVAL)
}

#[cold]
#[inline(never)]
fn ask_for_spare(device: Device, free: Size, now: Duration, paid_until: Duration) -> Size {
    let mut answers = survey(device, Request::Holding, FOR_FIGURES).into_iter().flatten().peekable();
    let alone_at = answers.peek().is_none().then_some(now);
    let spare = Size(answers.filter_map(|(_, holding)| holding).fold(0, |sum: u64, it| sum.saturating_add(it.spare)));
    let mut all = LAST.get().lock();
    all.retain(|last| last.device != device);
    all.push(Remembered { device, spare, free, paid_until, alone_at });
    spare
}
