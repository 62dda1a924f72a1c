//! Options: `CUDAPOOL_<NAME>` in the environment, read at the first call, or set by a call.
#![forbid(unsafe_code)]

mod off;
mod parse;
mod size;
mod spelling;
mod spill;
mod table;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::base::{Bytes, Inherited, Result, invalid, warn};
pub(crate) use parse::UNLIMITED;
use parse::{AUTO, Form, MILLION, SHARE};
pub(crate) use spill::room_on_host;
pub use spill::simulate_host;
pub use table::*;

const PREFIX: &str = "CUDAPOOL_";

/// One option and its current value.
pub struct Setting {
    /// The name without `CUDAPOOL_`.
    pub name: &'static str,
    /// A word for the value in help texts; empty for a switch.
    pub value_name: &'static str,
    /// The default, as a user would write it.
    pub default: &'static str,
    /// What it does.
    pub help: &'static str,
    form: Form,
    value: AtomicU64,
    text: Inherited<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Backing {
    Auto,
    Segments,
    Pages,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum FreeMode {
    Auto,
    Wait,
    Fence,
    Driver,
}

pub(crate) fn backing() -> Backing {
    [Backing::Auto, Backing::Segments, Backing::Pages][BACKING.value.load(Relaxed) as usize]
}

pub(crate) fn free_mode() -> FreeMode {
    [FreeMode::Auto, FreeMode::Wait, FreeMode::Fence, FreeMode::Driver][FREE.value.load(Relaxed) as usize]
}

#[inline(always)]
pub(crate) fn driver_serves_async() -> bool {
    ASYNC.is_on()
}

impl Setting {
    const fn new(
        name: &'static str,
        value_name: &'static str,
        form: Form,
        default: &'static str,
        help: &'static str,
    ) -> Self {
        Self { name, value_name, default, help, form, value: AtomicU64::new(0), text: Inherited::new() }
    }

    #[inline]
    pub(crate) fn is_on(&self) -> bool {
        self.value.load(Relaxed) != 0
    }

    /// Such an option counts as on, so this must be asked first.
    pub(crate) fn is_auto(&self) -> bool {
        self.value.load(Relaxed) == AUTO
    }

    pub(crate) fn number(&self) -> f64 {
        self.value.load(Relaxed) as f64 / MILLION
    }

    /// A size or a count; a percentage is taken of `whole`.
    pub(crate) fn amount_of(&self, whole: Bytes) -> u64 {
        match self.value.load(Relaxed) {
            UNLIMITED => UNLIMITED,
            share @ SHARE.. => (whole as f64 * (share - SHARE) as f64 / MILLION) as Bytes,
            amount => amount,
        }
    }

    /// The value as it was written.
    pub(crate) fn text(&'static self) -> String {
        self.text.get()
    }

    pub(crate) fn set(&'static self, text: &str) -> Result<()> {
        let value = self.parse(text)?;
        self.text.set(text.into(), || self.value.store(value, Relaxed));
        Ok(())
    }

    fn parse(&self, text: &str) -> Result<u64> {
        self.form
            .parse(text)
            .map_err(|expected| invalid(format!("{PREFIX}{}={text:?}: expected {expected}", self.name)))
    }
}

/// The option of this name, with or without `CUDAPOOL_`, in any letter case.
pub fn find(name: &str) -> Result<&'static Setting> {
    let upper = name.trim().to_ascii_uppercase().replace('-', "_");
    let bare = upper.strip_prefix(PREFIX).unwrap_or(&upper);
    OPTIONS.iter().copied().find(|option| option.name == bare).ok_or_else(|| {
        let names: Vec<_> = OPTIONS.iter().map(|option| option.name).collect();
        invalid(format!("there is no option {name:?}; the options are {}", names.join(", ")))
    })
}

/// Says whether `value` would be accepted for the option `name`, and changes nothing.
pub fn check(name: &str, value: &str) -> Result<()> {
    find(name)?.parse(value).map(drop)
}

pub use off::names_a_file;

/// Whether a switch with this value is on.
pub fn means_on(value: &str) -> bool {
    Form::Switch.parse(value) == Ok(1)
}

/// Gives every option its value from the environment. A bad value is named, and the default stands.
pub(crate) fn read_environment() {
    spelling::misspelt(std::env::vars_os()).for_each(warn);
    for option in OPTIONS {
        option.set(option.default).expect("defaults are valid");
        let Some(text) = std::env::var_os(format!("{PREFIX}{}", option.name)).filter(|text| !text.is_empty()) else {
            continue;
        };
        let text = text.to_str().ok_or_else(|| invalid(format!("{PREFIX}{} is not UTF-8", option.name)));
        if let Err(error) = text.and_then(|text| option.set(text)) {
            warn(format_args!("{error}; using the default, {:?}", option.default));
        }
    }
}
