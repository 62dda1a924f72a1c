//! Fuzzes the readers of requests and replies.

use std::os::fd::AsFd;

use proptest::prelude::*;
use proptest::sample::select;

use super::message::{Holding, Request, receive_reply, send_reply};
use crate::tests::{MOST_DESCRIPTORS, bytes_sent, connection, deliver, fuzzing, mutated};

fn valid(messages: &'static [&str]) -> impl Strategy<Value = Vec<u8>> {
    select(messages).prop_map(Vec::from)
}

const REQUESTS: &[&str] =
    &["reading", "snapshot", "trim", "set LIMIT=8G", "holding GPU-1f", "give-way GPU-1f", "leave GPU-1f"];
const REPLIES: &[&str] = &["ok 0 2097152 18446744073709551615 python 3", "ok {}", "ok ", "refused it is exiting"];

proptest! {
    #![proptest_config(fuzzing())]

    #[test]
    fn a_fuzzed_request_is_refused_or_read_as_sent(bytes in mutated(valid(REQUESTS)), count in 0..=MOST_DESCRIPTORS) {
        match deliver(&bytes, count, Request::receive).unwrap() {
            Ok(request) => {
                let again = bytes_sent(|socket| request.send(socket).unwrap());
                prop_assert_eq!(again.trim_ascii_end(), bytes.trim_ascii_end());
            }
            Err(_) => prop_assert!(!REQUESTS.iter().any(|valid| valid.as_bytes() == bytes)),
        }
    }

    #[test]
    fn a_fuzzed_reply_is_an_answer_only_if_it_says_so(bytes in mutated(valid(REPLIES)), count in 0..3usize) {
        let answer = deliver(&bytes, count, receive_reply).ok().and_then(Result::ok);
        prop_assert_eq!(answer.is_some(), bytes.starts_with(b"ok ") && count == 0);
        if let Some(holding) = answer.and_then(|text| Holding::parse(&text)) {
            prop_assert_eq!(Holding::parse(&holding.text()), Some(holding));
        }
    }
}

#[test]
fn a_long_reply_comes_in_a_file_unless_that_is_absurdly_large() {
    let ((sender, receiver), long) = (connection(), Ok("x".repeat(1 << 20)));
    send_reply(&sender, &long).unwrap();
    assert_eq!(receive_reply(&receiver).unwrap(), long);

    let sparse = tempfile::tempfile().unwrap();
    sparse.set_len(1 << 32).unwrap();
    sender.send(b"ok ", Some(sparse.as_fd())).unwrap();
    assert!(receive_reply(&receiver).is_err());
}
