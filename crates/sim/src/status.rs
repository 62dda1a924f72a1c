//! `CUresult` codes, and the arguments through which calls answer.

use std::ffi::CStr;
use std::mem::MaybeUninit;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Error(pub i32);

pub type Status<T = ()> = Result<T, Error>;

/// An output argument, which C may leave NULL.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

macro_rules! errors {
    ($($name:ident = $code:literal $text:literal,)*) => {
        impl Error {
            $(pub const $name: Error = Error($code);)*
        }

        /// The name and description of a code, each ending in NUL.
        pub fn describe(code: i32) -> Option<(&'static str, &'static CStr)> {
            match Error(code) {
                Error(0) => Some(("CUDA_SUCCESS\0", c"no error")),
                $(Error::$name => Some((concat!("CUDA_ERROR_", stringify!($name), "\0"), $text)),)*
                _ => None,
            }
        }
    };
}

errors! {
    INVALID_VALUE = 1 c"invalid argument",
    OUT_OF_MEMORY = 2 c"out of memory",
    NOT_INITIALIZED = 3 c"the driver is not initialized",
    DEINITIALIZED = 4 c"the driver is shutting down",
    NO_DEVICE = 100 c"there is no CUDA device",
    INVALID_DEVICE = 101 c"invalid device number",
    INVALID_CONTEXT = 201 c"invalid context",
    OPERATING_SYSTEM = 304 c"a system call failed",
    INVALID_HANDLE = 400 c"invalid handle",
    ILLEGAL_STATE = 401 c"not possible in the present state",
    NOT_FOUND = 500 c"not found",
    NOT_READY = 600 c"the work has not finished",
    ILLEGAL_ADDRESS = 700 c"a kernel used an illegal address",
    PEER_ACCESS_ALREADY_ENABLED = 704 c"peer access is already enabled",
    PEER_ACCESS_NOT_ENABLED = 705 c"peer access is not enabled",
    CONTEXT_IS_DESTROYED = 709 c"the context is destroyed",
    HOST_MEMORY_ALREADY_REGISTERED = 712 c"the host memory is already registered",
    HOST_MEMORY_NOT_REGISTERED = 713 c"the host memory is not registered",
    LAUNCH_FAILED = 719 c"a kernel failed",
    NOT_PERMITTED = 800 c"not permitted",
    NOT_SUPPORTED = 801 c"not supported",
    STREAM_CAPTURE_UNSUPPORTED = 900 c"not permitted during a capture",
    STREAM_CAPTURE_INVALIDATED = 901 c"an earlier error ended the capture",
    STREAM_CAPTURE_MERGE = 902 c"this would merge two captures",
    STREAM_CAPTURE_UNMATCHED = 903 c"the capture began on another stream",
    STREAM_CAPTURE_UNJOINED = 904 c"the capture has work that was not joined",
    STREAM_CAPTURE_ISOLATION = 905 c"a capture would depend on work outside it",
    STREAM_CAPTURE_IMPLICIT = 906 c"the legacy stream would depend on a capturing stream",
    CAPTURED_EVENT = 907 c"the event was last recorded in a capture",
    STREAM_CAPTURE_WRONG_THREAD = 908 c"the capture began on another thread",
    UNKNOWN = 999 c"unknown error",
}

/// The number that C sees.
pub fn code(status: Status) -> i32 {
    status.err().map_or(0, |error| error.0)
}

pub fn ensure(condition: bool, otherwise: Error) -> Status {
    if condition { Ok(()) } else { Err(otherwise) }
}

/// Refuses an argument that breaks `condition`.
pub fn valid(condition: bool) -> Status {
    ensure(condition, Error::INVALID_VALUE)
}

/// Refuses a missing argument.
pub fn need<T>(argument: Option<T>) -> Status<T> {
    argument.ok_or(Error::INVALID_VALUE)
}

pub fn put<T>(out: Out<T>, value: T) -> Status {
    need(out)?.write(value);
    Ok(())
}

/// Like [`put`], but makes the value only once there is a place for it, so that a refused call leaks nothing.
pub fn put_with<T>(out: Out<T>, make: impl FnOnce() -> Status<T>) -> Status {
    need(out)?.write(make()?);
    Ok(())
}

pub fn put_optional<T>(out: Out<T>, value: T) {
    if let Some(out) = out {
        out.write(value);
    }
}
