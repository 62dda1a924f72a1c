//! The Python part of a call stack.

pub mod backward;
pub mod extensions;
mod files;
mod interpreter;

use std::hash::{DefaultHasher, Hash, Hasher};

use interpreter::Interpreter;

const MOST_SHOWN: usize = 64;

/// Stands for the calling thread's Python frames, if it has any. It is made of their texts, since a code object's
/// address may come to mean another.
pub fn fingerprint() -> Option<u64> {
    let mut frames = Interpreter::get()?.frames().take(MOST_SHOWN).peekable();
    frames.peek()?;
    let mut hasher = DefaultHasher::new();
    frames.for_each(|frame| frame.hash(&mut hasher));
    Some(hasher.finish())
}

/// The calling thread's Python frames, innermost first, joined by ` < `.
pub fn describe() -> String {
    let frames = Interpreter::get().into_iter().flat_map(Interpreter::frames).take(MOST_SHOWN);
    let words = frames.map(|frame| format!("{} ({}:{})", frame.function, files::shown(&frame.file), frame.line));
    words.map(|frame| frame.replace(" < ", "<")).collect::<Vec<_>>().join(" < ")
}
