//! `libcudapool.so`, loaded at the first call that needs it. The declarations follow `cudapool.h`.

use std::ffi::{CStr, CString, c_char, c_int};
use std::os::unix::ffi::OsStringExt;
use std::ptr::null;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[cfg(test)]
use cudapool::capi;
use once_cell::race::OnceBox;

use crate::cuda::{Device, Ptr, SUCCESS, Status, Stream};
use crate::loader::{self, Library};
use crate::memory_pool::ledgers::Mark;
use crate::{linking, off, warn};

const SONAME: &CStr = c"libcudapool.so.0";
pub const CURRENT_DEVICE: Device = -1;

/// `pool_kind`.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq)]
pub struct Kind(c_int);

impl Kind {
    pub const NONE: Self = Self(-1);
    pub const DEVICE: Self = Self(0);
    pub const MANAGED: Self = Self(1);
    pub const PINNED: Self = Self(2);
    pub const WRITE_COMBINED: Self = Self(3);
    pub const ARRAY: Self = Self(5);
}

/// A `POOL_UNPOOLED_*`.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct What(c_int);

impl What {
    pub const MAPPING: Self = Self(0);
    pub const ARRAY: Self = Self(1);
    pub const DRIVER_POOL: Self = Self(2);
    pub const GRAPHS: Self = Self(3);
}

/// `pool_request_t`.
#[repr(C)]
pub struct Request {
    size: usize,
    alignment: usize,
    name: *const c_char,
    kind: Kind,
    device: Device,
    flags: u32,
    driver_flags: u32,
    reserved: [u64; 4],
}

impl Request {
    pub fn new(kind: Kind, size: usize, driver_flags: u32) -> Self {
        Self {
            size,
            alignment: 0,
            name: null(),
            kind,
            device: CURRENT_DEVICE,
            flags: 0,
            driver_flags,
            reserved: [0; 4],
        }
    }
}

/// `pool_array_desc_t`.
#[repr(C)]
pub struct ArrayShape {
    pub width: usize,
    pub height: usize,
    pub format: u32,
    pub channels: u32,
    pub flags: u32,
}

/// `pool_pointee_t`.
#[repr(C)]
#[derive(Default)]
pub struct Pointee {
    pub base: Ptr,
    pub size: usize,
    pub context: Ptr,
    pub stand_in: Ptr,
    pub what: c_int,
    pub is_pages: c_int,
    pub sync_memops: c_int,
    pub was_captured: c_int,
    pub is_imported: c_int,
    pub mark: c_int,
    pub is_shared: c_int,
    pub is_spilled: c_int,
    reserved: [c_int; 4],
}

impl Pointee {
    pub const FOREIGN: c_int = 0;
    pub const VACANT: c_int = 1;

    /// The ledger of the memory pool that the program allocated the block from.
    pub fn ledger(&self) -> Option<Mark> {
        Mark::new(self.mark as u16)
    }
}

#[cfg(test)]
crate::abi::same_layout! {
    Pointee = capi::pool_pointee_t {
        base = base, size = size, context = context, stand_in = stand_in, what = what, is_pages = is_pages,
        sync_memops = sync_memops, was_captured = was_captured, is_imported = is_imported, mark = mark,
        is_shared = is_shared, reserved = reserved
    }
    Request = capi::pool_request_t {
        size = size, alignment = alignment, name = name, kind = kind, device = device, flags = flags,
        driver_flags = driver_flags, reserved = reserved
    }
    ArrayShape = capi::pool_array_desc_t { width = width, height = height, format = format, channels = channels, flags = flags }
}

