//! One thread's ways from stream handles to slots.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::binding::is_alone;
use super::slot::Slot;
use super::stream::{NamedBy, StreamKey};
use crate::driver::StreamHandle;
use crate::source::Source;

/// A thread that uses more streams than this in turn gives up a cache at each call.
const MOST_ROUTES: usize = 40;
/// Nothing tells of a stream's death, so a thread that opens routes closes those that it has not used for this long.
const DISUSE: Duration = Duration::from_secs(1);

pub struct Route {
    pub key: StreamKey,
    /// The handle that the stream last had. It is compared, and never given to the driver.
    pub handle: StreamHandle,
    pub slot: Arc<Slot>,
    /// A free on that handle need not check the stream's id: see `Front::presume`.
    pub may_presume: bool,
    /// A sweep empties the front, so a route cannot be used without being found again.
    used_since_sweep: bool,
}

/// Newest first.
#[derive(Default)]
pub struct Routes {
    all: Vec<Route>,
    swept: Option<Instant>,
}

impl Routes {
    #[inline]
    pub fn find(&mut self, is_it: impl Fn(&Route) -> bool) -> Option<&mut Route> {
        let route = self.all.iter_mut().find(|route| is_it(route))?;
        route.used_since_sweep = true;
        Some(route)
    }

    pub fn add(&mut self, key: StreamKey, handle: StreamHandle, slot: Arc<Slot>) {
        let is_named = key.named_by == NamedBy::Stream && !handle.is_default();
        self.bury(|recycled| is_named && recycled.handle == handle);
        self.close_disused();
        self.close_from(MOST_ROUTES - 1);
        let may_presume = is_named && slot.source == Source::Pages && is_alone();
        self.all.insert(0, Route { key, handle, slot, may_presume, used_since_sweep: true });
    }

    fn close_disused(&mut self) {
        if self.swept.is_none_or(|swept| swept.elapsed() >= DISUSE) {
            self.swept = Some(Instant::now());
            let disused = self.all.extract_if(.., |route| !std::mem::take(&mut route.used_since_sweep));
            disused.for_each(|route| route.slot.close());
        }
    }

    /// Closes the routes of streams that are gone.
    pub fn bury(&mut self, is_gone: impl Fn(&Route) -> bool) {
        for Route { slot, .. } in self.all.extract_if(.., |route| is_gone(route)) {
            slot.close();
            if slot.stream.as_ref().is_some_and(|stream| !stream.is_young()) {
                slot.pool.lock().lanes.late_deaths += 1;
            }
        }
    }

    pub fn close_all(&mut self) {
        self.close_from(0);
    }

    fn close_from(&mut self, first: usize) {
        self.all.drain(first.min(self.all.len())..).for_each(|route| route.slot.close());
    }
}

#[cfg(test)]
mod tests {
    use super::DISUSE;
    use crate::driver::driver;
    use crate::pool::interleavings::harness::{give, take, without_scheduler};
    use crate::pool::registry::pools;

    #[test]
    fn routes_close_when_they_fall_out_of_use() {
        without_scheduler(|| {
            let new_stream = || Some(driver().unwrap().create_stream().unwrap());
            let touch = |stream| give(take(1, stream), stream).unwrap();
            let slots = || pools().flat_map(|pool| pool.lock().slots.clone()).collect::<Vec<_>>();
            let busy = new_stream();
            touch(busy);
            let busy_slot = slots().pop().unwrap();
            (0..10).for_each(|_| touch(new_stream()));
            for _ in 0..2 {
                std::thread::sleep(DISUSE);
                touch(busy);
                touch(new_stream());
            }
            assert_eq!(slots().len(), 3);
            assert!(std::sync::Arc::ptr_eq(&slots()[0], &busy_slot));
        });
    }
}
