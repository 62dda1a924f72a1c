//! Which frame of a stack is the program's own line.

use std::borrow::Cow;

pub const SEPARATOR: &str = " < ";
/// Marks the stack of a backward pass whose own call was not seen: the frames are of an earlier allocation.
const AFTER_MARK: &str = "[backward pass after]";

/// How the files of Python's frameworks start, as a trace names them.
#[rustfmt::skip]
const PYTHON_FRAMEWORKS: &[&str] = &[
    "cudapool/", "torch/", "triton/", "cupy/", "cupyx/", "cupy_backends/", "jax/", "jaxlib/", "tensorflow/", "keras/",
    "numba/", "numba_cuda/", "cuda/", "rmm/", "cudf/", "python3.", "<frozen ", "<eval_with_key>",
];
/// How native functions start, or for a frame without a name, its library.
#[rustfmt::skip]
const NATIVE_FRAMEWORKS: &[&str] = &[
    // Allocators
    "cudapool::", "cudapool_torch::", "libcudapool", "bridge_allocate", "bridge_take", "bridge_torch_", "pool_malloc",
    "pool_allocate", "pool_cuda", "pool_redirect", "rmm::", "librmm", "operator new",
    // CUDA
    "cudaMalloc", "cudaHostAlloc", "cuMem", "cublas", "cudnn", "cufft", "curand", "cusolver", "cusparse", "nccl",
    "libcuda", "libcublas", "libcudnn", "libcufft", "libcurand", "libcusolver", "libcusparse", "libnccl", "cuda::",
    "thrust::", "cub::", "cudarc::",
    // Frameworks
    "c10::", "at::", "torch::", "caffe2::", "libc10", "libtorch", "xla::", "tsl::", "stream_executor::", "tensorflow::",
    "cudf::", "Kokkos::",
    // Languages
    "std::", "core::", "alloc::", "__", "libc.so", "libstdc++", "libpython", "ffi_", "libffi", "[backward pass",
];

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Call sites (the innermost frame that is not an allocator's, a framework's or CUDA's)")]
pub struct Rule {
    /// Also pass over the frames that contain this text, such as your own allocation helper; may be repeated
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    skip_frame: Vec<String>,
    /// Never pass over the frames that contain this text, such as torch/optim; may be repeated
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    keep_frame: Vec<String>,
}

impl Rule {
    pub fn is_default(&self) -> bool {
        self.skip_frame.is_empty() && self.keep_frame.is_empty()
    }

    pub fn is_own(&self, frame: &str) -> bool {
        let has_any = |texts: &[String]| texts.iter().any(|text| frame.contains(text));
        has_any(&self.keep_frame) || !(has_any(&self.skip_frame) || is_frameworks(frame))
    }

    /// The innermost frame, if none is the program's own.
    pub fn site(&self, stack: &str) -> String {
        let site = frames(stack).find(|frame| self.is_own(frame)).or_else(|| frames(stack).next()).unwrap_or_default();
        if stack.starts_with(AFTER_MARK) && site != AFTER_MARK { format!("{AFTER_MARK} {site}") } else { site.into() }
    }
}

/// Innermost first. Long C++ names, as earlier releases wrote them, are shortened.
pub fn frames(stack: &str) -> impl Iterator<Item = Cow<'_, str>> {
    stack.split(SEPARATOR).filter(|frame| !frame.is_empty()).map(|frame| {
        let (function, _) = parts(frame);
        // Rust has names such as `<T as Trait>::method`, with no return type to drop.
        match function.contains("::") && function.contains('<') && !function.contains(" as ") {
            true => (cudapool::shorten_function_name(function) + &frame[function.len()..]).into(),
            false => frame.into(),
        }
    })
}

/// A frame's function, and its file and line if it has them. RMM's first log has only the latter.
pub fn parts(frame: &str) -> (&str, Option<(&str, u32)>) {
    let bracketed = frame.strip_suffix(')').and_then(|open| open.split_once(" ("));
    let (function, place) = bracketed.unwrap_or(("", frame));
    let place = place.rsplit_once(':').and_then(|(file, line)| Some((file, line.parse().ok()?)));
    if place.is_some() { (function, place) } else { (frame, None) }
}

fn is_frameworks(frame: &str) -> bool {
    let (text, starts) = match parts(frame) {
        (_, Some((file, _))) if file.ends_with(".py") || file.starts_with('<') => (file, PYTHON_FRAMEWORKS),
        (function, _) => (function.trim_start_matches('<'), NATIVE_FRAMEWORKS),
    };
    starts.iter().any(|start| text.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rule(skipped: &[&str], kept: &[&str]) -> Rule {
        let owned = |texts: &[&str]| texts.iter().map(ToString::to_string).collect();
        Rule { skip_frame: owned(skipped), keep_frame: owned(kept) }
    }

    #[test]
    fn a_site_is_the_innermost_frame_of_the_programs_own() {
        let vector = "void thrust::detail::vector_base<float, thrust::device_allocator<float> >::resize (vector.inl:9)";
        for (stack, site) in [
            ("forward (torch/nn/linear.py:1) < __call__ (net.py:2) < main (net.py:3)", "__call__ (net.py:2)"),
            ("[backward pass] < backward (torch/_tensor.py:1) < step (a.py:2)", "step (a.py:2)"),
            ("[backward pass after] < step (a.py:2)", "[backward pass after] step (a.py:2)"),
            (&format!("libcudart.so.12+0x10 < {vector} < grow (a.cu:4) < main"), "grow (a.cu:4)"),
            (vector, "thrust::detail::vector_base<...>::resize (vector.inl:9)"),
            ("<cudapool::Buffer<T> as Clone>::clone < <app::Net as Clone>::clone", "<app::Net as Clone>::clone"),
            ("alloc.cu:20", "alloc.cu:20"),
            ("", ""),
        ] {
            assert_eq!(rule(&[], &[]).site(stack), site);
        }
    }

    #[test]
    fn the_user_changes_the_rule() {
        let stack = "zeros (torch/optim/adam.py:1) < make (util.py:2) < step (train.py:3)";
        assert_eq!(rule(&["util.py"], &[]).site(stack), "step (train.py:3)");
        assert_eq!(rule(&[".py"], &["torch/optim"]).site(stack), "zeros (torch/optim/adam.py:1)");
    }
}
