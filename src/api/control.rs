//! Guards for scopes and captures, and contexts.

use std::marker::PhantomData;

use cudarc::driver::CudaContext;

use crate::base::{Result, warn};
use crate::driver::ContextHandle;
use crate::pool;

/// While it lives, all that this thread allocates is counted under its name, inside the scopes that are open.
///
/// ```
/// # use cudapool::{Scope, SystemBuffer};
/// let _model = Scope::enter("model")?;
/// let _optimizer = Scope::enter("optimizer")?;
/// let moments = SystemBuffer::<f32>::zeroed(1000)?;
/// assert_eq!(cudapool::scope_usage("model/optimizer").bytes, 4000);
/// assert_eq!(cudapool::scope_usage("model").bytes, 4000);
/// # Ok::<(), cudapool::Error>(())
/// ```
#[must_use = "the scope closes when this is dropped"]
pub struct Scope(PhantomData<*const ()>);

impl Scope {
    /// Opens a scope. Dropping any guard closes the thread's innermost one.
    pub fn enter(name: &str) -> Result<Self> {
        pool::push_scope(name).map(|()| Self(PhantomData))
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        pool::pop_scope().unwrap_or_else(warn);
    }
}

/// Hold one around a graph capture, so that frees on other threads do not break it.
#[must_use = "the capture is protected only while this lives"]
pub struct CaptureGuard(());

impl CaptureGuard {
    /// Returns once no wait that would break a capture is in flight.
    pub fn begin() -> Self {
        pool::capture_begin();
        Self(())
    }
}

impl Drop for CaptureGuard {
    fn drop(&mut self) {
        pool::capture_end().unwrap_or_else(warn);
    }
}

/// Makes known a context that never allocates here, so that waits for memory that it can reach cover it too.
pub fn add_context(context: &CudaContext) -> Result<()> {
    // SAFETY: the context lives for the call.
    pool::add_context(unsafe { ContextHandle::from_raw(context.cu_ctx()) })
}
