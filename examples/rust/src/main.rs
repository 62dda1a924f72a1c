//! Sends batches of growing size to the GPU and back, with a new buffer for each.

use cudapool::DeviceBuffer;
use cudapool::cudarc::driver::CudaContext;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let stream = CudaContext::new(0)?.new_stream()?;
    for batch in 1..=1000 {
        let values = vec![batch; batch as usize * 16];
        // Dropping the buffer frees it in the order of its stream.
        let buffer = DeviceBuffer::<u32>::from_slice(&stream, &values)?;
        assert_eq!(buffer.to_vec()?, values);
    }

    let stats = cudapool::stats(None)?;
    println!("{} buffers from {} driver allocations", stats.allocations, stats.driver_allocations);
    Ok(())
}
