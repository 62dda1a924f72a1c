//! A growing array of over-aligned values.
//!
//! `Vec` grows those by copying, so for a moment it needs twice their memory. `realloc` moves a large array's pages.

use std::alloc::{Layout, handle_alloc_error};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

pub struct AlignedVec<T: Copy> {
    /// The first aligned address in `allocation`, where `len` values stand.
    first: NonNull<T>,
    len: usize,
    capacity: usize,
    /// Null, or from `realloc`.
    allocation: *mut u8,
}

// SAFETY: it owns its values, as a `Vec` does.
unsafe impl<T: Copy + Send> Send for AlignedVec<T> {}
// SAFETY: as above.
unsafe impl<T: Copy + Sync> Sync for AlignedVec<T> {}

impl<T: Copy> AlignedVec<T> {
    pub fn of(value: T) -> Self {
        let mut all = Self { first: NonNull::dangling(), len: 0, capacity: 0, allocation: std::ptr::null_mut() };
        all.push(value);
        all
    }

    pub fn push(&mut self, value: T) {
        if self.len == self.capacity {
            self.grow();
        }
        // SAFETY: there is room.
        unsafe { self.first.add(self.len).write(value) };
        self.len += 1;
    }

    fn grow(&mut self) {
        let padding = |allocation: *mut u8| allocation.addr().wrapping_neg() % align_of::<T>();
        let (old_padding, capacity) = (padding(self.allocation), (2 * self.capacity).max(1));
        let layout = Layout::array::<T>(capacity).expect("an array fits in the address space");
        // SAFETY: the new allocation has room for the values after either padding, and `realloc` has kept them after
        // the old one.
        unsafe {
            let moved = libc::realloc(self.allocation.cast(), layout.size() + layout.align());
            let allocation = NonNull::new(moved.cast::<u8>()).unwrap_or_else(|| handle_alloc_error(layout));
            let (old, first) = (allocation.add(old_padding), allocation.add(padding(allocation.as_ptr())));
            if old != first {
                first.copy_from(old, self.len * size_of::<T>());
            }
            (self.allocation, self.first, self.capacity) = (allocation.as_ptr(), first.cast(), capacity);
        }
    }
}

impl<T: Copy> Deref for AlignedVec<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: so many values have been written there.
        unsafe { std::slice::from_raw_parts(self.first.as_ptr(), self.len) }
    }
}

impl<T: Copy> DerefMut for AlignedVec<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above.
        unsafe { std::slice::from_raw_parts_mut(self.first.as_ptr(), self.len) }
    }
}

impl<T: Copy> Drop for AlignedVec<T> {
    fn drop(&mut self) {
        // SAFETY: it came from `realloc`, and the values need no drop.
        unsafe { libc::free(self.allocation.cast()) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_stay_whole_and_aligned_as_it_grows() {
        #[derive(Clone, Copy)]
        #[repr(align(64))]
        struct Line(usize);
        // Several at once, so that they cannot all grow in place.
        let mut arrays = [(); 8].map(|()| AlignedVec::of(Line(0)));
        for value in 1..5000 {
            arrays.iter_mut().for_each(|array| array.push(Line(value)));
            assert!(arrays.iter().all(|array| array.as_ptr().is_aligned()));
        }
        assert!(arrays.iter().all(|array| array.iter().map(|line| line.0).eq(0..5000)));
    }
}
