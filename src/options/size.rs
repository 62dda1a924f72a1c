//! Reads a size such as `512MiB` or `1.5g`. The simulator compiles this file too, so it imports nothing.

/// The number of bytes. Every unit is a power of 1024, as in `nvidia-smi` and on a card's box.
pub fn parse_size(text: &str) -> Option<u64> {
    let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let shift = match &*text[digits.len()..].to_ascii_lowercase() {
        "" | "b" => 0,
        "k" | "kb" | "ki" | "kib" => 10,
        "m" | "mb" | "mi" | "mib" => 20,
        "g" | "gb" | "gi" | "gib" => 30,
        "t" | "tb" | "ti" | "tib" => 40,
        _ => return None,
    };
    let count: f64 = digits.trim_end().parse().ok()?;
    let bytes = count * (1u64 << shift) as f64;
    // "0.8" could be meant as a share, so a fraction needs a unit.
    let whole = shift > 0 || count.fract() == 0.0;
    (whole && (0.0..u64::MAX as f64).contains(&bytes)).then_some(bytes as u64)
}
