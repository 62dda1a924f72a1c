//! Text that has been shown to the program, which may keep the pointer for the life of the process.

use std::collections::HashMap;
use std::ffi::CStr;

use super::table::Label;
use crate::base::sync::Mutex;
use crate::base::{PerProcess, rank};

/// Past this many, a block's labels read `OVERFLOW`, so that watching each block cannot exhaust the host.
const MOST: usize = 1 << 19;
static OVERFLOW: LastingText = LastingText("(too many labels)\0");

static TEXTS: PerProcess<Mutex<HashMap<&'static str, &'static LastingText>, rank::Leaf>> = PerProcess::new();

/// It ends in its only NUL.
pub struct LastingText(&'static str);

impl LastingText {
    /// For a summary, which must name its few labels rightly however many came before.
    pub fn of(label: &Label) -> &'static Self {
        Self::within(usize::MAX, label)
    }

    pub(super) fn of_block(label: &Label) -> &'static Self {
        Self::within(MOST, label)
    }

    fn within(most: usize, label: &Label) -> &'static Self {
        let copy = || {
            let mut texts = TEXTS.get().lock();
            match texts.get(&*label.text) {
                Some(&known) => Ok(known),
                None if texts.len() >= most => Err(()),
                None => {
                    let new: &Self = Box::leak(Box::new(Self([&label.text, "\0"].concat().leak())));
                    texts.insert(new.text(), new);
                    Ok(new)
                }
            }
        };
        label.lasting.get_or_try_init(copy).unwrap_or(&OVERFLOW)
    }

    pub fn text(&self) -> &'static str {
        &self.0[..self.0.len() - 1]
    }

    pub fn c_text(&self) -> &'static CStr {
        CStr::from_bytes_until_nul(self.0.as_bytes()).unwrap_or_default()
    }
}
