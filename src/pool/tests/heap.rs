//! A heap by itself, with no driver.

use crate::base::{Addr, Size};
use crate::pool::store::extents::Extent;
use crate::pool::store::heap::Heap;
use crate::ranges::{Lane, NodeId, Tick};

const START: Addr = Addr(1 << 30);
const SIZE: Size = Size::mib(2);

fn add_idle_segment(heap: &mut Heap) -> NodeId {
    heap.extents.insert(START, Extent { size: SIZE, page: None, risk: Size::ZERO });
    let span = heap.ranges.add_span(START, SIZE, Size::ZERO);
    heap.ranges.put(span, Lane::CLEAN, Tick::START)
}

#[test]
fn a_segment_at_the_address_of_one_that_is_being_released_is_seen_to_be_idle() {
    let mut heap = Heap::default();
    let others = [2, 3, 4, 5].map(|at| heap.ranges.add_span(Addr(at << 30), SIZE, Size::ZERO));
    let old = add_idle_segment(&mut heap);
    assert_eq!(heap.idle().size(), SIZE);
    assert_eq!(heap.lift(old, |_| true).len(), 1);
    // The new one gets an earlier node, so a trace of the old one would have the last word.
    heap.ranges.remove_span(others[0]);
    add_idle_segment(&mut heap);
    assert_eq!(heap.idle().size(), SIZE);
}
