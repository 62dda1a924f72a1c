//! Sizes and addresses. The public interface uses plain integers, as CUDA's does. Inside, each has a type of its own,
//! so that one cannot be passed for the other.

use std::fmt;
use std::ops::{Add, AddAssign, Div, Mul, Sub, SubAssign};

/// A size in bytes.
pub type Bytes = u64;
/// A place in CUDA's unified address space, or an array's handle.
pub type Address = u64;

/// Every block starts at a multiple of this, as the driver's do.
pub const ALIGNMENT: Size = Size(512);
/// Larger requests are refused at once, so no later arithmetic on sizes can overflow.
pub const MAX_SIZE: Size = Size(1 << 44);

/// The library's own form of [`Bytes`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Size(pub Bytes);

/// The library's own form of [`Address`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Addr(pub Address);

impl Size {
    pub const ZERO: Self = Self(0);
    pub const MAX: Self = Self(Bytes::MAX);

    pub const fn kib(count: u64) -> Self {
        Self(count << 10)
    }

    pub const fn mib(count: u64) -> Self {
        Self(count << 20)
    }

    pub const fn gib(count: u64) -> Self {
        Self(count << 30)
    }

    /// Whether a block can have this size.
    #[inline(always)]
    pub fn is_possible(self) -> bool {
        (1..=MAX_SIZE.0).contains(&self.0)
    }

    #[inline(always)]
    pub fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    #[inline(always)]
    pub fn round_up(self, step: Self) -> Self {
        Self(self.0.next_multiple_of(step.0))
    }

    pub fn round_down(self, step: Self) -> Self {
        step * (self / step)
    }

    pub fn times(self, factor: f64) -> Self {
        Self((self.0 as f64 * factor) as Bytes)
    }
}

impl Addr {
    pub fn round_up(self, step: Size) -> Self {
        Self(self.0.next_multiple_of(step.0))
    }

    pub fn saturating_sub(self, size: Size) -> Self {
        Self(self.0.saturating_sub(size.0))
    }

    /// Whether it lies in the `size` bytes from `start` on.
    pub fn is_within(self, start: Addr, size: Size) -> bool {
        self.0.wrapping_sub(start.0) < size.0
    }
}

macro_rules! operators {
    ($($operator:ident::$method:ident for $left:ty: |$a:ident, $b:ident: $right:ty| -> $output:ty $body:block)*) => {$(
        impl $operator<$right> for $left {
            type Output = $output;

            #[inline(always)]
            fn $method(self, $b: $right) -> $output {
                let $a = self;
                $body
            }
        }
    )*};
}

operators! {
    Add::add for Size: |a, b: Size| -> Size { Size(a.0 + b.0) }
    Sub::sub for Size: |a, b: Size| -> Size { Size(a.0 - b.0) }
    Mul::mul for Size: |a, b: u64| -> Size { Size(a.0 * b) }
    Div::div for Size: |a, b: u64| -> Size { Size(a.0 / b) }
    Div::div for Size: |a, b: Size| -> u64 { a.0 / b.0 }
    Add::add for Addr: |a, b: Size| -> Addr { Addr(a.0 + b.0) }
    Sub::sub for Addr: |a, b: Size| -> Addr { Addr(a.0 - b.0) }
    Sub::sub for Addr: |a, b: Addr| -> Size { Size(a.0 - b.0) }
}

impl AddAssign for Size {
    #[inline(always)]
    fn add_assign(&mut self, other: Size) {
        self.0 += other.0;
    }
}

impl SubAssign for Size {
    #[inline(always)]
    fn sub_assign(&mut self, other: Size) {
        self.0 -= other.0;
    }
}

impl std::iter::Sum for Size {
    fn sum<I: Iterator<Item = Size>>(sizes: I) -> Size {
        sizes.fold(Size::ZERO, Add::add)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Readable(self.0).fmt(f)
    }
}

impl fmt::Display for Addr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

/// Shows a size as people read it: `1.50 GiB`.
pub struct Readable(pub Bytes);

impl fmt::Display for Readable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let units = [(1 << 40, "TiB"), (1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
        match units.into_iter().find(|&(unit, _)| self.0 >= unit) {
            Some((unit, name)) => write!(f, "{:.2} {name}", self.0 as f64 / unit as f64),
            None => write!(f, "{} B", self.0),
        }
    }
}
