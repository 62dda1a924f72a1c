//! The thread's life: it starts with the first pool, runs while an option wants it, and is kept out once the process exits.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::answers::answer;
use super::presence::Presence;
use crate::base::sync::{self, AtomicBool, Mutex};
use crate::base::{PerProcess, lone, rank, spawn_quietly, warn};
use crate::control::{Call, Desk, Listener, Request};
use crate::driver::OrCount;
use crate::pool::calls::summary::{self, draft};
use crate::pool::order::launches;
use crate::pool::policy::idle::{self, IdleWatch};
use crate::pool::registry::pools::pools;
use crate::pool::registry::{cards, mode};

/// How soon it notices a change of the options.
const NAP: Duration = Duration::from_millis(500);
const MENDING_INTERVAL: Duration = Duration::from_secs(5);
/// How long an exit waits for work in flight, which could be stuck behind a stream that never finishes.
const PATIENCE_AT_EXIT: Duration = Duration::from_secs(2);

#[derive(Default, PartialEq)]
enum Life {
    #[default]
    Absent,
    Running,
    /// It could not start, and has said so.
    Impossible,
}

#[derive(Default)]
struct Helper {
    state: Mutex<(Life, Presence), rank::Helper>,
    /// Flags and not a lock, since its work may run users' callbacks.
    is_working: AtomicBool,
    is_stopped: AtomicBool,
}

static HELPER: PerProcess<Helper> = PerProcess::new();

/// Unit tests play the helper themselves: a real thread would cut into their schedules.
fn is_wanted() -> bool {
    !cfg!(test)
        && (cards::is_control_on() || idle::is_wanted() || draft::is_wanted())
        && !HELPER.get().is_stopped.load(SeqCst)
        && !mode::is_exiting()
}

/// The UUIDs of the cards on which there is a pool, as far as they are known.
fn used_cards() -> Vec<&'static str> {
    cards::known().filter(|card| pools().any(|pool| pool.device == Some(card.0))).map(|card| card.1).collect()
}

/// Comes after each new pool, and each change of an option.
pub fn refresh() {
    if pools().next().is_none() {
        return;
    }
    let (is_wanted, is_control_on) = (is_wanted(), cards::is_control_on());
    if is_wanted && is_control_on {
        pools().filter_map(|pool| pool.device).for_each(|device| _ = cards::uuid(device).or_count());
    }
    if is_wanted {
        // Otherwise the helper could be the first to take a lock, and so be the lone thread.
        lone::begin_if_first();
        stop_before_cuda_does();
        summary::read_environment();
    }
    let (life, presence) = &mut *HELPER.get().state.lock();
    if is_wanted && *life == Life::Absent {
        *life = spawn_quietly("cudapool-helper", run).map(|_| Life::Running).unwrap_or_else(|error| {
            warn(format_args!(
                "the helper thread did not start: {error}. The program runs on, but idle memory stays cached, and \
                 other processes cannot reach it"
            ));
            Life::Impossible
        });
    }
    settle(life, presence, Presence::establish);
}

fn settle(life: &Life, presence: &mut Presence, appear: fn(&mut Presence, &[&'static str])) {
    if *life == Life::Running && is_wanted() && cards::is_control_on() {
        appear(presence, &used_cards());
    } else {
        presence.withdraw();
    }
}

/// Exit handlers run newest first, so there is one from before CUDA has started, if need be, and one from after.
fn stop_before_cuda_does() {
    extern "C" fn at_exit() {
        catch_unwind(stop).unwrap_or_default();
    }
    static IS_REGISTERED: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];
    if !IS_REGISTERED[usize::from(pools().any(|pool| pool.device.is_some()))].swap(true, SeqCst) {
        // SAFETY: the handler does not unwind, and the library is never unloaded.
        unsafe { libc::atexit(at_exit) };
    }
}

/// Leaves the folder, and waits for work in flight, so that the process does not tear CUDA down under it.
fn stop() {
    let (helper, deadline) = (HELPER.get(), Instant::now() + PATIENCE_AT_EXIT);
    if helper.is_stopped.load(SeqCst) {
        return;
    }
    let listener = helper.state.lock().1.listener.clone();
    // The driver takes a while to clear up after a process, which can no longer be asked by then. So the cache goes
    // first if anyone might want it. The helper does that, since this thread may be in a signal's handler.
    for card in used_cards().into_iter().filter(|card| listener.is_some() && !cards::neighbours(card).is_empty()) {
        let call = listener.as_ref().and_then(|own| Call::place(&own.peer, &Request::Leave(card.into())).ok());
        call.inspect(|call| _ = call.ends_by(deadline));
    }
    // With `work`: either this sees the work, or the work sees the stop.
    helper.is_stopped.store(true, SeqCst);
    helper.state.lock().1.withdraw();
    let deadline = Instant::now() + PATIENCE_AT_EXIT;
    while helper.is_working.load(SeqCst) && Instant::now() < deadline {
        sync::sleep(Duration::from_micros(100));
    }
}

/// All that the thread does with the pool goes through here. `None` once the process is exiting.
fn work<T>(job: impl FnOnce() -> T) -> Option<T> {
    let helper = HELPER.get();
    helper.is_working.store(true, SeqCst);
    let may_work = !helper.is_stopped.load(SeqCst) && !mode::is_exiting();
    let done = may_work.then(|| launches::as_helper(|| catch_unwind(AssertUnwindSafe(|| lone::paused(job))).ok()));
    helper.is_working.store(false, SeqCst);
    done.flatten()
}

/// The socket to attend, if there is one. `None` when the thread should end.
fn next_shift(is_mending_due: bool) -> Option<Option<Arc<Listener>>> {
    let (life, presence) = &mut *HELPER.get().state.lock();
    if !is_wanted() {
        *life = Life::Absent;
    }
    if is_mending_due || *life == Life::Absent {
        settle(life, presence, Presence::mend);
    }
    (*life == Life::Running).then(|| presence.listener.clone())
}

fn run() {
    let (mut desk, mut idle, mut last_mending) = (Desk::default(), IdleWatch::new(), Instant::now());
    let Some(mut listener) = next_shift(false) else { return };
    listener.as_ref().inspect(|listener| listener.peer.folder().sweep());
    let mut next_draft = Instant::now() + draft::INTERVAL;
    loop {
        if draft::is_wanted() && next_draft <= Instant::now() {
            work(summary::revise_draft);
            next_draft = Instant::now() + draft::INTERVAL;
        }
        let wakes = [idle.next_look(), draft::is_wanted().then_some(next_draft), Some(Instant::now() + NAP)];
        let next_look = wakes.into_iter().flatten().min();
        desk.attend(listener.as_deref(), next_look.unwrap_or_else(Instant::now), |request| {
            let answer_and_refresh = || {
                let is_setting = matches!(request, Request::Set(..));
                (answer(request), is_setting.then(refresh)).0
            };
            work(answer_and_refresh).unwrap_or_else(|| Err("it is exiting".into()))
        });
        if idle.next_look().is_some_and(|next| next <= Instant::now()) {
            work(|| idle.look());
        }
        let is_mending_due = last_mending.elapsed() >= MENDING_INTERVAL;
        if is_mending_due {
            last_mending = Instant::now();
        }
        let Some(next) = next_shift(is_mending_due) else { return };
        listener = next;
    }
}
