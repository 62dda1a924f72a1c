//! From the ways in which a caller names memory to the accounts that hold it.

use super::process::start;
use crate::base::{Device, Kind, Result};
use crate::pool::contexts::binding::device_or_current;
use crate::pool::store::budget::Account;

/// Whose memory a call means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Place {
    /// The current device.
    Current,
    /// This device.
    Device(Device),
    /// The host: pinned and system memory.
    Host,
}

impl Place {
    /// The device's number, checked; `None` for the host.
    pub(crate) fn device(self) -> Result<Option<Device>> {
        start();
        match self {
            Place::Current => device_or_current(None).map(Some),
            Place::Device(device) => device_or_current(Some(device)).map(Some),
            Place::Host => Ok(None),
        }
    }

    pub(super) fn accounts(self) -> Result<Vec<Account>> {
        Ok(self.device()?.map_or(vec![Account::Pinned, Account::System], |device| vec![Account::Device(device)]))
    }
}

/// The account that `kind` counts against on `device`; `None` is the current one.
pub fn account(kind: Kind, device: Option<Device>) -> Result<Account> {
    start();
    Ok(Account::of(kind, (!kind.is_host()).then(|| device_or_current(device)).transpose()?))
}
