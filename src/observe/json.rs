//! The few JSON values that a snapshot is made of.

use std::fmt::{self, Display, Formatter, Write};

use crate::base::{Addr, Size};

pub enum Json {
    Null,
    Number(u64),
    Text(String),
    List(Vec<Json>),
    Object(Vec<(&'static str, Json)>),
}

/// `object! { "size": 512, "name": "weights" }`
macro_rules! object {
    ($($key:literal: $value:expr),* $(,)?) => { $crate::observe::json::Json::Object(vec![$(($key, $value.into())),*]) };
}
pub(crate) use object;

impl Json {
    /// As text, since many readers hold a number in 53 bits.
    pub fn address(address: Addr) -> Self {
        Json::Text(address.to_string())
    }

    pub fn list(items: impl IntoIterator<Item = Json>) -> Self {
        Json::List(items.into_iter().collect())
    }
}

impl From<u64> for Json {
    fn from(number: u64) -> Self {
        Json::Number(number)
    }
}

impl From<Size> for Json {
    fn from(size: Size) -> Self {
        Json::Number(size.0)
    }
}

impl From<&str> for Json {
    fn from(text: &str) -> Self {
        Json::Text(text.into())
    }
}

impl<T: Into<Json>> From<Option<T>> for Json {
    fn from(value: Option<T>) -> Self {
        value.map_or(Json::Null, T::into)
    }
}

fn write_text(f: &mut Formatter, text: &str) -> fmt::Result {
    f.write_char('"')?;
    for character in text.chars() {
        match character {
            '"' | '\\' => write!(f, "\\{character}")?,
            ..' ' => write!(f, "\\u{:04x}", u32::from(character))?,
            _ => f.write_char(character)?,
        }
    }
    f.write_char('"')
}

impl Display for Json {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let separator = |at: usize| if at == 0 { "" } else { "," };
        match self {
            Json::Null => f.write_str("null"),
            Json::Number(number) => write!(f, "{number}"),
            Json::Text(text) => write_text(f, text),
            Json::List(items) => {
                f.write_char('[')?;
                items.iter().enumerate().try_for_each(|(at, item)| write!(f, "{}{item}", separator(at)))?;
                f.write_char(']')
            }
            Json::Object(fields) => {
                f.write_char('{')?;
                for (at, (key, value)) in fields.iter().enumerate() {
                    write!(f, "{}\"{key}\":{value}", separator(at))?;
                }
                f.write_char('}')
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_escaped_and_values_nest() {
        let value = object! { "a": "\"q\" \\ \n\u{1f} é", "b": Json::list([1.into(), None::<u64>.into()]) };
        assert_eq!(value.to_string(), r#"{"a":"\"q\" \\ \u000a\u001f é","b":[1,null]}"#);
    }
}
