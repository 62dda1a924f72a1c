//! The queues and clocks of all streams.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::{Clock, Ticket, Work};
use crate::context::Context;
use crate::driver::{PROGRESS, lock};
use crate::stream::{Stream, StreamId};
use crate::thread::spawn_callback;

/// Past this many streams with unobserved work, the oldest finished ones are taken as observed. That bounds memory
/// for a program that keeps making streams and never waits.
const MOST_TIMELINES: usize = 256;
const GATE_POLL: Duration = Duration::from_micros(100);

struct Operation {
    ticket: Ticket,
    after: Clock,
    work: Work,
}

struct Timeline {
    stream: Stream,
    /// What the stream's next operation comes after.
    clock: Clock,
    queue: VecDeque<Operation>,
    /// The host knows that the stream has finished up to here.
    observed: Ticket,
    /// A call waits for the stream up to here, so that much runs even while paused.
    demanded: Ticket,
}

#[derive(Default)]
pub struct Timelines {
    /// A stream that is not here has no work but what the host has observed.
    lines: BTreeMap<StreamId, Timeline>,
    /// The streams whose queue is not empty.
    busy: BTreeSet<StreamId>,
    /// By context id: what `cuCtxWaitEvent` put before all its later work.
    barriers: BTreeMap<u64, Clock>,
    last_ticket: Ticket,
    paused: bool,
    polling: bool,
}

impl Timelines {
    /// What a wait for this stream waits for.
    pub fn stream_clock(&self, stream: Stream) -> Clock {
        if stream.is_legacy() {
            return self.clock_of(|other| other.context == stream.context && other.blocking);
        }
        self.lines.get(&stream.id).map(|line| line.clock.clone()).unwrap_or_default()
    }

    /// All work of a context, that of its green contexts and of destroyed streams included.
    pub fn context_clock(&self, context: Context) -> Clock {
        self.clock_of(|stream| context.covers(stream.context))
    }

    fn clock_of(&self, wanted: impl Fn(&Stream) -> bool) -> Clock {
        let mut clock = Clock::default();
        self.lines.values().filter(|line| wanted(&line.stream)).for_each(|line| clock.join(&line.clock));
        clock
    }

    /// What an operation queued on `stream` now would come after.
    pub fn predecessors(&self, stream: Stream) -> Clock {
        let mut clock = self.stream_clock(stream);
        if let Some(legacy) = self.lines.get(&stream.context.legacy_stream()).filter(|_| stream.blocking) {
            clock.join(&legacy.clock);
        }
        let owner = stream.context.is_green.then(|| stream.context.owner());
        for context in owner.into_iter().chain([stream.context]) {
            self.barriers.get(&context.id).into_iter().for_each(|barrier| clock.join(barrier));
        }
        self.prune(&mut clock);
        clock
    }

    /// Puts `clock` before the stream's later work.
    pub fn order_stream(&mut self, stream: Stream, clock: &Clock) {
        let mut joined = self.predecessors(stream);
        joined.join(clock);
        self.prune(&mut joined);
        if joined.entries().next().is_some() {
            self.line(stream).clock = joined;
        }
    }

    /// Puts `clock` before all later work of the context.
    pub fn order_context(&mut self, context: Context, clock: &Clock) {
        let mut barrier = self.barriers.remove(&context.id).unwrap_or_default();
        barrier.join(clock);
        self.prune(&mut barrier);
        self.barriers.insert(context.id, barrier);
    }

    pub fn drop_barrier(&mut self, context: Context) {
        self.barriers.remove(&context.id);
    }

    pub fn next_ticket(&self) -> Ticket {
        self.last_ticket + 1
    }

    /// Queues work. `after` is the stream's [`Self::predecessors`].
    pub fn submit(&mut self, stream: Stream, after: Clock, work: Work) {
        let ticket = self.next_ticket();
        let runs_now = !self.paused && self.busy.is_empty() && !work.can_block();
        let line = self.line(stream);
        line.clock.clone_from(&after);
        line.clock.add(stream.id, ticket);
        if runs_now {
            work.finish();
        } else {
            line.queue.push_back(Operation { ticket, after, work });
            self.busy.insert(stream.id);
        }
        self.last_ticket = ticket;
        self.advance();
    }

    fn line(&mut self, stream: Stream) -> &mut Timeline {
        if self.lines.len() >= MOST_TIMELINES && !self.lines.contains_key(&stream.id) {
            let oldest = self.lines.values().take(self.lines.len() - MOST_TIMELINES / 2);
            let finished: Vec<_> =
                oldest.map(|line| &line.clock).filter(|clock| self.finished(clock)).cloned().collect();
            finished.iter().for_each(|clock| self.mark_observed(clock));
            self.forget_observed();
        }
        let observed = self.last_ticket;
        let new = || Timeline { stream, clock: Clock::default(), queue: VecDeque::new(), observed, demanded: 0 };
        self.lines.entry(stream.id).or_insert_with(new)
    }

