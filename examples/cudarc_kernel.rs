//! Launches a kernel through cudarc on each kind of pooled buffer, and checks the results. It needs a GPU.

use std::error::Error;
use std::sync::Arc;

use cudapool::{
    Buffer, DeviceBuffer, Managed, Memory, Mirror, OnDevice, Pinned, PinnedBuffer, SystemBuffer, WriteCombined,
};
use cudarc::driver::{CudaContext, CudaFunction, CudaStream, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;

/// `accumulate(sums, terms, count)` does `sums[i] += terms[i]`.
const PTX: &str = "
.version 7.0
.target sm_75
.address_size 64
.visible .entry accumulate(.param .u64 sums, .param .u64 terms, .param .u32 count)
{
    .reg .pred %p;
    .reg .u32 %r<7>;
    .reg .u64 %rd<3>;
    mov.u32 %r0, %ctaid.x;
    mov.u32 %r1, %ntid.x;
    mov.u32 %r2, %tid.x;
    mad.lo.u32 %r3, %r0, %r1, %r2;
    ld.param.u32 %r4, [count];
    setp.ge.u32 %p, %r3, %r4;
    @%p ret;
    mul.wide.u32 %rd0, %r3, 4;
    ld.param.u64 %rd1, [sums];
    ld.param.u64 %rd2, [terms];
    add.u64 %rd1, %rd1, %rd0;
    add.u64 %rd2, %rd2, %rd0;
    ld.u32 %r5, [%rd1];
    ld.u32 %r6, [%rd2];
    add.u32 %r5, %r5, %r6;
    st.u32 [%rd1], %r5;
    ret;
}";
const COUNT: u32 = 1 << 18;
const LEN: usize = COUNT as usize;
const ROUNDS: u32 = 20;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

struct Work {
    streams: [Arc<CudaStream>; 2],
    accumulate: CudaFunction,
    terms: DeviceBuffer<u32>,
}

impl Work {
    /// The launches take turns on two streams, so the sums are right only if each waits for the one before.
    fn sums<K: Memory>(&self) -> Outcome<Buffer<u32, K>> {
        let mut sums = Buffer::zeroed(&self.streams[0], LEN)?;
        for stream in self.streams.iter().cycle().take(ROUNDS as usize) {
            let mut launch = stream.launch_builder(&self.accumulate);
            // SAFETY: the kernel takes two arrays of `COUNT` integers, and that count.
            unsafe { launch.arg(&mut sums).arg(&self.terms).arg(&COUNT).launch(LaunchConfig::for_num_elems(COUNT))? };
        }
        Ok(sums)
    }

    fn mirrored_sums(&self) -> Outcome<Mirror<'static, u32>> {
        let mut mirror = Mirror::zeroed(LEN)?;
        for (round, stream) in self.streams.iter().cycle().take(ROUNDS as usize).enumerate() {
            if round % 5 == 4 {
                mirror.evict()?;
            }
            let mut sums = mirror.device_mut(stream)?;
            let mut launch = stream.launch_builder(&self.accumulate);
            // SAFETY: as above.
            unsafe { launch.arg(&mut sums).arg(&self.terms).arg(&COUNT).launch(LaunchConfig::for_num_elems(COUNT))? };
        }
        Ok(mirror)
    }
}

fn check(what: &str, sums: &[u32]) -> Outcome {
    if let Some(at) = (0..LEN).find(|&at| sums[at] != at as u32 * ROUNDS) {
        return Err(format!("{what}: element {at} is {}, not {}", sums[at], at as u32 * ROUNDS).into());
    }
    println!("{what}: ok");
    Ok(())
}

fn main() -> Outcome {
    let context = CudaContext::new(0)?;
    let streams = [context.new_stream()?, context.new_stream()?];
    let accumulate = context.load_module(Ptx::from_src(PTX))?.load_function("accumulate")?;
    let terms = DeviceBuffer::from_slice(&streams[0], &Vec::from_iter(0..COUNT))?;
    terms.record_stream(&streams[1])?;
    let work = Work { streams, accumulate, terms };

    let sums = work.sums::<OnDevice>()?;
    let (mut pinned, mut system) = (PinnedBuffer::zeroed(&work.streams[0], LEN)?, SystemBuffer::zeroed(LEN)?);
    work.streams[0].memcpy_dtoh(&sums, &mut pinned)?;
    check("copy to pinned", pinned.as_slice()?)?;
    work.streams[1].memcpy_dtoh(&sums, &mut system)?;
    check("copy to system", &system)?;
    check("device", &work.sums::<OnDevice>()?.to_vec()?)?;
    check("managed", work.sums::<Managed>()?.as_slice()?)?;
    check("pinned", work.sums::<Pinned>()?.as_slice()?)?;
    check("write-combined", work.sums::<WriteCombined>()?.as_slice()?)?;
    check("mirror", work.mirrored_sums()?.host()?)?;
    Ok(context.check_err()?)
}
