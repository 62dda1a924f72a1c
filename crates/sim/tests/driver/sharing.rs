//! Memory that two processes share, by IPC handle or by file descriptor.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use crate::support::*;

const ROLE: &str = "CUDAPOOL_SIM_TEST_ROLE";

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq)]
struct Handle([u8; 64]);

fn export(address: u64) -> Handle {
    let mut handle = Handle([0; 64]);
    ok!(cuIpcGetMemHandle(&raw mut handle, address));
    handle
}

fn open_with(handle: Handle, flags: u32) -> Result<u64, i32> {
    // SAFETY: this is the function's signature.
    let open: extern "C" fn(&mut u64, Handle, u32) -> i32 =
        unsafe { std::mem::transmute(symbol("cuIpcOpenMemHandle_v2")) };
    let mut block = 0;
    match open(&mut block, handle, flags) {
        0 => Ok(block),
        status => Err(status),
    }
}

fn open(handle: Handle) -> Result<u64, i32> {
    open_with(handle, 1)
}

/// A second process that allocates and frees on request, and answers with numbers on its standard error.
struct Exporter(Child);

impl Exporter {
    /// In that process it serves until its input ends, and then exits.
    fn start() -> Exporter {
        if std::env::var_os(ROLE).is_none() {
            let mut command = this_test();
            command.env(ROLE, "exporter").stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
            return Exporter(command.spawn().unwrap());
        }
        for line in std::io::stdin().lines() {
            match numbers(&line.unwrap())[..] {
                [size, value] => {
                    let block = get!(cuMemAlloc_v2(size));
                    ok!(cuMemsetD8_v2(block, value, size));
                    eprintln!("{block} {}", export(block).0.map(|byte| byte.to_string()).join(" "));
                }
                [block] => eprintln!("{}", status!(cuMemFree_v2(block))),
                _ => unreachable!(),
            }
        }
        std::process::exit(0)
    }

    fn ask(&mut self, request: String) -> Vec<u64> {
        writeln!(self.0.stdin.as_mut().unwrap(), "{request}").unwrap();
        numbers(&BufReader::new(self.0.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap())
    }

    /// The block's address there, and its handle.
    fn offer(&mut self, size: u64, value: u8) -> (u64, Handle) {
        let answer = self.ask(format!("{size} {value}"));
        (answer[0], Handle(std::array::from_fn(|index| answer[index + 1] as u8)))
    }

    fn free(&mut self, block: u64) {
        assert_eq!(self.ask(block.to_string()), [0]);
    }

    fn stop(mut self) {
        assert!(self.0.wait().unwrap().success());
    }
}

fn numbers(line: &str) -> Vec<u64> {
    line.split(' ').map(|word| word.parse().unwrap()).collect()
}

#[test]
fn an_interior_pointer_exports_its_block_but_not_to_its_own_process() {
    on_device(&[], || {
        let block = get!(cuMemAlloc_v2(1024));
        assert_eq!(export(block + 512), export(block));
        assert_eq!([open(export(block)), open(Handle([0; 64]))], [Err(201), Err(1)]);
    });
}

#[test]
fn neighbours_open_and_close_on_their_own() {
    on_device(&[], || {
        let mut exporter = Exporter::start();
        let [(_, first), (_, second)] = [1, 2].map(|value| exporter.offer(5000, value));
        assert_eq!([open_with(first, 0), open_with(first, 2)], [Err(1); 2]);
        let [one, other, again] = [first, second, second].map(|handle| open(handle).unwrap());
        assert_eq!([other, again, get!(cuMemGetAddressRange_v2(0, other + 9))], [one + 5120; 3]);
        assert_eq!([status!(cuIpcCloseMemHandle(one + 1)), status!(cuMemFree_v2(one))], [1, 1]);
        assert_eq!([one, one, other].map(|block| status!(cuIpcCloseMemHandle(block))), [0, 1, 0]);
        assert_eq!(download(other, 1), [2]);

        get!(cuCtxCreate_v2(0, 0));
        assert_eq!(open(first), Err(400));
        ok!(cuIpcCloseMemHandle(other));
        assert_eq!(download(open(first).unwrap(), 1), [1]);
        exporter.stop();
    });
}

#[test]
fn an_open_block_outlives_its_free_unless_a_neighbour_keeps_it_in_use() {
    on_device(&[], || {
        let mut exporter = Exporter::start();
        exporter.offer(5000, 9);
        for (size, expected) in [(3 * MIB, 1), (5000, 2)] {
            let (block, handle) = exporter.offer(size, 1);
            let opened = open(handle).unwrap();
            exporter.free(block);
            assert_eq!(exporter.offer(size, 2).0, block);
            assert_eq!(download(opened, 1), [expected]);
        }
        exporter.stop();
    });
}

#[test]
fn a_handle_dies_with_its_block_or_its_process() {
    on_device(&[], || {
        let mut exporter = Exporter::start();
        let [(_, early), (_, late), (block, freed)] = [1, 2, 3].map(|value| exporter.offer(3 * MIB, value));
        let opened = open(early).unwrap();
        exporter.free(block);
        assert_eq!(open(freed), Err(1));
        exporter.stop();
        assert_eq!((open(late), open(early), download(opened, 1)), (Err(400), Ok(opened), vec![1]));
    });
}

#[test]
fn a_chunk_is_shared_by_file_descriptor() {
    on_device(&[], || {
        let page = get!(cuMemAddressReserve(2 * MIB, 0, 0, 0));
        let mut out = 0u64;
        if std::env::var_os(ROLE).is_some() {
            // The descriptor came as the standard input.
            let chunk = get!(cuMemImportFromShareableHandle(0, 1));
            assert_eq!(status!(cuMemExportToShareableHandle(&raw mut out, chunk, 1, 0)), 1);
            assert_eq!(status!(cuMemImportFromShareableHandle(&raw mut out, 2, 1)), 999);
            map(page, 2 * MIB, chunk);
            return ok!(cuMemcpyDtoD_v2(page + 1, page, 1));
        }
        assert_eq!(status!(cuMemExportToShareableHandle(&raw mut out, new_chunk(2 * MIB), 1, 0)), 1);
        let chunk = get!(cuMemCreate(2 * MIB, SHAREABLE_RDMA.as_ptr(), 0));
        map(page, 2 * MIB, chunk);
        ok!(cuMemsetD8_v2(page, 5, 1));
        let descriptor = get!(cuMemExportToShareableHandle(chunk, 1, 0)) as i32;
        // SAFETY: the export gave this process a new descriptor.
        let input = unsafe { <Stdio as std::os::fd::FromRawFd>::from_raw_fd(descriptor) };
        assert!(this_test().env(ROLE, "importer").stdin(input).output().unwrap().status.success());
        assert_eq!(download(page, 2), [5, 5]);
    });
}
