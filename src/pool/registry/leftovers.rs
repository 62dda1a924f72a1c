//! Mappings, reservations and pages that no work uses any more, and that the driver has still to be told of.

use crate::driver::{OrCount, driver};
use crate::pool::store::stitches::Leftover;

#[derive(Default)]
pub struct Leftovers(pub Vec<Leftover>);

impl Leftovers {
    /// What the driver will not take now is tried again next time.
    pub fn tidy(&mut self) {
        self.0.retain(|leftover| {
            let tidied = driver().and_then(|driver| match *leftover {
                Leftover::Mapping(start, size) => driver.unmap(start, size),
                Leftover::Reservation(start, size) => driver.free_addresses(start, size),
                Leftover::Page(page) => driver.destroy_page(page),
            });
            tidied.or_count().is_none()
        });
    }
}
