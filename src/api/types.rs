//! What a buffer can hold, and the kinds of memory as types.

use std::ptr::{NonNull, slice_from_raw_parts_mut};

use cudarc::driver::{DeviceRepr, ValidAsZeroBits};

use crate::base::{Address, Bytes, Code, Error, Kind, Result};

/// Plain data that may be zero-filled and copied to a device. Implement cudarc's two traits to get it.
pub trait Element: DeviceRepr + ValidAsZeroBits + Copy + Send + Sync + 'static {}
impl<T: DeviceRepr + ValidAsZeroBits + Copy + Send + Sync + 'static> Element for T {}

pub(super) fn size_of_many<T>(len: usize) -> Result<Bytes> {
    len.checked_mul(size_of::<T>()).map(|size| size as Bytes).ok_or_else(|| {
        Error::new(Code::OUT_OF_MEMORY, format!("{len} elements of {} overflow a size", std::any::type_name::<T>()))
    })
}

/// A block of no bytes has the address 0, which a slice may not.
pub(super) fn elements<T>(address: Address, len: usize) -> *mut [T] {
    slice_from_raw_parts_mut(NonNull::new(address as *mut T).unwrap_or(NonNull::dangling()).as_ptr(), len)
}

mod sealed {
    pub trait Sealed {}
}

/// A kind of memory that a [`Buffer`](super::Buffer) can be made of.
pub trait Memory: sealed::Sealed {
    /// The same, as a value.
    const KIND: Kind;
}

/// A kind of memory that both the host and a device can touch.
pub trait HostVisible: Memory {}

macro_rules! memory {
    ($($name:ident = $kind:ident),*) => {$(
        #[doc = concat!("[`Kind::", stringify!($kind), "`], as a type.")]
        pub enum $name {}
        impl sealed::Sealed for $name {}
        impl Memory for $name {
            const KIND: Kind = Kind::$kind;
        }
    )*};
}
memory!(OnDevice = Device, Managed = Managed, Pinned = Pinned, WriteCombined = WriteCombined);

impl HostVisible for Managed {}
impl HostVisible for Pinned {}
impl HostVisible for WriteCombined {}
