//! Fills and reads memory of any kind, without waiting for the program's streams.

use crate::base::{Addr, Code, Error, Kind, Result, Size};
use crate::pool::order::context::Context;
use crate::source::Source;

/// `CU_MEM_ATTACH_HOST`.
const ATTACH_HOST: u32 = 2;
/// How much device memory is copied to the host at a time.
const CHUNK: Size = Size::mib(4);
const PIECE: usize = Size::kib(4).0 as usize;

#[derive(Clone, Copy)]
pub struct Span {
    pub start: Addr,
    pub size: Size,
}

/// The way to one allocation's bytes: through a context, or with none by the host itself.
/// Its users pass spans of that allocation which no correct program is using.
pub struct Access<'a>(Option<&'a Context>);

impl Access<'_> {
    pub fn with(
        context: Option<&Context>,
        source: Source,
        allocation: Span,
        work: impl FnOnce(&Access) -> Result<()>,
    ) -> Result<()> {
        let Some(context) = context else { return work(&Access(None)) };
        let _entered = context.enter()?.ok_or_else(|| Error::new(Code::CONTEXT_DESTROYED, "the context is gone"))?;
        let attach = |flags| {
            context.run_now(|stream| context.driver.reset_managed(allocation.start, allocation.size, flags, stream))
        };
        match source {
            // Some devices forbid the host to touch managed memory that is attached anywhere else.
            Source::Managed(flags) => attach(ATTACH_HOST).and_then(|()| work(&Access(None)).and(attach(flags))),
            _ => work(&Access((source.kind() == Kind::Device).then_some(context))),
        }
    }

    pub fn fill(&self, Span { start, size }: Span, byte: u8) -> Result<()> {
        match self.0 {
            // SAFETY: the span is the debug mode's to write, and the call waits for the fill.
            Some(context) => context.run_now(|stream| unsafe { context.driver.fill(start, size, byte, stream) }),
            None => {
                // SAFETY: the span is the debug mode's to write, and the host can reach it.
                unsafe { (start.0 as *mut u8).write_bytes(byte, size.0 as usize) };
                Ok(())
            }
        }
    }

    /// How many bytes are not `byte`, and the address of the first.
    pub fn differences(&self, span: Span, byte: u8) -> Result<Option<(u64, Addr)>> {
        let (mut count, mut first) = (0, None);
        let (mut copy, clean) = (vec![0u8; span.size.min(CHUNK).0 as usize], [byte; PIECE]);
        for start in (span.start.0..(span.start + span.size).0).step_by(CHUNK.0 as usize).map(Addr) {
            let chunk = &mut copy[..CHUNK.min(span.start + span.size - start).0 as usize];
            self.read(start, chunk)?;
            let pieces = chunk.chunks(PIECE).zip((start.0..).step_by(PIECE));
            for (piece, start) in pieces.filter(|(piece, _)| **piece != clean[..piece.len()]) {
                first =
                    first.or_else(|| piece.iter().position(|&found| found != byte).map(|at| Addr(start + at as u64)));
                count += piece.iter().filter(|&&found| found != byte).count() as u64;
            }
        }
        Ok(first.map(|first| (count, first)))
    }

    fn read(&self, from: Addr, to: &mut [u8]) -> Result<()> {
        let (size, to) = (to.len(), to.as_mut_ptr());
        match self.0 {
            Some(context) => {
                // SAFETY: both ranges are valid, and the call waits for the copy.
                context.run_now(|on| unsafe { context.driver.copy(Addr(to as _), from, Size(size as _), on) })
            }
            None => {
                // SAFETY: both ranges are valid, and the host can reach them.
                unsafe { to.copy_from_nonoverlapping(from.0 as *const u8, size) };
                Ok(())
            }
        }
    }
}
