use cudapool::*;

use crate::support::{active, calls, launch, with_streams};

#[test]
fn a_group_keeps_its_memory_and_frees_it_after_one_wait() {
    with_streams(|stream, _| {
        let group = Group::new();
        let request = Request::new().group(&group);
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..10).for_each(|_| drop(request.zeroed::<u8, OnDevice>(stream, 512).unwrap())));
            }
        });
        drop(request.system::<u8>(512)?);
        let survivor: DeviceBuffer<u8> = request.copy_of(stream, &[8; 512])?;
        assert_eq!((group.usage().blocks, active(Kind::Device)), (42, 41 * 512));
        // The wait frees one byte.
        let waits = calls(c"cuMemFree");
        drop(group);
        assert_eq!((calls(c"cuMemFree") - waits, active(Kind::Device)), (1, 512));
        assert_eq!(survivor.to_vec()?, [8; 512]);
        Ok(())
    });
}

#[test]
fn a_group_ended_on_one_stream_respects_its_members_streams() {
    with_streams(|own, other| {
        let group = Group::new();
        let member: DeviceBuffer<u8> = Request::new().group(&group).zeroed(other, 512)?;
        launch(other, member.address(), 512);
        drop(member);
        assert!(group.free(DeviceBuffer::<u8>::zeroed(own, 1)?).is_err());
        let waits = calls(c"cuCtxSynchronize");
        group.finish_on(own)?;
        assert_eq!(calls(c"cuCtxSynchronize"), waits);
        let _next = [DeviceBuffer::<u8>::zeroed(own, 512)?, DeviceBuffer::zeroed(own, 512)?];
        Ok(())
    });
}

#[test]
fn a_tensors_failure_names_its_type_and_shape() {
    with_streams(|stream, _| {
        let group = Group::with_limit(100);
        let tensor = |shape, index, count| {
            Request::new().group(&group).tensor::<i16, Pinned>(stream, shape, Shard { index, count })
        };
        assert_eq!(tensor(&[], 0, 1)?.len(), 1);
        assert_eq!(tensor(&[usize::MAX, 9, 0], 0, 1)?.len(), 0);
        assert_eq!(tensor(&[6, 5], 2, 3)?.shape(), [2, 5]);
        for (error, code, start) in [
            (tensor(&[7, 5], 0, 2), Code::INVALID_VALUE, "tensor shard 0 of 2 of i16[7, 5]: a first dimension"),
            (tensor(&[6], 3, 3), Code::INVALID_VALUE, "tensor shard 3 of 3 of i16[6]: the shard's index"),
            (tensor(&[6], 0, 0), Code::INVALID_VALUE, "tensor shard 0 of 0 of i16[6]: the shard's index"),
            (tensor(&[8, 8], 0, 1), Code::OUT_OF_MEMORY, "tensor i16[8, 8]: out of memory"),
            (tensor(&[1; 33], 0, 1), Code::INVALID_VALUE, "a tensor of i16 has at most 32"),
        ] {
            let error = error.unwrap_err();
            assert!(error.code() == code && error.message().starts_with(start), "{error}");
        }
        Ok(())
    });
}
