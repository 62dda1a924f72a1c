//! What the blocks of a name, scope or group add up to.

use crate::base::{Bytes, Device, Size};

/// What the live blocks of a name or scope add up to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The sizes asked for.
    pub bytes: Bytes,
    /// The most that `bytes` has been.
    pub peak_bytes: Bytes,
    /// How many blocks.
    pub blocks: u64,
}

#[derive(Clone, Copy)]
pub enum Change {
    Add = 1,
    Remove = -1,
}

impl Usage {
    pub(crate) fn change(&mut self, size: Size, change: Change) {
        let sign = change as i64;
        self.bytes = self.bytes.wrapping_add_signed(size.0 as i64 * sign);
        self.blocks = self.blocks.wrapping_add_signed(sign);
        self.peak_bytes = self.peak_bytes.max(self.bytes);
    }
}

/// Of all kinds everywhere, and of each device's own memory.
#[derive(Default)]
pub struct Usages {
    total: Usage,
    on_devices: Vec<(Device, Usage)>,
}

impl Usages {
    pub fn change(&mut self, device: Option<Device>, size: Size, change: Change) {
        self.total.change(size, change);
        let Some(device) = device else { return };
        let place = self.on_devices.iter().position(|entry| entry.0 == device).unwrap_or_else(|| {
            self.on_devices.push((device, Usage::default()));
            self.on_devices.len() - 1
        });
        self.on_devices[place].1.change(size, change);
    }

    pub fn on(&self, device: Option<Device>) -> Usage {
        let on = |device| self.on_devices.iter().find(|entry| entry.0 == device).map(|entry| entry.1);
        device.map_or(Some(self.total), on).unwrap_or_default()
    }
}
