//! The one list of options. The environment names, the setter, the command's flags and docs/options.md come from it.

use super::Setting;
use super::parse::Form::{self, AutoOr, Choice, Count, Number, Path, Pinned, Share, Size, Switch, Time};

macro_rules! options {
    ($($name:ident $value_name:literal $form:expr, $default:literal, $help:literal;)*) => {
        $(#[doc = $help] pub(crate) static $name: Setting =
            Setting::new(stringify!($name), $value_name, $form, $default, $help);)*

        /// Every option.
        pub static OPTIONS: &[&Setting] = &[$(&$name),*];
    };
}

const BACKINGS: Form = Choice(&["auto", "segments", "pages"]);
const FREE_MODES: Form = Choice(&["auto", "wait", "fence", "driver"]);
const SERVERS: Form = Choice(&["pool", "driver"]);

options! {
    LIMIT "SIZE" Size, "none", "Most memory held for each device: device memory, arrays and managed memory, and under the preload unpooled memory too";
    CACHE_LIMIT "SIZE" Size, "none", "Most memory kept cached for each device";
    CACHE_BLOCKS "COUNT" Count, "none", "Most idle driver allocations kept for each device, and for pinned and for system memory";
    PINNED_LIMIT "SIZE" Size, "none", "Most pinned memory held";
    PINNED_CACHE_LIMIT "SIZE" Size, "10%", "Most pinned memory kept cached";
    SYSTEM_LIMIT "SIZE" Size, "none", "Most system memory held";
    SYSTEM_CACHE_LIMIT "SIZE" Size, "10%", "Most system memory kept cached";
    SPILL "SIZE" Pinned, "0", "When a device or its LIMIT is full, serve requests from up to this much host memory for each device, slowly, instead of failing. A percentage is of the host's memory";
    SLACK "SHARE" Share, "3%", "How far held memory may pass the peak of active memory before idle pages are stitched together or idle segments returned. 3% and 0.03 are the same";
    IDLE "TIME" AutoOr(&Time), "auto", "Give back memory that has been idle for this long, such as 30s or 5m; 0 means never. auto is about 10s for a device's memory where CONTROL is on, and otherwise never";
    CONTROL "" AutoOr(&Switch), "auto", "Run the helper thread, through which caches give way to other processes, and cudapool top, trim and set reach this one. auto is on under the preload and in Python";
    CONTROL_DIR "FOLDER" Path, "", "Where the helpers' sockets are, if not in /tmp/cudapool-UID. Processes see each other only if they use the same one";
    BACKING "BACKING" BACKINGS, "auto", "segments or pages for all device memory; auto gives pages to stream-ordered calls only";
    FREE "MODE" FREE_MODES, "auto", "How pool_free orders reuse: driver (a wait that spares graph captures), wait (a faster one, for programs that announce their captures), auto (wait under the preload, and otherwise driver) or fence (the GPU waits, the host runs on)";
    ASYNC "SERVER" SERVERS, "pool", "Who serves cudaMallocAsync under the preload: pool or driver";
    EXCLUSIVE "" Switch, "0", "Give every block a driver allocation of its own, so that any block's IPC handle opens in a process without the pool";
    EXCLUSIVE_RATIO "RATIO" Number(1.0, 1024.0), "1.5", "Reuse an exclusive block up to this many times the size asked for; 1 means the same size only";
    ZERO "" Switch, "0", "Clear every block, for programs that count on new memory being zero. Arrays are not cached, and come as the driver gives them";
    DISABLE "" Switch, "0", "Cache nothing: send every call to the driver";
    DEBUG "" Switch, "0", "Check for overruns, writes after a free, and leaks";
    DEBUG_FAIL "" Switch, "0", "With DEBUG, make any finding fail the process at its exit";
    STATS "" Switch, "0", "Print a summary at exit";
    TRACE "FILE" Path, "", "Log every allocation, free and failure to this CSV file; %p is the process id, %r the MPI rank; 0 or off means no trace";
    TRACE_STACKS "" Switch, "0", "Add a call stack to each allocation in the trace";
}
