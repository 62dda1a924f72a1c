//! Random operations against a shadow map with one cell for each 512 bytes.

use proptest::prelude::*;

use super::node::Node;
use super::*;
use crate::base::{ALIGNMENT, Addr, Size};

const CELLS: usize = 1500;
const STREAMS: [Lane; 2] = [Lane::FIRST_STREAM, Lane(Lane::FIRST_STREAM.0 + 1)];
const LANES: [Lane; 3] = [Lane::CLEAN, STREAMS[0], STREAMS[1]];
const BASE: Addr = Addr(1 << 40);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Cell {
    Taken,
    /// The lane whose work may still touch it, and until when.
    Free(Lane, Tick),
}

#[derive(Clone, Debug)]
enum Step {
    Take(Lane, u64),
    TakePart(Lane, u64),
    Put(usize, Lane, bool),
    Settle(Lane, u64),
    Fuse(Lane),
    Cover(Lane, bool),
}

fn step() -> impl Strategy<Value = Step> {
    let (lane, stream) = (|| prop::sample::select(&LANES), || prop::sample::select(&STREAMS));
    prop_oneof![
        6 => (lane(), 1..190u64).prop_map(|(lane, cells)| Step::Take(lane, cells)),
        1 => (lane(), 0..8u64).prop_map(|(lane, skip)| Step::TakePart(lane, skip)),
        6 => (any::<usize>(), lane(), any::<bool>()).prop_map(|(which, lane, merge)| Step::Put(which, lane, merge)),
        1 => (stream(), 0..20u64).prop_map(|(lane, age)| Step::Settle(lane, age)),
        1 => lane().prop_map(Step::Fuse),
        2 => (stream(), any::<bool>()).prop_map(|(lane, works)| Step::Cover(lane, works)),
    ]
}

fn cells(node: &Node) -> std::ops::Range<usize> {
    ((node.start - BASE) / ALIGNMENT) as usize..((node.end() - BASE) / ALIGNMENT) as usize
}

/// Free ranges cover exactly the free cells, and never understate the work pending on one.
fn check(ranges: &Ranges, shadow: &[Cell]) {
    ranges.check();
    let mut covered = 0;
    for lane in LANES {
        for node in ranges.free_in(lane).map(|id| &ranges[id]) {
            covered += cells(node).len();
            for &cell in &shadow[cells(node)] {
                let Cell::Free(owner, tick) = cell else { panic!("a taken cell is in a free range") };
                assert!(owner == Lane::CLEAN || (owner == lane && tick <= node.tick));
            }
        }
    }
    assert_eq!(covered, shadow.iter().filter(|&&cell| cell != Cell::Taken).count());
    assert_eq!(ALIGNMENT * covered as u64, ranges.idle_runs().map(|run| run.1).sum::<Size>());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: prop::test_runner::RngSeed::Fixed(2), ..Default::default() })]

    #[test]
    fn placement_agrees_with_a_shadow_map(steps in prop::collection::vec(step(), 1..250)) {
        let mut ranges = Ranges::default();
        let span = ranges.add_span(BASE, ALIGNMENT * CELLS as u64, Size::ZERO);
        ranges.put(span, Lane::CLEAN, Tick::START);
        ranges.set_most_uncovered(ALIGNMENT * 400);
        let (mut shadow, mut live) = (vec![Cell::Free(Lane::CLEAN, Tick::START); CELLS], Vec::new());
        for (now, step) in (1..).map(Tick).zip(steps) {
            let mut taken = None;
            match step {
                Step::Take(lane, count) => {
                    ranges.fuse(lane, Effort::Exhaustive);
                    let size = ALIGNMENT * count;
                    let fits = [lane, Lane::CLEAN].iter().any(|&lane| ranges.free_in(lane).any(|id| ranges[id].size >= size));
                    taken = ranges.take(lane, size, Alignment::Any, Effort::Exhaustive).map(|id| (id, lane));
                    prop_assert_eq!(taken.map(|(id, _)| ranges[id].size), fits.then_some(size));
                }
                Step::TakePart(lane, skip) => {
                    let roomy = ranges.free_in(lane).find(|&id| ranges[id].size > ALIGNMENT * skip);
                    taken = roomy.map(|id| {
                        (ranges.take_part(id, ranges[id].start + ALIGNMENT * skip, ALIGNMENT), lane)
                    });
                }
                Step::Put(which, lane, merge) if !live.is_empty() => {
                    let id = live.swap_remove(which % live.len());
                    shadow[cells(&ranges[id])].fill(Cell::Free(lane, now));
                    match (merge || lane == Lane::CLEAN, which % 2) {
                        (true, 0) => ranges.put_freed(id, lane, now),
                        (true, _) => ranges.put_unrecorded(id, lane, now),
                        (false, _) => _ = ranges.put_apart(id, lane, now),
                    }
                }
                Step::Put(..) => {}
                Step::Settle(lane, age) => {
                    let finished = Tick(now.0.saturating_sub(age));
                    for cell in &mut shadow {
                        if matches!(*cell, Cell::Free(owner, tick) if owner == lane && tick <= finished) {
                            *cell = Cell::Free(Lane::CLEAN, Tick::START);
                        }
                    }
                    ranges.settle(lane, finished);
                }
                Step::Cover(lane, true) => ranges.cover(lane, now, Merging::Always),
                Step::Cover(lane, false) => ranges.uncover(lane),
                Step::Fuse(lane) => ranges.fuse(lane, Effort::Quick),
            }
            if let Some((id, lane)) = taken {
                for cell in &mut shadow[cells(&ranges[id])] {
                    prop_assert!(matches!(*cell, Cell::Free(owner, _) if owner == lane || owner == Lane::CLEAN));
                    *cell = Cell::Taken;
                }
                live.push(id);
            }
            check(&ranges, &shadow);
        }
        for id in live {
            ranges.put(id, Lane::CLEAN, Tick::START);
        }
        STREAMS.into_iter().for_each(|lane| ranges.settle(lane, Tick::END));
        let whole = ranges.take(Lane::CLEAN, ALIGNMENT * CELLS as u64, Alignment::Any, Effort::Quick);
        prop_assert!(whole.is_some_and(|id| ranges.is_whole_span(id)));
    }
}

