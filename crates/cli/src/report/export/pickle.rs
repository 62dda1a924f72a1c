//! Writes Python's pickle format, with only the opcodes that PyTorch's viewer reads. The crates for it write a shared
//! value again each time, and a snapshot is mostly the same few stacks.

use std::collections::HashMap;

const PROTOCOL_2: [u8; 2] = [0x80, 2];
const STOP: u8 = b'.';
const MARK: u8 = b'(';
const EMPTY_LIST: u8 = b']';
const APPEND: u8 = b'a';
const EMPTY_DICT: u8 = b'}';
const SETITEMS: u8 = b'u';
const BININT: u8 = b'J';
const LONG1: u8 = 0x8a;
const BINUNICODE: u8 = b'X';
const LONG_BINPUT: u8 = b'r';
const LONG_BINGET: u8 = b'j';

#[derive(Default)]
pub struct Pickle<'a> {
    bytes: Vec<u8>,
    /// By a kind of value and its text.
    memo: HashMap<(&'static str, &'a str), u32>,
}

impl<'a> Pickle<'a> {
    pub fn of(value: impl FnOnce(&mut Self)) -> Vec<u8> {
        let mut pickle = Self { bytes: PROTOCOL_2.into(), ..Self::default() };
        value(&mut pickle);
        pickle.bytes.push(STOP);
        pickle.bytes
    }

    /// The viewer cannot do sums with a number of more than 63 bits, so the top one is dropped.
    pub fn number(&mut self, value: u64) -> &mut Self {
        match i32::try_from(value) {
            Ok(small) => self.put(&[BININT], &small.to_le_bytes()),
            Err(_) => self.put(&[LONG1, 8], &(value & i64::MAX as u64).to_le_bytes()),
        }
    }

    pub fn text(&mut self, text: &str) -> &mut Self {
        self.put(&[BINUNICODE], &(text.len() as u32).to_le_bytes()).put(&[], text.as_bytes())
    }

    /// A text that comes often.
    pub fn word(&mut self, text: &'a str) -> &mut Self {
        self.shared("text", text, |pickle| pickle.text(text))
    }

    /// Writes the value the first time, and a reference to it afterwards.
    pub fn shared(
        &mut self,
        kind: &'static str,
        text: &'a str,
        value: impl FnOnce(&mut Self) -> &mut Self,
    ) -> &mut Self {
        if let Some(index) = self.memo.get(&(kind, text)).copied() {
            return self.put(&[LONG_BINGET], &index.to_le_bytes());
        }
        let index = value(self).memo.len() as u32;
        self.memo.insert((kind, text), index);
        self.put(&[LONG_BINPUT], &index.to_le_bytes())
    }

    pub fn list<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        write: impl Fn(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        self.put(&[EMPTY_LIST], &[]);
        items.into_iter().fold(self, |pickle, item| write(pickle, item).put(&[APPEND], &[]))
    }

    /// `entries` writes each key and then its value.
    pub fn dict(&mut self, entries: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        entries(self.put(&[EMPTY_DICT, MARK], &[])).put(&[SETITEMS], &[])
    }

    fn put(&mut self, opcodes: &[u8], argument: &[u8]) -> &mut Self {
        self.bytes.extend(opcodes.iter().chain(argument));
        self
    }
}
