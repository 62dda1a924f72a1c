//! What the unit tests of several layers share: their seed, and the means of fuzzing a socket's reader.

use std::io::{IoSlice, Read};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, sendmsg};

use crate::base::socket::Socket;

pub const MOST_DESCRIPTORS: usize = 8;

/// 1 in CI. scripts/long-test counts it up.
pub fn round() -> u64 {
    std::env::var("CUDAPOOL_TEST_ROUND").map_or(1, |round| round.parse().unwrap())
}

pub fn fuzzing() -> ProptestConfig {
    ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(round()), failure_persistence: None, ..Default::default() }
}

/// A valid message after a few edits, or none.
pub fn mutated(valid: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![any::<u8>(), prop::sample::select(b"\0\x01\xff =9-".as_slice())];
    (valid, prop::collection::vec((0..8, any::<Index>(), byte), 0..4)).prop_map(|(mut bytes, edits)| {
        for (edit, place, byte) in edits {
            let at = place.index(bytes.len() + 1);
            match edit {
                0 => bytes.truncate(at),
                1 => bytes.insert(at, byte),
                2 => bytes.resize(place.index(20_000), byte),
                3 => bytes.iter_mut().skip(at).take(8).for_each(|it| *it = byte),
                _ => bytes.iter_mut().skip(at).take(1).for_each(|it| *it = byte),
            }
        }
        bytes
    })
}

/// Two sockets that are connected to each other.
pub fn connection() -> (Socket, Socket) {
    let folder = tempfile::tempdir().unwrap();
    let address = SocketAddrUnix::new(folder.path().join("socket")).unwrap();
    let listener = Socket::listen(&address).unwrap();
    (Socket::connect(&address, SocketFlags::NONBLOCK).unwrap(), listener.accept().unwrap())
}

/// Has `read` receive `bytes` with so many descriptors, all of which it must close. A read from one would never end.
pub fn deliver<T>(bytes: &[u8], descriptors: usize, read: impl FnOnce(&Socket) -> T) -> T {
    let ((sender, receiver), (mut kept, sent)) = (connection(), UnixStream::pair().unwrap());
    let (copies, mut space) =
        (vec![sent.as_fd(); descriptors], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))]);
    let mut attached = SendAncillaryBuffer::new(&mut space);
    assert!(descriptors == 0 || attached.push(SendAncillaryMessage::ScmRights(&copies)));
    sendmsg(&sender, &[IoSlice::new(bytes)], &mut attached, SendFlags::empty()).unwrap();
    drop(sent);
    let result = read(&receiver);
    // A tool that lists this process's descriptors delays a close for a moment. A leak is for good.
    kept.set_read_timeout(Some(Duration::from_secs(2))).unwrap();
    assert_eq!(kept.read(&mut [0]).ok(), Some(0), "a descriptor has leaked");
    result
}

/// What `write` sends.
pub fn bytes_sent(write: impl FnOnce(&Socket)) -> Vec<u8> {
    let ((sender, receiver), mut bytes) = (connection(), vec![0; 32 << 10]);
    write(&sender);
    let (length, _) = receiver.receive_up_to(&mut bytes).unwrap();
    bytes[..length].into()
}
