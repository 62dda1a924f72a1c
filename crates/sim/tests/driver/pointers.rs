//! Questions about pointers. The expected answers are an H100's.

use crate::support::*;

const CONTEXT: u64 = 1;
const DEVICE_POINTER: u64 = 3;
const HOST_POINTER: u64 = 4;
const P2P_TOKENS: u64 = 5;
const SYNC_MEMOPS: u64 = 6;
const MAPPING_SIZE: u64 = 18;
const MAPPING_START: u64 = 19;
const BLOCK_ID: u64 = 20;
const UNWRITTEN: u64 = 0xEEEE_EEEE_EEEE_EEEE;

fn attribute(which: u64, address: u64) -> u64 {
    get!(cuPointerGetAttribute(which, address))
}

/// What `cuPointerGetAttributes` leaves in eight bytes.
fn lenient_attribute(which: u32, address: u64) -> u64 {
    let mut out = UNWRITTEN;
    ok!(cuPointerGetAttributes(1, &raw const which, [&raw mut out].as_ptr(), address));
    out
}

fn allocators() -> [fn(u64) -> u64; 3] {
    [|size| get!(cuMemAlloc_v2(size)), |size| get!(cuMemHostAlloc(size, 0)), |size| get!(cuMemAllocManaged(size, 1))]
}

#[test]
fn each_kind_has_its_own_answers() {
    on_device(&[], || {
        let [device, pinned, managed] = allocators().map(|allocate| allocate(5000));
        let (ordered, page) = (get!(cuMemAllocAsync(5000, 0)), get!(cuMemAddressReserve(4 * MIB, 0, 0, 0)));
        map(page, 2 * MIB, get!(cuMemCreate(2 * MIB, SHAREABLE_RDMA.as_ptr(), 0)));
        let (context, pool) = (get!(cuCtxGetCurrent()), get!(cuDeviceGetDefaultMemPool(0)));
        for (name, which, expected) in [
            ("context", CONTEXT, [context, context, context, 0, 0]),
            ("memory type", 2, [2, 1, 2, 2, 2]),
            ("sync memops", SYNC_MEMOPS, [0, 0, 1, 0, 0]),
            ("legacy IPC", 10, [1, 0, 0, 0, 0]),
            ("range size", 12, [5000, 5000, 5000, 5000, 4 * MIB]),
            ("handle types", 14, [0, 0, 0, 0, 1]),
            ("RDMA", 15, [1, 0, 0, 0, 1]),
            ("access", 16, [3; 5]),
            ("memory pool", 17, [0, 0, 0, pool, 0]),
        ] {
            let found = [device, pinned, managed, ordered, page].map(|start| attribute(which, start + 4999));
            assert_eq!(found, expected, "{name}");
        }
        assert_eq!([pinned, managed, page].map(|start| get!(cuMemHostGetFlags(start))), [2, 2, 3]);
        assert_eq!(status!(cuMemHostGetFlags([0u32].as_mut_ptr(), device)), 1);
    });
}

#[test]
fn the_byte_after_a_block_is_unknown() {
    on_device(&[], || {
        let after = get!(cuMemAlloc_v2(5000)) + 5000;
        let mut out = UNWRITTEN;
        assert_eq!((status!(cuPointerGetAttribute(&raw mut out, CONTEXT, after)), out), (1, UNWRITTEN));
        assert_eq!((status!(cuMemGetAddressRange_v2(&raw mut out, 0, after)), out), (500, 0));
        let (type_of_none, ordinal_of_none) = (0xEEEE_EEEE_0000_0000, 0xEEEE_EEEE_FFFF_FFFE);
        let answers = [1, 2, 4, 9, 11, 12].map(|which| lenient_attribute(which, after));
        assert_eq!(answers, [0, type_of_none, after, ordinal_of_none, UNWRITTEN, UNWRITTEN]);
        assert_eq!(lenient_attribute(HOST_POINTER as u32, after - 1), 0);
    });
}

#[test]
fn some_questions_need_a_context() {
    on_device(&[], || {
        let (block, mut out) = (get!(cuMemHostAlloc(1, 0)), 0u64);
        ok!(cuCtxSetCurrent(0));
        assert_eq!(attribute(HOST_POINTER, block), block);
        assert_eq!(status!(cuPointerGetAttribute(&raw mut out, DEVICE_POINTER, block)), 201);
        assert_eq!(status!(cuMemHostGetFlags(&raw mut out, block)), 201);
        assert_eq!(status!(cuMemGetAddressRange_v2(&raw mut out, 0, block)), 201);
    });
}

#[test]
fn only_a_block_of_two_mebibytes_is_aligned_to_them() {
    on_device(&[], || {
        for allocate in allocators() {
            let [odd, small, large] = [1300, 3 * MIB / 2, 2 * MIB + 1].map(allocate);
            assert_eq!([odd, small, large].map(|start| start % (2 * MIB)), [0, 1536, 0]);
            assert_eq!([attribute(MAPPING_START, small), attribute(MAPPING_SIZE, large)], [odd, 4 * MIB]);
            assert_eq!(
                [small, large].map(|start| attribute(BLOCK_ID, start) == attribute(BLOCK_ID, odd)),
                [true, false]
            );
        }
    });
}

#[test]
fn sync_memops_belongs_to_one_block_and_makes_a_memset_wait() {
    on_device(&[], || {
        let [block, neighbour] = [5000; 2].map(|size| get!(cuMemAlloc_v2(size)));
        ok!(cuPointerSetAttribute([2u32].as_ptr(), SYNC_MEMOPS, block + 5));
        assert_eq!([block, neighbour].map(|start| attribute(SYNC_MEMOPS, start)), [1, 0]);
        pause();
        for (start, expected) in [(block, 0), (neighbour, NOT_READY)] {
            ok!(cuMemsetD8_v2(start, 0, 1));
            assert_eq!(status!(cuStreamQuery(0)), expected);
        }
        ok!(cuPointerGetAttribute([0u64; 2].as_mut_ptr(), P2P_TOKENS, neighbour));
        assert_eq!(attribute(SYNC_MEMOPS, neighbour), 1);

        let page = get!(cuMemAddressReserve(2 * MIB, 0, 0, 0));
        map(page, 2 * MIB, new_chunk(2 * MIB));
        assert_eq!(status!(cuPointerSetAttribute([1u32].as_ptr(), SYNC_MEMOPS, page)), 801);
    });
}

#[test]
fn rdma_can_be_turned_off() {
    on_device(&[("RDMA", "0")], || {
        assert_eq!([103, 110, 116].map(|which| get!(cuDeviceGetAttribute(which, 0))), [1, 0, 0]);
        assert_eq!(status!(cuMemCreate([0u64].as_mut_ptr(), 2 * MIB, SHAREABLE_RDMA.as_ptr(), 0)), 101);
    });
}
