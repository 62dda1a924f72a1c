//! The dynamic loader, reached without passing through our own `dlsym`.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use crate::cuda::Ptr;

pub type Dlsym = unsafe extern "C" fn(Ptr, *const c_char) -> Ptr;

/// The first version of `dlsym` on this architecture, which every later glibc still provides.
const DLSYM_VERSION: &CStr = if cfg!(target_arch = "x86_64") { c"GLIBC_2.2.5" } else { c"GLIBC_2.17" };

/// glibc's `dlsym`. Allocators and sanitizers look symbols up before anything is initialised, so this neither locks
/// nor allocates.
pub fn real_dlsym() -> Dlsym {
    static REAL: AtomicPtr<libc::c_void> = AtomicPtr::new(null_mut());
    unsafe extern "C" fn finds_nothing(_: Ptr, _: *const c_char) -> Ptr {
        null_mut()
    }

    let mut real = REAL.load(Relaxed);
    // glibc comes before us only where this library was loaded as a dependency of another.
    for scope in [libc::RTLD_NEXT, libc::RTLD_DEFAULT] {
        if real.is_null() {
            // SAFETY: both strings are terminated. Asking for a version skips our export, which has none.
            real = unsafe { libc::dlvsym(scope, c"dlsym".as_ptr(), DLSYM_VERSION.as_ptr()) };
            REAL.store(real, Relaxed);
        }
    }
    // SAFETY: the address is null or that of `dlsym`.
    unsafe { std::mem::transmute::<Ptr, Option<Dlsym>>(real) }.unwrap_or(finds_nothing)
}

/// A place to look symbols up. Libraries are never closed, so their addresses stay good.
#[derive(Clone, Copy)]
pub struct Library(Ptr);

impl Library {
    /// Every library that follows this one in the search order.
    pub const NEXT: Self = Self(libc::RTLD_NEXT);

    /// The library of that name, if the process has already loaded it.
    pub fn loaded(name: &CStr) -> Option<Self> {
        Self::open_with(name, libc::RTLD_NOLOAD).ok()
    }

    pub fn open(name: &CStr) -> Result<Self, String> {
        Self::open_with(name, libc::RTLD_LOCAL)
    }

    fn open_with(name: &CStr, flags: c_int) -> Result<Self, String> {
        // SAFETY: the name is terminated.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | flags) };
        if handle.is_null() { Err(take_error()) } else { Ok(Self(handle)) }
    }

    pub fn symbol(self, name: &CStr) -> Result<NonNull<libc::c_void>, String> {
        // SAFETY: the handle is open and the name is terminated.
        NonNull::new(unsafe { real_dlsym()(self.0, name.as_ptr()) }).ok_or_else(take_error)
    }
}

/// Takes the loader's message, so that the program's next `dlerror` does not report a failure of ours.
fn take_error() -> String {
    // SAFETY: `dlerror` gives null, or a string that lasts until this thread's next call into the loader.
    unsafe { libc::dlerror().as_ref().map(|text| CStr::from_ptr(text).to_string_lossy().into_owned()) }
        .unwrap_or_default()
}

/// The folder that holds this library's file.
pub fn own_folder() -> Option<PathBuf> {
    let mut info = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: on success `dladdr` fills `info`, whose name lasts as long as this library.
    let name = unsafe {
        if libc::dladdr(own_folder as Ptr, info.as_mut_ptr()) == 0 {
            return None;
        }
        CStr::from_ptr(info.assume_init().dli_fname)
    };
    // The name may be relative to a directory that the program has since left; the origin was fixed at load time.
    let mut origin = [0u8; 2 * libc::PATH_MAX as usize];
    // SAFETY: the handle is open, and the buffer holds a working directory joined to a relative path.
    if unsafe { libc::dlinfo(Library::loaded(name)?.0, libc::RTLD_DI_ORIGIN, origin.as_mut_ptr().cast()) } != 0 {
        return None;
    }
    let file = as_path(CStr::from_bytes_until_nul(&origin).ok()?).join(as_path(name).file_name()?);
    Some(file.canonicalize().ok()?.parent()?.to_owned())
}

fn as_path(text: &CStr) -> &Path {
    Path::new(OsStr::from_bytes(text.to_bytes()))
}
