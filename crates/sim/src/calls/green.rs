//! Green contexts. No kernel runs here, so their share of the multiprocessors is checked and then forgotten.

use super::context::{record_event, wait_event};
use super::device::MULTIPROCESSORS;
use super::stream::{NON_BLOCKING, create};
use crate::context::{Context, ContextHandle, device, slot_of};
use crate::driver::{Handle, lock, new_handle};
use crate::export::exports;
use crate::status::{Error, Out, Status, ensure, need, put, put_optional, put_with, valid};
use crate::stream::{Stream, StreamHandle};

/// `CU_DEV_RESOURCE_TYPE_SM`.
const MULTIPROCESSOR_RESOURCE: u32 = 1;
/// `CU_GREEN_CTX_DEFAULT_STREAM`, which is required.
const DEFAULT_STREAM: u32 = 1;
/// Multiprocessors are split in multiples of this.
const GROUP: u32 = 8;

/// `CUdevResource`.
#[repr(C)]
struct Resource {
    kind: u32,
    internal: [u8; 92],
    count: u32,
    smallest_group: u32,
    group_alignment: u32,
    unused: [u8; 36],
}

impl Resource {
    fn of(count: u32) -> Resource {
        let kind = if count == 0 { 0 } else { MULTIPROCESSOR_RESOURCE };
        Resource { kind, internal: [0; 92], count, smallest_group: GROUP, group_alignment: GROUP, unused: [0; 36] }
    }

    fn count(resource: Option<&Resource>) -> Status<u32> {
        Ok(need(resource.filter(|resource| resource.kind == MULTIPROCESSOR_RESOURCE))?.count)
    }
}

fn green(handle: ContextHandle) -> Status<Context> {
    let context = Context::in_slot(slot_of(handle)?)?;
    ensure(context.is_green, Error::INVALID_CONTEXT).and(Ok(context))
}

exports!(
    #[export(12040)]
    fn cuDeviceGetDevResource(number: i32, out: Out<Resource>, kind: u32) -> Status {
        device(number)?;
        valid(kind == MULTIPROCESSOR_RESOURCE)?;
        put(out, Resource::of(MULTIPROCESSORS))
    }

    #[export(12040)]
    fn cuDevSmResourceSplitByCount(
        groups: *mut Resource,
        group_count: Option<&mut u32>,
        whole: Option<&Resource>,
        rest: Out<Resource>,
        _flags: u32,
        at_least: u32,
    ) -> Status {
        let (group_count, total) = (need(group_count)?, Resource::count(whole)?);
        valid(at_least <= total)?;
        let size = at_least.max(1).next_multiple_of(GROUP).min(total);
        *group_count = if groups.is_null() { total / size } else { (total / size).min(*group_count) };
        if !groups.is_null() {
            // SAFETY: cuda.h asks for room for as many groups as were asked for.
            (0..*group_count as usize).for_each(|index| unsafe { groups.add(index).write(Resource::of(size)) });
            put_optional(rest, Resource::of(total - *group_count * size));
        }
        Ok(())
    }

    #[export(12040)]
    fn cuDevResourceGenerateDesc(out: Out<Handle>, first: Option<&Resource>, count: u32) -> Status {
        valid(count > 0 && Resource::count(first)? > 0)?;
        put(out, new_handle())
    }

    #[export(12040)]
    fn cuGreenCtxCreate(out: Out<ContextHandle>, description: Handle, number: i32, flags: u32) -> Status {
        valid(description != 0 && flags == DEFAULT_STREAM)?;
        put_with(out, || lock().create_green_context(device(number)?))
    }

    #[export(12040)]
    fn cuGreenCtxDestroy(handle: ContextHandle) -> Status {
        lock().close_green_context(green(handle)?)
    }

    #[export(12040)]
    fn cuCtxFromGreenCtx(out: Out<ContextHandle>, handle: ContextHandle) -> Status {
        put(out, green(handle)?.handle())
    }

    #[export(13000)]
    fn cuGreenCtxGetId(handle: ContextHandle, out: Out<u64>) -> Status {
        put(out, green(Context::from_handle(handle)?.handle())?.id)
    }

    #[export(12040)]
    fn cuGreenCtxRecordEvent(handle: ContextHandle, event: Handle) -> Status {
        record_event(green(handle)?, event)
    }

    #[export(12040)]
    fn cuGreenCtxWaitEvent(handle: ContextHandle, event: Handle) -> Status {
        wait_event(green(handle)?, event)
    }

    #[export(12050)]
    fn cuGreenCtxStreamCreate(out: Out<StreamHandle>, handle: ContextHandle, flags: u32, priority: i32) -> Status {
        valid(flags == NON_BLOCKING)?;
        create(out, green(handle)?, flags, priority)
    }

    #[export(12040, needs = Handles)]
    fn cuStreamGetGreenCtx(stream: StreamHandle, out: Out<ContextHandle>) -> Status {
        let stream = Stream::from_handle(stream)?;
        lock().captures.status_of(stream)?;
        put(out, stream.context.green_handle())
    }
);
