//! How much of each device, and of the host's pinnable memory, is in use.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::card::Card;
use crate::settings::{MAX_DEVICES, SETTINGS};
use crate::status::{Error, Status};

static DEVICE_BYTES: [AtomicU64; MAX_DEVICES] = [const { AtomicU64::new(0) }; MAX_DEVICES];
static PINNED_BYTES: AtomicU64 = AtomicU64::new(0);

/// Bytes that count as used until this is dropped.
pub struct Charge {
    used: &'static AtomicU64,
    bytes: u64,
    /// The device, if other processes see the charge.
    shared: Option<(&'static Card, usize)>,
}

/// By this process.
pub fn used_on(device: usize) -> u64 {
    DEVICE_BYTES[device].load(SeqCst)
}

pub fn free_on(device: usize) -> u64 {
    SETTINGS.memory.saturating_sub(Card::get().map_or_else(|| used_on(device), |card| card.used_on(device)))
}

impl Charge {
    pub fn on_device(device: usize, bytes: u64) -> Status<Charge> {
        let mut charge = Charge::new(&DEVICE_BYTES[device], SETTINGS.memory, bytes)?;
        charge.shared = Card::get().map(|card| card.take(device, bytes).map(|()| (card, device))).transpose()?;
        Ok(charge)
    }

    pub fn pinned(bytes: u64) -> Status<Charge> {
        Charge::new(&PINNED_BYTES, SETTINGS.pinned_memory, bytes)
    }

    fn new(used: &'static AtomicU64, capacity: u64, bytes: u64) -> Status<Charge> {
        let add = |before: u64| before.checked_add(bytes).filter(|after| *after <= capacity);
        used.fetch_update(SeqCst, SeqCst, add).map_err(|_| Error::OUT_OF_MEMORY)?;
        Ok(Charge { used, bytes, shared: None })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.used.fetch_sub(self.bytes, SeqCst);
        self.shared.inspect(|(card, device)| card.give(*device, self.bytes));
    }
}
