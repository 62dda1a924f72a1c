//! The idle bytes that a pool last reported. A program that polls gets them again until something has happened.

use crate::base::Size;
use crate::ranges::Tick;

/// Whatever changes the idle bytes of some kinds changes one of these too, before its call returns.
#[derive(Clone, Copy, PartialEq)]
pub struct Activity {
    /// A bit for each of those kinds.
    pub kinds: u32,
    pub tick: Tick,
    /// Allocations and frees, the driver's too.
    pub calls: u64,
    pub held: Size,
}

/// Two, since under a limit one poll asks about two sets of kinds.
#[derive(Default)]
pub struct Recall([Option<(Activity, Size)>; 2]);

impl Recall {
    #[inline]
    pub fn get(&self, now: Activity) -> Option<Size> {
        self.0.iter().flatten().find(|(then, _)| *then == now).map(|&(_, idle)| idle)
    }

    pub fn note(&mut self, activity: Activity, idle: Size) {
        self.0 = [Some((activity, idle)), self.0[0]];
    }
}