#[test]
fn the_numbers_are_the_headers() {
    use capi::*;
    assert_eq!(CURRENT_DEVICE, POOL_CURRENT_DEVICE);
    assert_eq!(
        [What::MAPPING, What::ARRAY, What::DRIVER_POOL, What::GRAPHS].map(|what| what.0),
        [POOL_UNPOOLED_MAPPING, POOL_UNPOOLED_ARRAY, POOL_UNPOOLED_DRIVER_POOL, POOL_UNPOOLED_GRAPHS]
    );
    assert_eq!([Pointee::FOREIGN, Pointee::VACANT], [POOL_POINTEE_FOREIGN, POOL_POINTEE_VACANT]);
    assert_eq!(
        [Kind::NONE, Kind::DEVICE, Kind::MANAGED, Kind::PINNED, Kind::WRITE_COMBINED, Kind::ARRAY].map(|kind| kind.0),
        [
            POOL_KIND_NONE,
            POOL_KIND_DEVICE,
            POOL_KIND_MANAGED,
            POOL_KIND_PINNED,
            POOL_KIND_WRITE_COMBINED,
            POOL_KIND_ARRAY
        ]
    );
}

/// Each row is tested against the signature of the export that it names.
macro_rules! functions {
    ($($name:ident: $($safety:ident)+ "C" fn($($parameter:ty),*) -> $result:ty,)*) => {
        /// The library's functions, without their `pool_` prefix. Those that accept any argument are safe.
        pub struct Pool {
            $(pub $name: $($safety)+ "C" fn($($parameter),*) -> $result,)*
        }

        impl Pool {
            fn bind(library: Library) -> Result<Self, String> {
                Ok(Self {$($name: {
                    let name = CString::new(concat!("pool_", stringify!($name))).unwrap_or_default();
                    // SAFETY: cudapool.h declares the function with this type.
                    unsafe {
                        std::mem::transmute::<Ptr, $($safety)+ "C" fn($($parameter),*) -> $result>(library.symbol(&name)?.as_ptr())
                    }
                },)*})
            }
        }

        #[test]
        fn the_signatures_are_the_headers() {
            use crate::abi;
            pastey::paste! { $(abi::assert_declared!(capi::[<pool_ $name>], ($($parameter),*) -> $result);)* }
        }
    };
}

functions! {
    malloc: extern "C" fn(&mut Ptr, usize) -> Status,
    malloc_pitch: extern "C" fn(&mut Ptr, &mut usize, usize, usize) -> Status,
    allocate: extern "C" fn(&mut Ptr, &Request, Stream) -> Status,
    array_malloc: extern "C" fn(&mut Ptr, &ArrayShape) -> Status,
    kind_of: extern "C" fn(Ptr) -> Kind,
    free: unsafe extern "C" fn(Ptr) -> Status,
    free_async: unsafe extern "C" fn(Ptr, Stream) -> Status,
    array_free: unsafe extern "C" fn(Ptr) -> Status,
    clear: extern "C" fn() -> Status,
    capture_begin: extern "C" fn() -> Status,
    capture_end: extern "C" fn() -> Status,
    hook_watch: extern "C" fn() -> (),
    hook_streams_change: extern "C" fn() -> (),
    hook_advise: extern "C" fn() -> (),
    hook_launch_begin: extern "C" fn() -> (),
    hook_launch_end: extern "C" fn() -> (),
    hook_capture_begin: unsafe extern "C" fn(Stream) -> Status,
    hook_context_created: unsafe extern "C" fn(Ptr) -> Status,
    hook_describe: extern "C" fn(Ptr, &mut Pointee) -> Status,
    hook_buffer_id: extern "C" fn(Ptr, &mut u64) -> Status,
    hook_note_sync_memops: extern "C" fn(Ptr, c_int) -> Status,
    hook_reserve: extern "C" fn(What, Device, usize, &mut usize) -> Status,
    hook_count: extern "C" fn(What, u64, Device, usize, usize) -> Status,
    hook_recount_with: extern "C" fn(extern "C" fn(Device, c_int)) -> Status,
    hook_within_limit: extern "C" fn(Device, &mut usize) -> Status,
    hook_malloc_marked: unsafe extern "C" fn(&mut Ptr, usize, Stream, u16) -> Status,
    hook_try_malloc_marked: unsafe extern "C" fn(usize, Stream, Device, u16) -> Ptr,
    hook_try_free_marked: unsafe extern "C" fn(Ptr, Stream, &mut usize) -> u16,
    hook_free_without_waiting: unsafe extern "C" fn(Ptr) -> Status,
    hook_trim_pages: extern "C" fn(Device, usize) -> Status,
    hook_ask_neighbours: unsafe extern "C" fn(Device, unsafe extern "C" fn(Ptr) -> Status, Ptr) -> Status,
    hook_memory_info: extern "C" fn(&mut usize, &mut usize) -> Status,
    context_add: unsafe extern "C" fn(Ptr) -> Status,
    context_end: unsafe extern "C" fn(Ptr, Device, unsafe extern "C" fn(Ptr) -> Status, Ptr) -> Status,
    enable_peer_access: extern "C" fn(Device, Device) -> Status,
    ipc_get_mem_handle: unsafe extern "C" fn(Ptr, Ptr) -> Status,
    ipc_open_mem_handle: unsafe extern "C" fn(&mut Ptr, Ptr) -> Status,
    ipc_close: unsafe extern "C" fn(Ptr) -> Status,
    last_error: extern "C" fn() -> *const c_char,
}

