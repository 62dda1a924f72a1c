//! One thread's routes: which of its caches serves which stream.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::cache::ThreadCache;
use crate::driver::StreamHandle;
use crate::pool::order::epoch::Epoch;
use crate::pool::order::stream::{NamedBy, StreamKey};
use crate::pool::registry::mode;
use crate::source::Source;

/// A thread that uses more streams than this in turn gives up a cache at each call.
const MOST_ROUTES: usize = 40;
/// Nothing tells of a stream's death, so a thread that opens routes closes those that it has not used for this long.
pub const DISUSE: Duration = Duration::from_secs(1);

pub struct Route {
    pub key: StreamKey,
    /// The handle that the stream last had. It is compared, and never given to the driver.
    pub handle: StreamHandle,
    pub cache: Arc<ThreadCache>,
    /// A free on that handle need not check the stream's id: see `lookup::presume`.
    pub may_presume: bool,
    /// While this lasts, the handle is known to be that stream's, and not capturing.
    pub trusted_in: Epoch,
    /// Set by `find`. A sweep clears the thread's last route, so that one too must be found again before its next use.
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

    pub fn add(&mut self, key: StreamKey, handle: StreamHandle, cache: Arc<ThreadCache>) {
        let is_named = key.named_by == NamedBy::Stream && !handle.is_default();
        self.close_destroyed(|recycled| is_named && recycled.handle == handle);
        self.close_disused();
        self.close_from(MOST_ROUTES - 1);
        let may_presume = is_named && cache.source == Source::Pages && mode::has_one_context();
        self.all.insert(0, Route { key, handle, cache, may_presume, trusted_in: Epoch::NEVER, used_since_sweep: true });
    }

    fn close_disused(&mut self) {
        if self.swept.is_none_or(|swept| swept.elapsed() >= DISUSE) {
            self.swept = Some(Instant::now());
            let disused = self.all.extract_if(.., |route| !std::mem::take(&mut route.used_since_sweep));
            disused.for_each(|route| route.cache.close());
        }
    }

    /// Closes the routes of streams that are gone.
    pub fn close_destroyed(&mut self, is_gone: impl Fn(&Route) -> bool) {
        for Route { cache, .. } in self.all.extract_if(.., |route| is_gone(route)) {
            cache.close();
            if let Some(stream) = &cache.stream {
                cache.pool.lock().lanes_mut().note_destroyed(stream);
            }
        }
    }

    pub fn close_all(&mut self) {
        self.close_from(0);
    }

    fn close_from(&mut self, first: usize) {
        self.all.drain(first.min(self.all.len())..).for_each(|route| route.cache.close());
    }
}
