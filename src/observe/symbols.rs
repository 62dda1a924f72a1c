//! From return addresses to functions and lines.
//!
//! The standard library reads symbol tables and DWARF, but shows the result only as text, which is parsed here.
//! Where that has no name, a frame is its file and the offset in it.

use std::backtrace::Backtrace;
use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fmt;

use parking_lot::RwLock;

use crate::base::PerProcess;

const LONGEST_NAME: usize = 200;
const OWN_LIBRARIES: [&str; 2] = ["libcudapool.so", "libcudapool_preload.so"];
/// What stands between a program and the pool when it calls through the C++ headers or links the Rust crate.
const PLUMBING: [&str; 9] = [
    "cudapool::",
    "pool_cuda",
    "pool_redirect",
    "pool_malloc",
    "pool_allocate",
    "std::",
    "core::",
    "alloc::",
    "__rust",
];

pub struct Frame {
    pub function: String,
    /// `file:line`.
    pub place: Option<String>,
    /// It is in one of the project's shared libraries.
    pub is_own: bool,
    pub is_plumbing: bool,
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.function)?;
        self.place.as_ref().map_or(Ok(()), |place| write!(f, " ({place})"))
    }
}

/// An address has several frames where calls were inlined: innermost first.
static FRAMES: PerProcess<RwLock<HashMap<usize, &'static [Frame]>>> = PerProcess::new();

pub fn knows(addresses: &[usize]) -> bool {
    let known = FRAMES.get().read();
    addresses.iter().all(|address| known.contains_key(address))
}

/// `capture` holds those of the addresses that were not known when it was made.
pub fn frames(addresses: &[usize], capture: Option<&Backtrace>) -> Vec<&'static Frame> {
    let printed = capture.filter(|_| !knows(addresses)).map(|capture| format!("{capture:#}")).unwrap_or_default();
    let symbols = parse(&printed);
    let frames_at = |&address: &usize| {
        let known = FRAMES.get().read().get(&address).copied();
        known.unwrap_or_else(|| {
            // Recursion repeats an address, so only its first run of symbols counts.
            let run = symbols.iter().skip_while(|it| it.address != address).take_while(|it| it.address == address);
            let frames = describe(address, run.collect());
            FRAMES.get().write().entry(address).or_insert_with(|| frames.leak())
        })
    };
    addresses.iter().flat_map(frames_at).collect()
}

#[derive(Debug, PartialEq)]
struct Symbol<'a> {
    address: usize,
    name: &'a str,
    place: Option<&'a str>,
}

/// Reads lines of `  3: 0x55d0c0 - name`, each of which may be followed by `  at path:line:column`.
fn parse(printed: &str) -> Vec<Symbol<'_>> {
    let mut symbols: Vec<Symbol> = Vec::new();
    for line in printed.lines().map(str::trim) {
        let named = || {
            let (address, name) = line.split_once("0x")?.1.split_once(" - ")?;
            Some(Symbol { address: usize::from_str_radix(address, 16).ok()?, name, place: None })
        };
        match (line.strip_prefix("at "), symbols.last_mut()) {
            (Some(path), Some(symbol)) => {
                let place = file_name(path);
                symbol.place = Some(place.match_indices(':').nth(1).map_or(place, |(column, _)| &place[..column]));
            }
            _ => symbols.extend(named()),
        }
    }
    symbols
}

fn describe(address: usize, mut symbols: Vec<&Symbol>) -> Vec<Frame> {
    let (file, offset) = locate(address);
    let is_own = OWN_LIBRARIES.iter().any(|own| file.starts_with(own));
    if let Some(repeat) = symbols.iter().skip(1).position(|symbol| *symbol == symbols[0]) {
        symbols.truncate(repeat + 1);
    }
    symbols.retain(|symbol| symbol.name != "<unknown>");
    if symbols.is_empty() {
        return vec![Frame { function: format!("{file}+{offset:#x}"), place: None, is_own, is_plumbing: false }];
    }
    let frame = |symbol: &Symbol| {
        let function = shorten(&demangle(symbol.name).unwrap_or_else(|| symbol.name.into()));
        let is_plumbing = PLUMBING.iter().any(|start| function.trim_start_matches('<').starts_with(start));
        Frame { function, place: symbol.place.map(Into::into), is_own, is_plumbing }
    };
    symbols.into_iter().map(frame).collect()
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The program or library that holds an address, and the offset in it.
fn locate(address: usize) -> (String, usize) {
    // SAFETY: any address may be asked about; zeros are a valid `Dl_info`, and a name that it gets ends in NUL.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(address as *const c_void, &mut found) == 0 || found.dli_fname.is_null() {
            return ("?".into(), address);
        }
        (file_name(&CStr::from_ptr(found.dli_fname).to_string_lossy()).into(), address - found.dli_fbase.addr())
    }
}

