//! Names and scopes, with the bytes that each holds.
//!
//! A label lives while a block, an open scope or a scope inside it refers to it, and a while longer for its peak's sake.
//! Text that is shown to the program must last for good, so that is a copy, made when it is first shown.

mod lasting;
mod table;
mod tag;
mod usage;

use std::sync::Arc;

pub use lasting::LastingText;
pub use table::{Label, Labels};
pub use tag::{LastingTag, Tag};
pub use usage::{Change, Usage};

use crate::base::{PerProcess, Result, invalid};

pub fn names() -> &'static Labels {
    static NAMES: PerProcess<Labels> = PerProcess::new();
    NAMES.get()
}

pub fn scopes() -> &'static Labels {
    static SCOPES: PerProcess<Labels> = PerProcess::new();
    SCOPES.get()
}

/// The label of an allocation's name; none for an empty one.
pub fn name(text: &str) -> Result<Option<Arc<Label>>> {
    (!text.is_empty()).then(|| names().intern(text, None)).transpose()
}

/// The scope `name` inside `outer`. Slashes in the name nest further.
pub fn scope(outer: Option<Arc<Label>>, name: &str) -> Result<Arc<Label>> {
    let mut inner = None;
    for part in name.split('/').filter(|part| !part.is_empty()) {
        let parent = inner.or_else(|| outer.clone());
        let path = parent.as_ref().map_or_else(|| part.to_owned(), |parent| format!("{}/{part}", parent.text));
        inner = Some(scopes().intern(&path, parent)?);
    }
    inner.ok_or_else(|| invalid("a scope needs a name"))
}
