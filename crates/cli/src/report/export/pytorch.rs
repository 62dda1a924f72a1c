//! A snapshot as `torch.cuda.memory._snapshot` describes it. A trace does not know the pool's segments, so each block
//! is a segment of its own.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::rc::Rc;

use super::pickle::Pickle;
use crate::report::call_sites::{frames, parts};
use crate::report::holders::Label;
use crate::trace::{Budget, Row};

/// Of each device's rows, the last so many are kept, and of its live blocks the largest. The viewer draws far fewer.
const MOST: usize = 100_000;
const SMALL_SEGMENT: u64 = 1 << 20;

const ALLOCATION: &[&str] = &["segment_alloc", "alloc"];
const FREE: &[&str] = &["free_requested", "free_completed", "segment_free"];
const FAILURE: &[&str] = &["oom"];

#[derive(Clone)]
struct Block {
    pointer: u64,
    size: u64,
    stream: u64,
    label: Rc<Label>,
}

impl Block {
    fn of(row: &Row, label: Rc<Label>) -> Self {
        Self { pointer: row.pointer, size: row.size, stream: row.stream, label }
    }
}

#[derive(Default)]
struct Device {
    live: HashMap<u64, Block>,
    /// The actions, the time and the block.
    rows: VecDeque<(&'static [&'static str], u64, Block)>,
    has_dropped_rows: bool,
}

impl Device {
    fn record(&mut self, actions: &'static [&str], time: u64, block: Block) {
        if self.rows.len() == MOST {
            self.rows.pop_front();
            self.has_dropped_rows = true;
        }
        self.rows.push_back((actions, time, block));
    }

    fn largest_live(&self) -> Vec<&Block> {
        let mut blocks: Vec<_> = self.live.values().collect();
        blocks.sort_unstable_by_key(|block| (Reverse(block.size), block.pointer));
        blocks.truncate(MOST);
        blocks
    }
}

/// Hears of each row of each trace in turn.
#[derive(Default)]
pub struct Recorder {
    /// By trace and device.
    devices: BTreeMap<(usize, u8), Device>,
    pub trace: usize,
}

impl Recorder {
    pub fn allocate(&mut self, row: &Row, label: &Rc<Label>, time: u64) {
        if let Some(device) = self.device(row.budget()) {
            device.live.insert(row.pointer, Block::of(row, label.clone()));
            device.record(ALLOCATION, time, Block::of(row, label.clone()));
        }
    }

    pub fn free(&mut self, budget: Budget, pointer: u64, time: u64) {
        if let Some(device) = self.device(budget)
            && let Some(block) = device.live.remove(&pointer)
        {
            device.record(FREE, time, block);
        }
    }

    pub fn fail(&mut self, row: &Row, label: &Label, time: u64) {
        if let Some(device) = self.device(row.budget()) {
            device.record(FAILURE, time, Block::of(row, Rc::new(label.clone())));
        }
    }

    pub fn warning(&self) -> Option<String> {
        let is_cut = self.devices.values().any(|device| device.has_dropped_rows);
        is_cut.then(|| format!("the snapshot has each device's last {MOST} rows, and as many of its live blocks"))
    }

    /// One trace's devices keep their numbers. Those of several are numbered through.
    pub fn render(&self) -> Vec<u8> {
        let number = |(index, (&(_, own), device))| (if self.trace == 0 { usize::from(own) } else { index }, device);
        let devices: BTreeMap<usize, &Device> = self.devices.iter().enumerate().map(number).collect();
        let count = devices.last_key_value().map_or(1, |(last, _)| last + 1);
        let live = devices.iter().flat_map(|(&number, it)| it.largest_live().into_iter().map(move |it| (number, it)));
        Pickle::of(|pickle| {
            pickle.dict(|pickle| {
                pickle.word("segments").list(live, segment);
                pickle.word("device_traces").list(0..count, |pickle, number| {
                    let rows = devices.get(&number).into_iter().flat_map(|device| &device.rows);
                    pickle.list(
                        rows.flat_map(|(actions, time, block)| actions.iter().map(move |&it| (it, *time, block))),
                        entry,
                    )
                })
            });
        })
    }

    /// The viewer knows no host memory.
    fn device(&mut self, budget: Budget) -> Option<&mut Device> {
        let Budget::Device(number) = budget else { return None };
        Some(self.devices.entry((self.trace, number)).or_default())
    }
}

fn entry<'p, 'a>(pickle: &'p mut Pickle<'a>, (action, time, block): (&'a str, u64, &'a Block)) -> &'p mut Pickle<'a> {
    pickle.dict(|pickle| {
        pickle.word("action").word(action).word("time_us").number(time);
        match FAILURE.contains(&action) {
            true => pickle.word("device_free").number(0),
            false => pickle.word("addr").number(block.pointer),
        };
        origin(pickle.word("size").number(block.size).word("stream").number(block.stream), &block.label)
    })
}

fn segment<'p, 'a>(pickle: &'p mut Pickle<'a>, (device, block): (usize, &'a Block)) -> &'p mut Pickle<'a> {
    pickle.dict(|pickle| {
        pickle.word("device").number(device as u64).word("address").number(block.pointer);
        for key in ["total_size", "allocated_size", "active_size", "requested_size"] {
            pickle.word(key).number(block.size);
        }
        pickle.word("segment_type").word(if block.size <= SMALL_SEGMENT { "small" } else { "large" });
        pickle.word("stream").number(block.stream).word("blocks").list([block], |pickle, block| {
            pickle.dict(|pickle| {
                pickle.word("address").number(block.pointer).word("state").word("active_allocated");
                origin(pickle.word("size").number(block.size).word("requested_size").number(block.size), &block.label)
            })
        })
    })
}

/// The entries that say whose a block is.
fn origin<'p, 'a>(pickle: &'p mut Pickle<'a>, label: &'a Label) -> &'p mut Pickle<'a> {
    let words: Vec<_> = [&*label.scope, &label.name].into_iter().filter(|text| !text.is_empty()).collect();
    pickle.word("user_metadata").text(&words.join(" / "));
    pickle.word("frames").shared("stack", &label.stack, |pickle| {
        pickle.list(frames(&label.stack), |pickle, frame| {
            let (function, place) = parts(&frame);
            let (file, line) = place.unwrap_or(("??", 0));
            pickle
                .dict(|it| it.word("name").text(function).word("filename").text(file).word("line").number(line.into()))
        })
    })
}
