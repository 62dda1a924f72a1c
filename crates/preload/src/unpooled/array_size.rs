//! The size of an array's elements. The driver says nothing of its padding.

use std::ffi::c_uint;

use crate::cuda::{ARRAY_LAYERS, ARRAY_WITHOUT_MEMORY, Array3dDescriptor, MAX_ARRAY_EXTENT};

/// `None` for an array that has no memory of its own, and for one that no device can have.
pub fn array_size(descriptor: &Array3dDescriptor, levels: c_uint) -> Option<usize> {
    let &Array3dDescriptor { width, height, depth, format, channels, flags } = descriptor;
    let is_possible = width != 0 && width.max(height).max(depth) <= MAX_ARRAY_EXTENT && (1..=4).contains(&channels);
    if !is_possible || flags & ARRAY_WITHOUT_MEMORY != 0 {
        return None;
    }
    // Layers and faces do not shrink from level to level.
    let (depth, layers) = if flags & ARRAY_LAYERS == 0 { (depth, 1) } else { (1, depth.max(1)) };
    let levels = levels.clamp(1, 1 + width.max(height).max(depth).ilog2());
    let elements = |level: u32| [width, height, depth].map(|extent| (extent >> level).max(1)).iter().product::<usize>();
    Some(((0..levels).map(elements).sum::<usize>() * layers * element_bits(format, channels as usize)).div_ceil(8))
}

/// By `CUarray_format`.
fn element_bits(format: c_uint, channels: usize) -> usize {
    match format {
        // Integers and halves, plain or normalised.
        0x01 | 0x08 | 0xc0..=0xc2 | 0xc6..=0xc8 => 8 * channels,
        0x02 | 0x09 | 0x10 | 0xc3..=0xc5 | 0xc9..=0xcb => 16 * channels,
        // BC1 and BC4, and then the other compressed formats.
        0x91 | 0x92 | 0x97 | 0x98 => 4,
        0x93..=0x9e => 8,
        // Video formats, whose colours may be subsampled; and R10G10B10A2.
        0xb0 => 12,
        0xa2 | 0xa5 => 16,
        0x9f | 0xa1 | 0xb2 | 0xb4 => 24,
        0x50 | 0xa3 | 0xa4 | 0xa6..=0xa9 => 32,
        0xb3 | 0xb5 => 48,
        0xb1 => 64,
        _ => 32 * channels,
    }
}

#[test]
fn levels_layers_and_formats_count() {
    let size = |[width, height, depth]: [usize; 3], format, flags, levels| {
        array_size(&Array3dDescriptor { width, height, depth, format, channels: 4, flags }, levels)
    };
    let (float, bc1, cubemap, sparse) = (0x20, 0x91, 0x04, 0x40);
    assert_eq!(size([100, 0, 0], float, 0, 1), Some(1600));
    assert_eq!(size([4, 4, 4], float, 0, 99), Some((64 + 8 + 1) * 16));
    assert_eq!(size([4, 4, 6], float, cubemap, 2), Some((16 + 4) * 6 * 16));
    assert_eq!(size([64, 64, 0], bc1, 0, 0), Some(2048));
    assert_eq!(size([64, 64, 0], float, sparse, 1), None);
    assert_eq!(size([usize::MAX; 3], float, 0, 1), None);
}
