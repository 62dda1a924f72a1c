//! Allocations of each kind, and the bytes in them.

use crate::support::*;

fn free_bytes() -> u64 {
    get!(cuMemGetInfo_v2(0))
}

#[test]
fn capacity_is_counted_in_shared_blocks() {
    on_device(&[("MEMORY", "8 MiB")], || {
        let blocks = [1, 513, MIB].map(|size| get!(cuMemAlloc_v2(size)));
        assert_eq!((blocks.map(|block| block % 512), free_bytes()), ([0; 3], 6 * MIB));
        let large = get!(cuMemAlloc_v2(4 * MIB + 1));
        for (size, code) in [(MIB, 2), (u64::MAX, 2), (0, 1), (1, 0)] {
            let mut block = 0u64;
            assert_eq!(status!(cuMemAlloc_v2(&raw mut block, size)), code);
            ok!(cuMemFree_v2(block));
        }
        assert_eq!(status!(cuMemFree_v2(large + 512)), 1);
        blocks.into_iter().chain([large]).for_each(|block| ok!(cuMemFree_v2(block)));
        assert_eq!((status!(cuMemFree_v2(large)), free_bytes()), (1, 8 * MIB));
    });
}

#[test]
fn a_reused_address_has_a_new_buffer_id() {
    on_device(&[], || {
        let block = get!(cuMemAlloc_v2(MIB));
        let id = get!(cuPointerGetAttribute(7, block + 5));
        ok!(cuMemFree_v2(block));
        assert_eq!(get!(cuMemAlloc_v2(MIB)), block);
        assert_ne!(get!(cuPointerGetAttribute(7, block)), id);
    });
}

#[test]
fn filling_the_device_costs_the_host_nothing() {
    on_device(&[], || {
        let (before, block) = (resident_bytes(), get!(cuMemAlloc_v2(80 * GIB)));
        ok!(cuMemsetD32_v2(block, 0x0403_0201, 10 * GIB));
        ok!(cuMemcpyDtoD_v2(block + 40 * GIB, block + 1, 39 * GIB));
        assert_eq!(download(block + 70 * GIB, 5), [2, 3, 4, 1, 2]);
        assert!(resident_bytes() < before + 16 * MIB);
    });
}

#[test]
fn random_fills_and_copies_match_a_plain_array() {
    const SIZE: usize = 150_000;
    on_device(&[], || {
        let mut seed = 1u64;
        let mut below = |limit: usize| {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (seed >> 33) as usize % limit
        };
        let noise: Vec<u8> = (0..SIZE).map(|_| below(256) as u8).collect();
        let block = get!(cuMemAlloc_v2(SIZE)) as usize;
        let mut model = download(block as u64, SIZE);
        assert_ne!(model[0], 0);
        for _ in 0..300 {
            let (to, from) = (below(SIZE / 2) * 2, below(SIZE));
            let size = below(SIZE - to.max(from)) & !1;
            match below(3) {
                0 => {
                    ok!(cuMemsetD16_v2(block + to, from as u16, size / 2));
                    model[to..to + size].copy_from_slice(&(from as u16).to_ne_bytes().repeat(size / 2));
                }
                1 => {
                    ok!(cuMemcpyDtoD_v2(block + to, block + from, size));
                    model.copy_within(from..from + size, to);
                }
                _ => {
                    ok!(cuMemcpyHtoD_v2(block + to, noise[from..].as_ptr(), size));
                    model[to..to + size].copy_from_slice(&noise[from..from + size]);
                }
            }
            assert!(download(block as u64, SIZE) == model);
        }
    });
}

#[test]
fn a_chunk_maps_whole_at_several_addresses() {
    on_device(&[], || {
        let (start, chunk) = (get!(cuMemAddressReserve(1024 * GIB, 0, 0, 0)), new_chunk(4 * MIB));
        assert_ne!(status!(cuMemMap(start, 2 * MIB, 0, chunk, 0)), 0);
        map(start, 4 * MIB, chunk);
        ok!(cuMemMap(start + 4 * MIB, 4 * MIB, 0, chunk, 0));
        assert_eq!(status!(cuMemsetD8_v2(start + 4 * MIB - 1, 7, 2)), 1);
        expect_violation("cannot reach");
        ok!(cuMemSetAccess(start, 8 * MIB, [1u32, 0, 3].as_ptr(), 1));
        ok!(cuMemsetD8_v2(start + 4 * MIB - 1, 7, 2));
        assert_eq!(download(start, 1), [7]);
        assert_eq!(get!(cuMemGetAddressRange_v2(0, start + 5 * MIB)), start + 4 * MIB);
        assert_eq!(status!(cuIpcGetMemHandle([0u8; 64].as_mut_ptr(), start)), 1);

        ok!(cuMemRelease(chunk));
        assert_eq!([status!(cuMemUnmap(start, 2 * MIB)), status!(cuMemAddressFree(start, 1024 * GIB))], [1, 1]);
        assert_eq!(free_bytes(), 80 * GIB - 4 * MIB);
        ok!(cuMemUnmap(start, 8 * MIB));
        ok!(cuMemAddressFree(start, 1024 * GIB));
        assert_eq!(free_bytes(), 80 * GIB);
    });
}