    pub fn finished(&self, clock: &Clock) -> bool {
        let first_unfinished = |stream| Some(self.lines.get(&stream)?.queue.front()?.ticket);
        clock.entries().all(|(stream, ticket)| first_unfinished(stream).is_none_or(|first| first > ticket))
    }

    pub fn is_observed(&self, stream: StreamId, ticket: Ticket) -> bool {
        self.lines.get(&stream).is_none_or(|line| line.observed >= ticket)
    }

    /// Drops from `clock` what the host has observed, and so comes before everything.
    pub fn prune(&self, clock: &mut Clock) {
        clock.retain(|stream, ticket| !self.is_observed(stream, ticket));
    }

    /// Notes that the host has learnt that the work in `clock` has finished.
    pub fn observe(&mut self, clock: &Clock) {
        if clock.entries().next().is_some() {
            self.mark_observed(clock);
            self.forget_observed();
        }
    }

    /// Observes `clock` if it has finished.
    pub fn query(&mut self, clock: &Clock) -> bool {
        self.advance();
        let finished = self.finished(clock);
        if finished {
            self.observe(clock);
        }
        finished
    }

    fn mark_observed(&mut self, clock: &Clock) {
        for (stream, ticket) in clock.entries() {
            self.lines.entry(stream).and_modify(|line| line.observed = line.observed.max(ticket));
        }
    }

    fn forget_observed(&mut self) {
        let known = |line: &&Timeline| line.clock.entries().all(|(stream, ticket)| self.is_observed(stream, ticket));
        let idle: Vec<_> = self.lines.values().filter(known).map(|line| line.stream.id).collect();
        for stream in idle {
            self.lines.remove(&stream);
        }
        // Every operation of a context starts from a copy of its barrier.
        for barrier in self.barriers.values_mut() {
            barrier.retain(|stream, _| self.lines.contains_key(&stream));
        }
    }

    /// Lets the work in `clock`, and all that it comes after, run even while paused.
    pub fn demand(&mut self, clock: &Clock) {
        let mut wanted = clock.clone();
        for (stream, ticket) in clock.entries() {
            let queue = self.lines.get(&stream).into_iter().flat_map(|line| &line.queue);
            if let Some(last) = queue.take_while(|operation| operation.ticket <= ticket).last() {
                wanted.join(&last.after);
            }
        }
        for (stream, ticket) in wanted.entries() {
            self.lines.entry(stream).and_modify(|line| line.demanded = line.demanded.max(ticket));
        }
        self.advance();
    }

    pub fn set_paused(&mut self, paused: bool) {
        self.paused = paused;
        self.advance();
    }

    pub fn pending(&self) -> usize {
        self.lines.values().map(|line| line.queue.len()).sum()
    }

    /// Runs all that can run.
    fn advance(&mut self) {
        let mut progressed = true;
        while progressed && !self.busy.is_empty() {
            progressed = false;
            for stream in self.busy.clone() {
                while self.step(stream) {
                    progressed = true;
                }
            }
        }
    }

    /// Tries the stream's first operation, and says whether it finished.
    fn step(&mut self, stream: StreamId) -> bool {
        let Some((line, first)) = self.lines.get(&stream).and_then(|line| Some((line, line.queue.front()?))) else {
            return false;
        };
        if (self.paused && first.ticket > line.demanded) || !self.finished(&first.after) {
            return false;
        }
        match &first.work {
            Work::Calling => false,
            Work::Call(_) => {
                self.begin_call(stream);
                false
            }
            Work::Wait(word, gate) if !gate.is_open(word.read_u32()) => {
                self.poll_soon();
                false
            }
            _ => {
                self.finish_first(stream);
                true
            }
        }
    }

    fn finish_first(&mut self, stream: StreamId) {
        let queue = &mut self.lines.get_mut(&stream).expect("a busy stream has a timeline").queue;
        queue.pop_front().expect("a busy stream has work").work.finish();
        if queue.is_empty() {
            self.busy.remove(&stream);
        }
        PROGRESS.notify_all();
    }

    fn begin_call(&mut self, stream: StreamId) {
        let first = &mut self.lines.get_mut(&stream).expect("a busy stream has a timeline").queue[0];
        let Work::Call(call) = std::mem::replace(&mut first.work, Work::Calling) else { unreachable!() };
        let (ticket, after) = (first.ticket, std::mem::take(&mut first.after));
        // The function can tell the rest of the program that the stream got this far.
        self.observe(&after);
        spawn_callback(ticket, move || {
            call.run();
            let timelines = &mut lock().timelines;
            timelines.finish_first(stream);
            timelines.advance();
        });
    }

    /// The host opens a gate with a plain store, so only polling can notice.
    fn poll_soon(&mut self) {
        if std::mem::replace(&mut self.polling, true) {
            return;
        }
        std::thread::spawn(|| {
            loop {
                std::thread::sleep(GATE_POLL);
                let timelines = &mut lock().timelines;
                timelines.advance();
                timelines.polling = !timelines.busy.is_empty();
                if !timelines.polling {
                    return;
                }
            }
        });
    }
}