/// A C++ name, as the C++ runtime spells it. `None` for any other name, or without that runtime.
fn demangle(name: &str) -> Option<String> {
    type Demangle = unsafe extern "C" fn(*const c_char, *mut c_char, *mut usize, *mut c_int) -> *mut c_char;
    let name = CString::new(name).ok().filter(|_| name.starts_with("_Z"))?;
    // SAFETY: the strings end in NUL; the C++ ABI gives the function this type, and its result comes from `malloc`.
    unsafe {
        let runtime = libc::dlopen(c"libstdc++.so.6".as_ptr(), libc::RTLD_LAZY).as_mut()?;
        let demangle: Option<Demangle> = std::mem::transmute(libc::dlsym(runtime, c"__cxa_demangle".as_ptr()));
        let text = demangle?(name.as_ptr(), std::ptr::null_mut(), std::ptr::null_mut(), &mut 0).as_mut()?;
        let owned = CStr::from_ptr(text).to_string_lossy().into_owned();
        libc::free(std::ptr::from_mut(text).cast());
        Some(owned)
    }
}

/// Drops C++'s parameters and Rust's hashes, which make a name long and say little.
fn shorten(name: &str) -> String {
    let is_hash = |text: &str| text.len() >= 12 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let name = name.rsplit_once("::h").filter(|(_, hash)| is_hash(hash)).map_or(name, |(path, _)| path);
    let name = name.split(" [clone ").next().unwrap_or(name).trim_end_matches(" const");
    let mut depth = 0;
    let parameters = (name.ends_with(')') && !name.ends_with("operator()")).then(|| {
        name.bytes().rposition(|byte| {
            depth += i32::from(byte == b')') - i32::from(byte == b'(');
            depth == 0
        })
    });
    let name = &name[..parameters.flatten().unwrap_or(name.len())];
    let without_hash = |part: &str| match part.split_once(']') {
        Some((hash, rest)) if is_hash(hash) => rest.to_owned(),
        _ => format!("[{part}"),
    };
    let whole: String =
        name.split('[').take(1).map(Into::into).chain(name.split('[').skip(1).map(without_hash)).collect();
    let cut = whole.char_indices().nth(LONGEST_NAME).map(|(end, _)| format!("{}...", &whole[..end]));
    cut.unwrap_or(whole).replace(" < ", "<")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_standard_librarys_text_is_understood() {
        let (printed, line) = (format!("{:#}", Backtrace::force_capture()), line!());
        let symbols = parse(&printed);
        let own = symbols.iter().find(|it| shorten(it.name).ends_with("text_is_understood")).expect(&printed);
        assert!(own.address != 0 && shorten(own.name).starts_with("cudapool::observe::"));
        assert_eq!(own.place, cfg!(debug_assertions).then_some(&*format!("symbols.rs:{line}")));
    }

    #[test]
    fn names_lose_parameters_and_hashes() {
        assert_eq!(shorten("net::step<float, 2>(void (*)(int)) const [clone .cold]"), "net::step<float, 2>");
        assert_eq!(shorten("Pool::operator[](int)"), "Pool::operator[]");
        assert_eq!(shorten("operator()"), "operator()");
        assert_eq!(shorten("app::run::h0123456789abcdef"), "app::run");
        assert_eq!(shorten("std[e28293b1aa0f68bd]::rt::start"), "std::rt::start");
    }
}
