//! Failures: CUDA's number and a sentence.

use std::fmt;
use std::fs::File;
use std::io::Write;
use std::mem::ManuallyDrop;
use std::os::fd::FromRawFd;

/// A `cudaError_t` number. The driver's `CUresult` uses the same numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(pub i32);

impl Code {
    /// A bad argument, or a pointer that is not a live block.
    pub const INVALID_VALUE: Code = Code(1);
    /// The driver or a limit refused the memory.
    pub const OUT_OF_MEMORY: Code = Code(2);
    /// CUDA cannot be used in this process, such as in a forked child.
    pub const NOT_INITIALIZED: Code = Code(3);
    /// CUDA has shut down, as it does while the process exits.
    pub const SHUT_DOWN: Code = Code(4);
    /// There is no driver, or it is too old.
    pub const NO_DRIVER: Code = Code(35);
    /// There is no GPU.
    pub const NO_DEVICE: Code = Code(100);
    /// No GPU has that number.
    pub const INVALID_DEVICE: Code = Code(101);
    /// The thread has no context.
    pub const INVALID_CONTEXT: Code = Code(201);
    /// The two devices cannot reach each other's memory.
    pub const PEER_ACCESS_UNSUPPORTED: Code = Code(217);
    /// A call to the operating system failed.
    pub const OPERATING_SYSTEM: Code = Code(304);
    /// An IPC handle's exporter is gone, or the handle is open in another context.
    pub const INVALID_HANDLE: Code = Code(400);
    /// The context was reset or destroyed.
    pub const CONTEXT_DESTROYED: Code = Code(709);
    /// CUDA cannot be called here, as in a stream's host function.
    pub const NOT_PERMITTED: Code = Code(800);
    /// This block or device cannot do that.
    pub const NOT_SUPPORTED: Code = Code(801);
    /// The call is not allowed during a graph capture.
    pub const CAPTURE_UNSUPPORTED: Code = Code(900);
    /// A fault in the library itself.
    pub const UNKNOWN: Code = Code(999);
}

/// Why a call failed. One word wide, so that results stay in registers.
#[derive(Clone, Debug)]
pub struct Error(Box<(Code, String, Refuser)>);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Refuser {
    Pool,
    Driver,
}

/// The result of a call to the pool.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    #[cold]
    pub(crate) fn new(code: Code, message: impl Into<String>) -> Self {
        Self(Box::new((code, message.into(), Refuser::Pool)))
    }

    #[cold]
    pub(crate) fn from_driver(code: Code, message: impl Into<String>) -> Self {
        Self(Box::new((code, message.into(), Refuser::Driver)))
    }

    /// Whether the driver is out of memory. What a limit refuses, no other process can help with.
    pub(crate) fn is_drivers_shortage(&self) -> bool {
        self.is_out_of_memory() && self.0.2 == Refuser::Driver
    }

    /// CUDA's number for this failure.
    pub fn code(&self) -> Code {
        self.0.0
    }

    /// The cause, in words.
    pub fn message(&self) -> &str {
        &self.0.1
    }

    /// Whether freeing memory could make the call succeed.
    pub fn is_out_of_memory(&self) -> bool {
        self.code() == Code::OUT_OF_MEMORY
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl std::error::Error for Error {}

/// A bad argument.
pub fn invalid(message: impl Into<String>) -> Error {
    Error::new(Code::INVALID_VALUE, message)
}

/// Writes one message to standard error. Unlike `eprintln!`, it survives a closed stream, and takes no lock that a
/// forked child could inherit.
pub fn warn(message: impl fmt::Display) {
    // SAFETY: the descriptor is only written to, and never closed here.
    let mut errors = ManuallyDrop::new(unsafe { File::from_raw_fd(libc::STDERR_FILENO) });
    let _ = errors.write_all(format!("cudapool: {message}\n").as_bytes());
}
