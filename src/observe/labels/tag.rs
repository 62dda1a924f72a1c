//! Who a block belongs to: as the pool knows it, and as the program is told.

use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use super::lasting::LastingText;
use super::table::Label;

/// A block's name and scope, which it keeps from being forgotten.
#[derive(Clone, Default)]
pub struct Tag {
    pub name: Option<Arc<Label>>,
    pub scope: Option<Arc<Label>>,
}

impl Tag {
    pub fn name(&self) -> &str {
        self.name.as_ref().map_or("", |label| &label.text)
    }

    pub fn scope(&self) -> &str {
        self.scope.as_ref().map_or("", |label| &label.text)
    }

    pub fn labels(&self) -> impl Iterator<Item = &Arc<Label>> {
        self.name.iter().chain(&self.scope)
    }

    /// Its texts are never freed after this, so it is only for what the program will see.
    pub fn lasting(&self) -> LastingTag {
        let [name, scope] = [&self.name, &self.scope].map(|label| label.as_deref().map(LastingText::of_block));
        LastingTag { name, scope }
    }
}

/// Who a block belongs to.
#[derive(Clone, Copy, Default)]
pub struct LastingTag {
    pub(crate) name: Option<&'static LastingText>,
    pub(crate) scope: Option<&'static LastingText>,
}

impl LastingTag {
    /// The name given with the request; empty if there was none.
    pub fn name(&self) -> &'static str {
        self.name.map_or("", LastingText::text)
    }

    /// The path of the scope that was open, such as `model/optimizer`; empty if none was.
    pub fn scope(&self) -> &'static str {
        self.scope.map_or("", LastingText::text)
    }
}

fn describe(f: &mut Formatter, name: &str, scope: &str) -> fmt::Result {
    let mut parts = [("named", name), ("in scope", scope)].into_iter().filter(|(_, text)| !text.is_empty());
    parts.try_for_each(|(words, text)| write!(f, " {words} {text:?}"))
}

impl Display for Tag {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        describe(f, self.name(), self.scope())
    }
}

/// Reads as the end of a sentence: ` named "weights" in scope "model"`.
impl Display for LastingTag {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        describe(f, self.name(), self.scope())
    }
}