/// Lets the pool make a driver call of ours.
///
/// # Safety
/// `driver` points to a `&dyn Fn() -> Status`.
pub unsafe extern "C" fn call_back(driver: Ptr) -> Status {
    // SAFETY: passed on from the caller.
    unsafe { (*driver.cast::<&dyn Fn() -> Status>())() }
}

impl Pool {
    /// `None` if the library cannot be loaded; every call then goes to the driver.
    #[inline]
    pub fn get() -> Option<&'static Self> {
        // Threads race instead of waiting: one that is running a library's constructor holds the loader's lock.
        static POOL: OnceBox<Option<Pool>> = OnceBox::new();
        POOL.get_or_init(|| Box::new(Self::load())).as_ref()
    }

    #[cold]
    fn load() -> Option<Self> {
        static WARNED: AtomicBool = AtomicBool::new(false);
        let pool = open().and_then(Self::bind);
        if let Err(reason) = &pool
            && !WARNED.swap(true, Relaxed)
        {
            warn(format_args!("nothing is pooled: libcudapool.so must lie beside libcudapool_preload.so ({reason})"));
        }
        // A watched pool asks the driver less, so it must not be promised calls that may go round the preload.
        if let Ok(pool) = &pool
            && linking::is_preload_in_front()
        {
            (pool.hook_watch)();
        }
        pool.ok()
    }

    pub fn describe(&self, ptr: Ptr) -> Pointee {
        let mut pointee = Pointee::default();
        (self.hook_describe)(ptr, &mut pointee);
        pointee
    }

    /// Prints the reason for a failure, which a program that knows nothing of the pool cannot ask for.
    pub fn explain(&self, call: &str, status: Status) -> Status {
        if status != SUCCESS {
            // SAFETY: the library returns a terminated string that lasts until this thread's next failure.
            let reason = unsafe { CStr::from_ptr((self.last_error)()) }.to_string_lossy();
            warn(format_args!("{call}: {reason}"));
        }
        status
    }
}

/// With a trace asked for, the library is loaded at once: it marks where a run begins, so that the processes of one
/// run can keep clear of each other's files.
#[used]
#[unsafe(link_section = ".init_array")]
static LOAD_FOR_TRACE: extern "C" fn() = {
    extern "C" fn load_for_trace() {
        if std::env::var_os("CUDAPOOL_TRACE").is_some_and(|file| off::names_a_file(&file.to_string_lossy())) {
            Pool::get();
        }
    }
    load_for_trace
};

/// The library is loaded once CUDA has started its threads, when this would stall the program.
#[used]
#[unsafe(link_section = ".init_array")]
static REGISTER_FOR_BARRIER: extern "C" fn() = {
    extern "C" fn register() {
        let _ = crate::membarrier::register();
    }
    register
};

/// Prefers the copy that the program has, so that the process has one pool.
fn open() -> Result<Library, String> {
    if let Some(library) = Library::loaded(SONAME) {
        return Ok(library);
    }
    let beside = loader::own_folder().and_then(|folder| {
        let file =
            ["libcudapool.so.0", "libcudapool.so"].map(|name| folder.join(name)).into_iter().find(|f| f.exists());
        CString::new(file?.into_os_string().into_vec()).ok()
    });
    Library::open(beside.as_deref().unwrap_or(SONAME))
}