#[test]
fn a_small_request_enters_a_huge_span_only_as_a_last_resort() {
    let mut ranges = Ranges::default();
    let span = ranges.add_span(BASE, Size::gib(1), Size::mib(128));
    ranges.put(span, Lane::CLEAN, Tick::START);
    assert!(ranges.take(Lane::CLEAN, Size::mib(2), Alignment::Any, Effort::Careful).is_none());
    assert!(ranges.take(Lane::CLEAN, Size::mib(128), Alignment::Any, Effort::Quick).is_some());
    assert!(ranges.take(Lane::CLEAN, Size::mib(2), Alignment::Any, Effort::Exhaustive).is_some());
}

#[test]
fn an_aligned_request_passes_over_what_its_padding_makes_too_small() {
    let mut ranges = Ranges::default();
    let mut add = |start: u64, size: u64| {
        let span = ranges.add_span(BASE + Size::mib(start), Size::mib(size), Size::ZERO);
        ranges.put(span, Lane::CLEAN, Tick::START);
    };
    add(1, 4);
    add(9, 6);
    let mut take = |alignment| ranges.take_from(Lane::CLEAN, Size::mib(4), alignment, Effort::Quick).map(|it| it.1);
    assert_eq!(take(Alignment::Page), Some(BASE + Size::mib(10)));
    assert_eq!(take(Alignment::Page), None);
    assert_eq!(take(Alignment::Any), Some(BASE + Size::mib(1)));
    ranges.check();
    assert_eq!(ranges.idle_runs().map(|run| run.1).collect::<Vec<_>>(), [Size::mib(1); 2]);
}

#[test]
fn frees_with_no_event_uncover_little_more_than_the_bound() {
    let (lane, bound) = (STREAMS[0], Size::mib(8));
    // The smaller ones hold no core, or one of half their size.
    for covered in [60, 100, 512].map(Size::kib) {
        let mut ranges = Ranges::default();
        ranges.set_most_uncovered(bound);
        let span = ranges.add_span(BASE, Size::gib(1), Size::ZERO);
        let rest = ranges.put(span, Lane::CLEAN, Tick::START);
        let pairs: Vec<_> = (0..500).map(|_| [covered, ALIGNMENT].map(|size| ranges.take_front(rest, size))).collect();
        pairs.iter().for_each(|&[first, _]| ranges.put_freed(first, lane, Tick(1)));
        ranges.cover(lane, Tick(1), Merging::Always);
        pairs.iter().for_each(|&[_, between]| ranges.put_unrecorded(between, lane, Tick(2)));
        ranges.check();
        assert!(ranges.uncovered(lane) <= bound, "{} beside ranges of {covered}", ranges.uncovered(lane));
    }
}
