//! Names and scopes, with the bytes that each holds. A label lives as long as the process.

use std::collections::HashMap;
use std::ffi::{CStr, CString};

use crate::base::sync::RwLock;
use crate::base::{Bytes, Device, PerProcess, Result, Size, SpinLock, invalid, rank};

/// The longest name, and the longest path of nested scopes, in bytes.
pub const LONGEST: usize = 1024;
/// Later labels are all counted under `OVERFLOW`, so that a name for each block cannot exhaust the host.
const MOST: usize = 1 << 18;
const OVERFLOW: &str = "(too many labels)";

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

#[derive(Default)]
struct Usages {
    total: Usage,
    on_devices: Vec<(Device, Usage)>,
}

pub struct Label {
    pub text: &'static str,
    pub c_text: &'static CStr,
    /// The enclosing scope.
    pub parent: Option<&'static Label>,
    usages: SpinLock<Usages, rank::Leaf>,
}

impl Label {
    /// Counts a block here and in each enclosing scope. `device` is given for a device's own memory.
    pub fn count(&'static self, device: Option<Device>, size: Size, change: Change) {
        for label in std::iter::successors(Some(self), |label| label.parent) {
            let usages = &mut *label.usages.lock();
            usages.total.change(size, change);
            if let Some(device) = device {
                if usages.on_devices.iter().all(|entry| entry.0 != device) {
                    usages.on_devices.push((device, Usage::default()));
                }
                usages
                    .on_devices
                    .iter_mut()
                    .filter(|entry| entry.0 == device)
                    .for_each(|entry| entry.1.change(size, change));
            }
        }
    }

    /// Of one device's own memory, or with `None` of all kinds everywhere.
    pub fn usage(&self, device: Option<Device>) -> Usage {
        let usages = self.usages.lock();
        let on = |device| usages.on_devices.iter().find(|entry| entry.0 == device).map(|entry| entry.1);
        device.map_or(Some(usages.total), on).unwrap_or_default()
    }
}

#[derive(Default)]
pub struct Labels(RwLock<HashMap<&'static str, &'static Label>, rank::Labels>);

pub fn names() -> &'static Labels {
    static NAMES: PerProcess<Labels> = PerProcess::new();
    NAMES.get()
}

pub fn scopes() -> &'static Labels {
    static SCOPES: PerProcess<Labels> = PerProcess::new();
    SCOPES.get()
}

/// The label of an allocation's name; none for an empty one.
pub fn name(text: &str) -> Result<Option<&'static Label>> {
    (!text.is_empty()).then(|| names().intern(text, None)).transpose()
}

/// The scope `name` inside `outer`. Slashes in the name nest further.
pub fn scope(outer: Option<&'static Label>, name: &str) -> Result<&'static Label> {
    let mut inner = None;
    for part in name.split('/').filter(|part| !part.is_empty()) {
        let parent = inner.or(outer);
        let path = parent.map_or_else(|| part.to_owned(), |parent| format!("{}/{part}", parent.text));
        inner = Some(scopes().intern(&path, parent)?);
    }
    inner.ok_or_else(|| invalid("a scope needs a name"))
}

impl Labels {
    pub fn find(&self, text: &str) -> Option<&'static Label> {
        self.0.read().get(text).copied()
    }

    /// The labels that hold memory, largest first. See `Label::usage` for `device`.
    pub fn holders(&self, device: Option<Device>) -> Vec<(&'static Label, Usage)> {
        let mut all: Vec<_> = self.0.read().values().map(|&label| (label, label.usage(device))).collect();
        all.retain(|(_, usage)| usage.blocks > 0);
        all.sort_by_key(|(label, usage)| (std::cmp::Reverse(usage.bytes), label.text));
        all
    }

    fn intern(&self, text: &str, parent: Option<&'static Label>) -> Result<&'static Label> {
        if text.len() > LONGEST {
            return Err(invalid(format!("a name or scope path has at most {LONGEST} bytes, not {}", text.len())));
        }
        if let Some(label) = self.find(text) {
            return Ok(label);
        }
        let mut all = self.0.write();
        let (text, parent) = if all.len() < MOST { (text, parent) } else { (OVERFLOW, None) };
        if let Some(label) = all.get(text) {
            return Ok(label);
        }
        let c_text = CString::new(text).map_err(|_| invalid("a name cannot hold a NUL byte"))?;
        let (text, c_text) = (&*text.to_owned().leak(), &*Box::leak(c_text.into_boxed_c_str()));
        let label = Box::leak(Box::new(Label { text, c_text, parent, usages: SpinLock::default() }));
        all.insert(text, label);
        Ok(label)
    }
}
