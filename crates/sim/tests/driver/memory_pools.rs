//! Memory pools. The figures are those that an H200 gave.

use crate::support::*;

const RELEASE_THRESHOLD: u64 = 4;
const RESERVED: u64 = 5;
const USED: u64 = 7;
const USED_HIGH: u64 = 8;

fn figure(pool: u64, which: u64) -> u64 {
    let mut bytes = 0u64;
    ok!(cuMemPoolGetAttribute(pool, which, &raw mut bytes));
    bytes
}

fn new_pool(max_size: u64) -> u64 {
    let pinned_on_device_0 = [1, 1, 0, max_size, 0, 0, 0, 0, 0, 0, 0];
    get!(cuMemPoolCreate(pinned_on_device_0.as_ptr()))
}

fn free_bytes() -> u64 {
    get!(cuMemGetInfo_v2(0))
}

#[test]
fn a_threshold_rounds_down_and_a_trim_rounds_up() {
    on_device(&[], || {
        let (pool, before) = (get!(cuDeviceGetDefaultMemPool(0)), free_bytes());
        ok!(cuMemPoolSetAttribute(pool, RELEASE_THRESHOLD, [150 * MIB].as_ptr()));
        ok!(cuMemFreeAsync(get!(cuMemAllocAsync(200 * MIB + 1, 0)), 0));
        assert_eq!([USED, USED_HIGH, RESERVED].map(|which| figure(pool, which)), [0, 200 * MIB + 1, 224 * MIB]);
        ok!(cuStreamSynchronize(0));
        assert_eq!(figure(pool, RESERVED), 128 * MIB);
        ok!(cuMemPoolTrimTo(pool, 33 * MIB));
        assert_eq!([figure(pool, RESERVED), before - free_bytes()], [64 * MIB; 2]);
    });
}

#[test]
fn a_maximum_size_rounds_up() {
    on_device(&[], || {
        let pool = new_pool(33 * MIB);
        assert_eq!(status!(cuMemAllocFromPoolAsync([0u64].as_mut_ptr(), 64 * MIB + 1, pool, 0)), 2);
        get!(cuMemAllocFromPoolAsync(64 * MIB, pool, 0));
    });
}

#[test]
fn a_destroyed_pool_lasts_until_its_last_free() {
    on_device(&[], || {
        let (pool, before) = (new_pool(0), free_bytes());
        ok!(cuDeviceSetMemPool(0, pool));
        let block = get!(cuMemAllocAsync(1, 0));
        ok!(cuMemPoolDestroy(pool));
        assert_eq!(get!(cuDeviceGetMemPool(0)), get!(cuDeviceGetDefaultMemPool(0)));
        assert_eq!(before - free_bytes(), 32 * MIB);
        ok!(cuMemFreeAsync(block, 0));
        assert_eq!(free_bytes(), before);
    });
}