#[test]
fn virtual_memory_can_be_turned_off() {
    on_device(&[("VIRTUAL_MEMORY", "0")], || {
        assert_eq!(get!(cuDeviceGetAttribute(102, 0)), 0);
        assert_eq!(status!(cuMemAddressReserve([0u64].as_mut_ptr(), 2 * MIB, 0, 0, 0)), 801);
    });
}

#[test]
fn managed_memory_remembers_advice_and_attachment() {
    on_device(&[], || {
        let (block, stream) = (get!(cuMemAllocManaged(8192, 1)), new_stream());
        ok!(cuMemAdvise(block + 1, 1, 1, 0));
        assert_eq!([4096, 8192].map(|size| get!(cuMemRangeGetAttribute(4, 1, block, size))), [1, 0]);
        ok!(cuMemPrefetchAsync(block, 8192, u32::MAX, stream));
        assert_eq!(get!(cuMemRangeGetAttribute(4, 4, block, 8192)) as i32, -1);
        ok!(cuStreamAttachMemAsync(stream, block, 0, 4));
        assert_eq!(status!(cudapool_sim_launch(0, block, 1, READ)), 1);
        expect_violation("attached");
        ok!(cuStreamAttachMemAsync(stream, block, 0, 1));
        write_on(0, block);
    });
}

#[test]
fn small_pinned_blocks_share_the_portable_bit() {
    on_device(&[], || {
        let reported = |size: u64, flags: u64| get!(cuMemHostGetFlags(get!(cuMemHostAlloc(size, flags))));
        assert_eq!([0, 1, 2, 4, 7].map(|flags| reported(8192, flags)), [2, 2, 2, 6, 6]);
        assert_eq!([1, 7].map(|flags| reported(4 * MIB, flags)), [3, 7]);
    });
}

#[test]
fn pinned_memory_keeps_its_flags_and_its_limit() {
    on_device(&[("PINNED_MEMORY", "1M")], || {
        let (block, mut own) = (get!(cuMemHostAlloc(MIB, 4)), [0u8; 8]);
        assert_eq!(get!(cuMemHostGetFlags(block + 9)) & 4, 4);
        assert_eq!(status!(cuMemHostRegister_v2(own.as_mut_ptr(), 8, 0)), 2);
        ok!(cuMemFreeHost(block));
        assert_eq!([0; 2].map(|_| status!(cuMemHostRegister_v2(own.as_mut_ptr(), 8, 0))), [0, 712]);
        ok!(cuMemsetD8Async(own.as_mut_ptr(), 9, 8, 0));
        ok!(cuMemHostUnregister(own.as_mut_ptr()));
        assert_eq!(own, [9; 8]);
    });
}

#[test]
fn rows_go_into_an_array_and_come_back() {
    on_device(&[], || {
        let array = get!(cuArrayCreate_v2([4u64, 3, 1 << 32 | 1].as_ptr()));
        let (rows, mut corner) = (*b"abcdefghijkl", [0u8; 4]);
        let on_host = |address: *const u8, pitch| [0, 0, 1, address as u64, 0, 0, pitch];
        let in_array = |x, y| [x, y, 3, 0, 0, array, 0];
        ok!(cuMemcpy2D_v2([&on_host(rows.as_ptr(), 4)[..], &in_array(0, 0), &[4, 3]].concat().as_ptr()));
        ok!(cuMemcpy2D_v2([&in_array(2, 1)[..], &on_host(corner.as_mut_ptr(), 2), &[2, 2]].concat().as_ptr()));
        assert_eq!(&corner, b"ghkl");
        ok!(cuArrayDestroy(array));
        assert_eq!(free_bytes(), 80 * GIB);
    });
}
