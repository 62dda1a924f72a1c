//! Calls that a test wants to fail or to stall.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::{Condvar, Mutex};

use crate::export::Selector;
use crate::status::{Error, Status};

pub struct Fault {
    pub calls: Selector,
    /// Matching calls that still succeed first.
    pub skip: u64,
    pub error: Error,
    pub times: u64,
}

pub struct Plan {
    pub faults: Vec<Fault>,
    pub failed: u64,
    pub last_failed: &'static str,
    pub stalls: Vec<Selector>,
    pub stalled: u64,
    releases: u64,
}

static PLAN: Mutex<Plan> =
    Mutex::new(Plan { faults: Vec::new(), failed: 0, last_failed: "", stalls: Vec::new(), stalled: 0, releases: 0 });
static RELEASED: Condvar = Condvar::new();
/// Keeps calls away from the lock while nothing is planned.
static ARMED: AtomicBool = AtomicBool::new(false);

impl Fault {
    /// Reads `function:nth:code[:times]`.
    pub fn parse(text: &str) -> Option<Fault> {
        let mut fields = text.trim().splitn(4, ':');
        Some(Fault {
            calls: Selector::named(fields.next()?)?,
            skip: fields.next()?.parse::<u64>().ok()?.checked_sub(1)?,
            error: Error(fields.next()?.parse().ok().filter(|code| *code != 0)?),
            times: fields.next().map_or(Some(1), |times| times.parse().ok())?,
        })
    }

    pub fn plan(self) {
        with_plan(|plan| plan.faults.push(self));
    }

    fn strikes(&mut self) -> bool {
        let due = self.skip == 0;
        *(if due { &mut self.times } else { &mut self.skip }) -= 1;
        due
    }
}

pub fn with_plan<T>(change: impl FnOnce(&mut Plan) -> T) -> T {
    let mut plan = PLAN.lock();
    let result = change(&mut plan);
    plan.faults.retain(|fault| fault.times > 0);
    ARMED.store(!plan.faults.is_empty() || !plan.stalls.is_empty(), SeqCst);
    result
}

pub fn release() {
    with_plan(|plan| {
        plan.stalls.clear();
        plan.stalled = 0;
        plan.releases += 1;
    });
    RELEASED.notify_all();
}

/// Stalls or fails this call, if that is planned.
#[inline]
pub fn inject(symbol: &'static str) -> Status {
    if ARMED.load(SeqCst) {
        stall(symbol);
        fail(symbol)?;
    }
    Ok(())
}

fn stall(symbol: &str) {
    let mut plan = PLAN.lock();
    if let Some(index) = plan.stalls.iter().position(|calls| calls.covers(symbol)) {
        plan.stalls.remove(index);
        plan.stalled += 1;
        let releases = plan.releases;
        RELEASED.wait_while(&mut plan, |plan| plan.releases == releases);
    }
}

fn fail(symbol: &'static str) -> Status {
    with_plan(|plan| {
        // Every matching fault counts the call, even when another one fails it.
        let mut status = Ok(());
        for fault in plan.faults.iter_mut().filter(|fault| fault.calls.covers(symbol)) {
            if fault.strikes() {
                status = Err(fault.error);
            }
        }
        if status.is_err() {
            plan.failed += 1;
            plan.last_failed = symbol;
        }
        status
    })
}
