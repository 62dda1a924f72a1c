//! Events: each holds the clock of its last record.

use std::time::Instant;

use crate::context::Context;
use crate::driver::{Driver, Handle};
use crate::order::Clock;
use crate::status::{Error, Status, ensure};
use crate::stream::Stream;
use crate::violation;

pub struct Event {
    pub context: Context,
    pub timed: bool,
    pub recorded_at: Option<Instant>,
    pub clock: Clock,
    /// The capture that it was last recorded in. `clock` then counts that graph's nodes.
    pub capture: Option<u64>,
}

impl Driver {
    pub fn event(&mut self, handle: Handle) -> Status<&mut Event> {
        ensure(handle != 0, Error::INVALID_HANDLE)?;
        self.events.get_mut(&handle).ok_or_else(|| {
            violation::report(format!("event handle {handle:#x} is destroyed or was never made"));
            Error::INVALID_HANDLE
        })
    }

    /// The work that an event stands for, which must not be in a capture.
    pub fn event_clock(&mut self, handle: Handle) -> Status<Clock> {
        let event = self.event(handle)?;
        let Some(id) = event.capture else { return Ok(event.clock.clone()) };
        self.captures.invalidate(|capture| capture.id == id);
        Err(Error::CAPTURED_EVENT)
    }

    pub fn set_event(&mut self, handle: Handle, context: Context, clock: Clock, capture: Option<u64>) -> Status {
        let event = self.event(handle)?;
        ensure(event.context == context.owner(), Error::INVALID_HANDLE)?;
        (event.clock, event.capture, event.recorded_at) = (clock, capture, Some(Instant::now()));
        Ok(())
    }

    pub fn record_event(&mut self, handle: Handle, stream: Stream) -> Status {
        if let Some(capture) = self.captures.joined_by(stream)? {
            let (clock, id) = (capture.frontier(stream).clone(), capture.id);
            return self.set_event(handle, stream.context, clock, Some(id));
        }
        let clock = self.timelines.predecessors(stream);
        self.set_event(handle, stream.context, clock.clone(), None)?;
        // A record is work too: what it waited for, later work on the stream comes after.
        self.timelines.order_stream(stream, &clock);
        Ok(())
    }

    pub fn wait_event(&mut self, stream: Stream, handle: Handle) -> Status {
        let event = self.event(handle)?;
        let (clock, recorded_in, recorded) = (event.clock.clone(), event.capture, event.recorded_at.is_some());
        let waiting_in = self.captures.joined_by(stream)?.map(|capture| capture.id);
        let refusal = match (waiting_in, recorded_in) {
            (None, None) => {
                self.timelines.order_stream(stream, &clock);
                return Ok(());
            }
            (Some(_), None) if !recorded => return Ok(()),
            (Some(_), None) => Error::STREAM_CAPTURE_ISOLATION,
            (Some(one), Some(other)) if one != other => Error::STREAM_CAPTURE_MERGE,
            (_, Some(_)) if stream.is_legacy() => Error::STREAM_CAPTURE_IMPLICIT,
            (_, Some(id)) => {
                self.captures.by_id(id).ok_or(Error::CAPTURED_EVENT)?.frontier(stream).join(&clock);
                return Ok(());
            }
        };
        self.captures.invalidate(|capture| [waiting_in, recorded_in].contains(&Some(capture.id)));
        Err(refusal)
    }
}
