//! Fuzzes the readers of messages and handles.

use proptest::prelude::*;
use proptest::sample::select;

use super::handle::{Exporter, Name, Reference};
use super::message::{Message, Place};
use crate::base::{Code, Size};
use crate::driver::IpcHandle;
use crate::tests::{MOST_DESCRIPTORS, bytes_sent, deliver, fuzzing, mutated};

const NAME: Name = Name { exporter: Exporter { port: 1, token: 2 }, serial: 3 };

fn bytes_of(message: Message) -> Vec<u8> {
    bytes_sent(|socket| message.send(socket, None).unwrap())
}

fn valid_messages() -> Vec<Vec<u8>> {
    use Message::*;
    let (handle, place, size) = (NAME.handle(), Place { offset: Size(512), size: Size(1) }, Size::mib(2));
    let requests = [Open(handle), SendPage(handle, 1), Close(handle)];
    let replies =
        [Segment(place, handle), Pages(place, size), Page(size), Closed, Freed, Unknown, Failed(Code::INVALID_VALUE)];
    requests.into_iter().chain(replies).map(bytes_of).collect()
}

fn read(bytes: &[u8], descriptors: usize) -> Option<Message> {
    deliver(bytes, descriptors, |socket| Message::receive(socket).ok().map(|(message, _)| message))
}

proptest! {
    #![proptest_config(fuzzing())]

    #[test]
    fn a_fuzzed_message_is_refused_or_read_as_sent(
        bytes in mutated(select(valid_messages())),
        count in 0..=MOST_DESCRIPTORS,
    ) {
        if let Some(message) = read(&bytes, count) {
            prop_assert!(!matches!(message, Message::Failed(Code(..=0))));
            // The fields that a message does not use are sent as zeros.
            let again = bytes_of(message);
            prop_assert!(again.len() <= bytes.len());
            prop_assert!(again.iter().zip(&bytes).all(|(&again, &sent)| again == sent || again == 0));
        }
    }

    #[test]
    fn a_fuzzed_handle_names_only_what_it_holds(mut bytes in mutated(Just(NAME.handle().into()))) {
        bytes.resize(size_of::<IpcHandle>(), 0);
        let handle: IpcHandle = bytes.try_into().unwrap();
        match Reference::of(&handle) {
            Reference::Named(name) => {
                prop_assert_eq!(Name::of_words(name.words()), Some(name));
                prop_assert_eq!((&name.handle()[..16], &name.handle()[56..]), (&handle[..16], &handle[56..]));
            }
            Reference::Marked(port) => prop_assert_eq!(Exporter { port, token: 0 }.mark(handle), handle),
            Reference::Plain => prop_assert_eq!(&handle[6..8], [0, 0]),
        }
    }
}

#[test]
fn valid_messages_are_read_as_sent() {
    for bytes in valid_messages() {
        assert_eq!(read(&bytes, 0).map(bytes_of), Some(bytes));
    }
}

// The importer passes the code on, and so would have reported success with no block.
#[test]
fn a_failure_cannot_have_the_code_of_success() {
    assert!(read(&bytes_of(Message::Failed(Code(0))), 0).is_none());
}
