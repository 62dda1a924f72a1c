//! From return addresses to functions and lines.
//!
//! The `backtrace` crate reads symbol tables and DWARF. Where they have no name, a frame is its file and the offset in it.

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fmt;

use super::names::shorten;
use crate::base::sync::RwLock;
use crate::base::{ForeignLock, PerProcess, rank};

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
static FRAMES: PerProcess<RwLock<HashMap<usize, &'static [Frame]>, rank::Leaf>> = PerProcess::new();

pub fn frames(addresses: &[usize]) -> Vec<&'static Frame> {
    let frames_at = |&address: &usize| {
        let known = FRAMES.get().read().get(&address).copied();
        known.unwrap_or_else(|| {
            let frames = describe(address);
            FRAMES.get().write().entry(address).or_insert_with(|| frames.leak())
        })
    };
    addresses.iter().flat_map(frames_at).collect()
}

fn describe(address: usize) -> Vec<Frame> {
    let location = locate(address);
    let (file, offset) = (location.file(), location.offset);
    let is_own = OWN_LIBRARIES.iter().any(|own| file.starts_with(own));
    let symbols = resolve(address);
    if symbols.is_empty() {
        return vec![Frame { function: format!("{file}+{offset:#x}"), place: None, is_own, is_plumbing: false }];
    }
    let frame = |Symbol { name, place }| {
        let function = shorten(&demangle(&name).unwrap_or(name));
        let is_plumbing = PLUMBING.iter().any(|start| function.trim_start_matches('<').starts_with(start));
        Frame { function, place, is_own, is_plumbing }
    };
    symbols.into_iter().map(frame).collect()
}

struct Symbol {
    /// Rust's names are demangled; those of C++ are not yet.
    name: String,
    place: Option<String>,
}

/// The crate holds its lock during the callback, which must therefore not ask the loader: see [`demangle`].
fn resolve(return_address: usize) -> Vec<Symbol> {
    let mut symbols = Vec::new();
    let Some(_resolving) = RESOLVER.turn() else { return symbols };
    backtrace::resolve(return_address as *mut c_void, |symbol| {
        let file = symbol.filename().and_then(|path| path.file_name());
        let place = file.zip(symbol.lineno()).map(|(file, line)| format!("{}:{line}", file.display()));
        symbols.extend(symbol.name().map(|name| Symbol { name: format!("{name:#}"), place }));
    });
    symbols
}

/// The crate's. A child that may have inherited it does without names.
static RESOLVER: ForeignLock = ForeignLock::new();

/// The program or library that holds an address, and the offset in it.
pub struct Location {
    pub path: String,
    offset: usize,
}

impl Location {
    pub fn file(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

pub fn locate(address: usize) -> Location {
    // SAFETY: any address may be asked about; zeros are a valid `Dl_info`, and a name that it gets ends in NUL.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(address as *const c_void, &mut found) == 0 || found.dli_fname.is_null() {
            return Location { path: "?".into(), offset: address };
        }
        Location {
            path: CStr::from_ptr(found.dli_fname).to_string_lossy().into(),
            offset: address - found.dli_fbase.addr(),
        }
    }
}

/// A C++ name, as the C++ runtime spells it. `None` for any other name, or without that runtime.
/// It takes the loader's lock, which a constructor that allocates holds already, so the caller must hold no other.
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The address that this call returns to.
    #[inline(never)]
    fn return_address() -> usize {
        let mut found = [std::ptr::null_mut(); 2];
        // SAFETY: it writes at most two addresses.
        unsafe { libc::backtrace(found.as_mut_ptr(), 2) };
        found[1].addr()
    }

    #[test]
    fn an_address_has_a_function_and_a_line() {
        let (address, line) = (return_address(), line!());
        let frame = frames(&[address])[0];
        assert_eq!(frame.function, "cudapool::observe::symbols::tests::an_address_has_a_function_and_a_line");
        assert_eq!(frame.place, cfg!(debug_assertions).then(|| format!("symbols.rs:{line}")));
    }

    #[test]
    fn a_child_forked_while_another_thread_resolves_does_without_names() {
        let address = return_address();
        FRAMES.get();
        let meeting = std::sync::Barrier::new(2);
        let hold_the_lock = || {
            let (_resolving, first) = (RESOLVER.turn(), std::sync::Once::new());
            backtrace::resolve(address as *mut c_void, |_| first.call_once(|| _ = (meeting.wait(), meeting.wait())));
        };
        let mut status = -1;
        std::thread::scope(|scope| {
            scope.spawn(hold_the_lock);
            meeting.wait();
            // SAFETY: the child leaves by `_exit`, or by the alarm if it hangs.
            unsafe {
                let child = libc::fork();
                if child == 0 {
                    libc::alarm(20);
                    libc::_exit(i32::from(!frames(&[address])[0].function.contains("+0x")));
                }
                meeting.wait();
                libc::waitpid(child, &mut status, 0);
            }
        });
        assert_eq!(status, 0);
    }
}
