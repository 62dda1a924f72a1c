//! Reads option values as people type them.

use super::size::parse_size;

/// The form of an option's value, and how it is packed into one word.
#[derive(Clone, Copy)]
pub(super) enum Form {
    /// 0 or 1.
    Switch,
    /// Bytes, `UNLIMITED`, or `SHARE` plus millionths of the whole.
    Size,
    /// A whole number or `UNLIMITED`.
    Count,
    /// Millionths, from a number within these bounds.
    Number(f64, f64),
    /// Millionths, from a percentage or a multiple.
    Share,
    /// The position of the word.
    Choice(&'static [&'static str]),
    /// Kept as text; the word says whether there is any.
    Path,
}

pub(crate) const UNLIMITED: u64 = u64::MAX;
pub(super) const SHARE: u64 = 1 << 63;
pub(super) const MILLION: f64 = 1e6;
const MOST_PERCENT: f64 = 10_000.0;

impl Form {
    /// The packed value, or what was expected.
    pub(super) fn parse(self, text: &str) -> Result<u64, String> {
        let text = text.trim().to_ascii_lowercase();
        let unlimited = matches!(&*text, "none" | "unlimited").then_some(UNLIMITED);
        let (value, expected) = match self {
            Form::Switch => (switch(&text), "1 or 0".into()),
            Form::Size => (unlimited.or_else(|| size(&text)), "a size such as 8G, 512MiB or 80%, or none".into()),
            Form::Count => (unlimited.or_else(|| count(&text)), "a whole number, or none".into()),
            Form::Number(low, high) => {
                let value = text.parse().ok().filter(|value| (low..=high).contains(value));
                (value.map(millionths), format!("a number from {low} to {high}"))
            }
            Form::Share => (share(&text), format!("a share such as 3% or 0.03, up to {MOST_PERCENT}%")),
            Form::Choice(words) => (
                words.iter().position(|&word| word == text).map(|at| at as u64),
                format!("one of {}", words.join(", ")),
            ),
            Form::Path => (Some(u64::from(!text.is_empty())), String::new()),
        };
        value.ok_or(expected)
    }
}

fn switch(text: &str) -> Option<u64> {
    match text {
        "1" | "true" | "yes" | "on" => Some(1),
        "0" | "false" | "no" | "off" => Some(0),
        _ => None,
    }
}

/// A count that large would read as a share, and nothing reaches it.
fn count(text: &str) -> Option<u64> {
    text.parse().ok().map(|count| if count < SHARE { count } else { UNLIMITED })
}

/// Only zero gives zero, which can mean "never".
fn millionths(value: f64) -> u64 {
    ((value * MILLION).round() as u64).max(u64::from(value > 0.0))
}

/// A percentage of at most `most`, as a fraction.
fn percentage(text: &str, most: f64) -> Option<f64> {
    let percent: f64 = text.strip_suffix('%')?.trim_end().parse().ok()?;
    (0.0..=most).contains(&percent).then_some(percent / 100.0)
}

fn share(text: &str) -> Option<u64> {
    let multiple = || text.parse().ok().filter(|multiple| (0.0..=MOST_PERCENT / 100.0).contains(multiple));
    percentage(text, MOST_PERCENT).or_else(multiple).map(millionths)
}

fn size(text: &str) -> Option<u64> {
    if text.ends_with('%') {
        return Some(SHARE | millionths(percentage(text, 100.0)?));
    }
    parse_size(text).filter(|&bytes| bytes < SHARE)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn sizes_read_as_people_type_them() {
        for (text, bytes) in [("8G", 8 << 30), ("8GiB", 8 << 30), ("512mb", 512 << 20), (" 1.5 GiB\r", 3 << 29)] {
            assert_eq!(Form::Size.parse(text), Ok(bytes), "{text}");
        }
        assert_eq!(Form::Size.parse("80 %"), Ok(SHARE | 800_000));
        assert_eq!(Form::Size.parse("None"), Ok(UNLIMITED));
    }

    #[test]
    fn unclear_values_are_refused() {
        for text in ["", "G", "-1G", "1,5G", "0.8", "120%", "nan", "inf", "nan%", "8 gigs", "1e30", "8G B"] {
            assert!(Form::Size.parse(text).is_err(), "{text}");
        }
        assert!(Form::Number(1.0, 16.0).parse("0.5").is_err());
        assert!(Form::Number(0.0, 1e6).parse("50%").is_err());
        assert!(Form::Switch.parse("2").is_err());
    }

    #[test]
    fn a_share_is_a_percentage_or_a_multiple() {
        for (text, millionths) in [("3%", 30_000), ("0.03", 30_000), ("0", 0), ("500 %", 5_000_000), ("1.0", 1_000_000)]
        {
            assert_eq!(Form::Share.parse(text), Ok(millionths), "{text}");
        }
        for text in ["101", "-1%", "-0.5", "10001%", "nan", "%"] {
            assert!(Form::Share.parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn extreme_values_keep_their_meaning() {
        assert_eq!(Form::Count.parse("9223372036854775807"), Ok(SHARE - 1));
        assert_eq!(Form::Count.parse("9223372036854775808"), Ok(UNLIMITED));
        assert_eq!(Form::Number(0.0, 1e6).parse("1e-7"), Ok(1));
        assert_eq!(Form::Number(0.0, 1e6).parse("0"), Ok(0));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn only_a_percentage_is_a_share(text in "[-+0-9.e]{0,22} ?[%kKmMgGtTé]?[iI]?[bB]?|\\PC{0,8}") {
            if let Ok(value) = Form::Size.parse(&text) {
                prop_assert_eq!(value >= SHARE, text.contains('%'));
            }
        }
    }
}
