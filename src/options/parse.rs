//! Reads option values as people type them.

use super::off::names_a_file;
use super::size::parse_size;
use super::spill::most_pinned;
use crate::base::host;

/// The form of an option's value, and how it is packed into one word.
#[derive(Clone, Copy)]
pub(super) enum Form {
    /// 0 or 1.
    Switch,
    /// Bytes, `UNLIMITED`, or `SHARE` plus millionths of the whole.
    Size,
    /// Bytes of the host's, and no more than it can afford to pin.
    Pinned,
    /// A whole number or `UNLIMITED`.
    Count,
    /// Millionths, from a number within these bounds.
    Number(f64, f64),
    /// Microseconds.
    Time,
    /// Millionths, from a percentage or a multiple.
    Share,
    /// The position of the word.
    Choice(&'static [&'static str]),
    /// Kept as text; the word says whether it names a file.
    Path,
    /// `AUTO`, or a value of that form.
    AutoOr(&'static Form),
}

pub(crate) const UNLIMITED: u64 = u64::MAX;
pub(super) const AUTO: u64 = u64::MAX - 1;
pub(super) const SHARE: u64 = 1 << 63;
pub(super) const MILLION: f64 = 1e6;
const MOST_SECONDS: f64 = 1e6;
const MOST_PERCENT: f64 = 10_000.0;

impl Form {
    /// The packed value, or what was expected.
    pub(super) fn parse(self, text: &str) -> Result<u64, String> {
        let text = text.trim().to_ascii_lowercase();
        let unlimited = matches!(&*text, "none" | "unlimited").then_some(UNLIMITED);
        let (value, expected) = match self {
            Form::Switch => (switch(&text), "1 or 0".into()),
            Form::Size => (unlimited.or_else(|| size(&text)), "a size such as 8G, 512MiB or 80%, or none".into()),
            Form::Pinned if text == "none" || switch(&text) == Some(0) => return Ok(0),
            Form::Pinned => {
                let bytes = percentage(&text, 100.0).map(|share| host::memory().times(share).0);
                let (most, bytes) = (most_pinned(), bytes.or_else(|| parse_size(&text)));
                let bound = "the memory is pinned, and this host or container cannot afford more";
                (bytes.filter(|&bytes| bytes <= most.0), format!("a size such as 8G or 25%, up to {most}: {bound}"))
            }
            Form::Count => (unlimited.or_else(|| count(&text)), "a whole number, or none".into()),
            Form::Number(low, high) => {
                let value = text.parse().ok().filter(|value| (low..=high).contains(value));
                (value.map(millionths), format!("a number from {low} to {high}"))
            }
            Form::Time => (time(&text), "a time such as 30s, 5m or 500ms, up to 11 days, or 0".into()),
            Form::Share => (share(&text), format!("a share such as 3% or 0.03, up to {MOST_PERCENT}%")),
            Form::Choice(words) => (
                words.iter().position(|&word| word == text).map(|at| at as u64),
                format!("one of {}", words.join(", ")),
            ),
            Form::Path => (Some(u64::from(names_a_file(&text))), String::new()),
            Form::AutoOr(_) if text == "auto" => return Ok(AUTO),
            Form::AutoOr(form) => return form.parse(&text).map_err(|expected| format!("{expected}, or auto")),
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

/// Plain seconds, or numbers with units: `30s`, `1h 30m`.
fn time(text: &str) -> Option<u64> {
    let never = (text == "never" || !text.is_empty() && !names_a_file(text)).then_some(0.0);
    let seconds = never.or_else(|| text.parse().ok()).or_else(|| seconds_with_units(text))?;
    (0.0..=MOST_SECONDS).contains(&seconds).then(|| millionths(seconds))
}

fn seconds_with_units(text: &str) -> Option<f64> {
    let is_letter = |c: char| c.is_ascii_alphabetic();
    let counts = text.strip_suffix(is_letter)?.trim_end_matches(is_letter).split(is_letter).filter(|it| !it.is_empty());
    let mut units = text.split(|c| !is_letter(c)).filter(|it| !it.is_empty());
    let term = |count: &str| {
        let count = count.trim().parse::<f64>().ok().filter(|count| count.is_sign_positive())?;
        Some(count * seconds_in(units.next()?)?)
    };
    counts.map(term).sum::<Option<f64>>().filter(|_| !text.starts_with(is_letter))
}

fn seconds_in(unit: &str) -> Option<f64> {
    Some(match unit {
        "us" => 1e-6,
        "ms" => 1e-3,
        "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
        "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
        "h" | "hr" | "hour" | "hours" => 3600.0,
        "d" | "day" | "days" => 86400.0,
        _ => return None,
    })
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
    fn times_read_as_people_type_them() {
        let times = [("30", 30.0), ("0.25", 0.25), ("1e3", 1e3), ("30s", 30.0), ("5m", 300.0), ("500ms", 0.5)];
        let more = [("1.5 Hours", 5400.0), ("1m30s", 90.0), ("1h 5 min", 3900.0), ("0", 0.0), ("off", 0.0)];
        for (text, seconds) in times.into_iter().chain(more) {
            assert_eq!(Form::Time.parse(text), Ok((seconds * MILLION) as u64), "{text}");
        }
        for text in ["", "s", "-1", "-1s", "1m-5s", "1m30", "5 moons", "12d", "nan", "inf", "50%"] {
            assert!(Form::Time.parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn no_more_is_pinned_than_the_host_can_afford() {
        for (text, bytes) in [("0", 0), ("Off", 0), ("none", 0), ("64M", 64 << 20), ("50%", host::memory().0 / 2)] {
            assert_eq!(Form::Pinned.parse(text), Ok(bytes), "{text}");
        }
        for text in ["95%", &host::memory().0.to_string(), "unlimited", "on"] {
            assert!(Form::Pinned.parse(text).unwrap_err().contains("cannot afford"), "{text}");
        }
    }

    #[test]
    fn a_path_may_be_a_word_for_off() {
        for (text, is_on) in [("", 0), ("0", 0), (" Off", 0), ("false", 0), ("./off", 1), ("0.csv", 1)] {
            assert_eq!(Form::Path.parse(text), Ok(is_on), "{text}");
        }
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
