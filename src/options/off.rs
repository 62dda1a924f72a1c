//! Tells whether `TRACE` is off. The preload compiles this file too, so it imports nothing.

/// Whether this value of `TRACE` is a file's name, and not empty or a word for "off".
pub fn names_a_file(value: &str) -> bool {
    !["", "0", "off", "no", "false", "none"].iter().any(|word| value.trim().eq_ignore_ascii_case(word))
}
