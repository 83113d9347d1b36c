//! Casting and gathering on the device: the host's side of `kernel/cast.cu`.

use std::ptr;

use cudarc::driver::sys::CUfunction;
use hotshoe_tensor::{DType, Result, Tensor, ensure, lock};

use crate::{
    context::Context,
    driver::call,
    memory::{allocate, locate},
};

const PTX: &str = concat!(include_str!("../kernel/cast.ptx"), "\0");
const BLOCK_THREADS: u32 = 256;
/// Enough to fill any device. In a larger tensor each thread takes several elements.
const MAX_BLOCKS: u64 = 4096;
/// Axes of length 1 are left out, so more than this many would overflow a tensor's size.
const MAX_AXES: usize = 64;

/// A new contiguous tensor on the same device, complete on return. Block types can only be cast to themselves.
pub fn cast(tensor: &Tensor, dtype: DType) -> Result<Tensor> {
    let from = tensor.dtype();
    let plain = !from.is_quantized() && !dtype.is_quantized();
    ensure!(plain || from == dtype, Unsupported, "a CUDA device cannot cast {from} to {dtype}");
    let (context, source) = locate(tensor)?;
    let (result, target) = allocate(context, dtype, tensor.shape())?;
    match result.byte_len() {
        0 => {}
        len if from == dtype && tensor.is_contiguous() => {
            // SAFETY: both tensors are `len` bytes side by side, and outlive the wait.
            context.complete(|| unsafe { call!(context, cuMemcpyDtoDAsync_v2(target, source, len, context.stream)) })?
        }
        _ => {
            let (kernel, mut job) = (kernel(context)?, Job::new(tensor, source, dtype, target));
            let blocks = job.count.div_ceil(BLOCK_THREADS.into()).min(MAX_BLOCKS) as u32;
            let (mut arguments, stream, no_extras) = ([(&raw mut job).cast()], context.stream, ptr::null_mut());
            // SAFETY: the job is the kernel's one argument, and reaches only the two tensors, which outlive the wait.
            context.complete(|| unsafe {
                let arguments = arguments.as_mut_ptr();
                call!(
                    context,
                    cuLaunchKernel(kernel, blocks, 1, 1, BLOCK_THREADS, 1, 1, 0, stream, arguments, no_extras)
                )
            })?;
        }
    }
    Ok(result)
}

/// The driver compiles the PTX for the device on the first call, and keeps the result in its own cache.
fn kernel(context: &Context) -> Result<CUfunction> {
    let mut loaded = lock(&context.kernel);
    if let Some(kernel) = *loaded {
        return Ok(kernel);
    }
    let (mut module, mut kernel) = (ptr::null_mut(), ptr::null_mut());
    // SAFETY: each call reads one C string and writes one handle. The module is never unloaded.
    unsafe {
        call!(context, cuModuleLoadData(&mut module, PTX.as_ptr().cast()))?;
        call!(context, cuModuleGetFunction(&mut kernel, module, c"cast".as_ptr()))?;
    }
    Ok(*loaded.insert(kernel))
}

// The types below are laid out as their namesakes in the kernel.

#[repr(C)]
struct Job {
    source: u64,
    target: u64,
    count: u64,
    from: Type,
    to: Type,
    rank: u64,
    axes: [Axis; MAX_AXES],
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Axis {
    steps: u64,
    stride: i64,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Type {
    kind: Kind,
    bytes: u32,
}

#[repr(u32)]
#[derive(Clone, Copy)]
enum Kind {
    Bool,
    Unsigned,
    Signed,
    F64,
    F32,
    BF16,
    F16,
    E4M3,
    E5M2,
}

impl Job {
    /// The tensor must not be empty.
    fn new(tensor: &Tensor, source: u64, dtype: DType, target: u64) -> Self {
        let sizes = tensor.shape().iter().zip(tensor.strides()).rev();
        let mut axes: Vec<_> =
            sizes.map(|(&size, &stride)| Axis { steps: size as u64, stride: stride as i64 }).collect();
        let (from, to) = if dtype.is_quantized() {
            // Blocks move as their bytes, which are one more axis.
            axes[0].steps /= dtype.block_len() as u64;
            axes.insert(0, Axis { steps: dtype.block_bytes() as u64, stride: 1 });
            (Type::of(DType::U8), Type::of(DType::U8))
        } else if dtype == tensor.dtype() {
            let bits = Type { kind: Kind::Unsigned, ..Type::of(dtype) };
            (bits, bits)
        } else {
            (Type::of(tensor.dtype()), Type::of(dtype))
        };

        // Each axis but the outermost costs a division for every element, so neighbours that are one run are joined.
        axes.retain(|axis| axis.steps != 1);
        axes.dedup_by(|outer, inner| {
            let is_one_run = inner.stride.checked_mul(inner.steps as i64) == Some(outer.stride);
            inner.steps *= if is_one_run { outer.steps } else { 1 };
            is_one_run
        });
        let (count, rank) = (axes.iter().map(|axis| axis.steps).product(), axes.len().max(1) as u64);
        let axes = std::array::from_fn(|index| axes.get(index).copied().unwrap_or_default());
        Self { source, target, count, from, to, rank, axes }
    }
}

impl Type {
    fn of(dtype: DType) -> Self {
        let kind = match dtype {
            DType::Bool => Kind::Bool,
            DType::U8 | DType::U16 | DType::U32 | DType::U64 => Kind::Unsigned,
            DType::I8 | DType::I16 | DType::I32 | DType::I64 => Kind::Signed,
            DType::F64 => Kind::F64,
            DType::F32 => Kind::F32,
            DType::BF16 => Kind::BF16,
            DType::F16 => Kind::F16,
            DType::F8E4M3 => Kind::E4M3,
            DType::F8E5M2 => Kind::E5M2,
            _ => unreachable!("the kernel has no {dtype}"),
        };
        Self { kind, bytes: dtype.block_bytes() as u32 }
    }
}

#[cfg(test)]
mod tests {
    use hotshoe_tensor::{Memory, Storage};

    use super::*;

    #[test]
    fn a_job_has_the_fewest_axes_and_moves_blocks_as_bytes() {
        let axes = |dtype, shape: &[usize], strides: &[isize]| {
            let memory = Memory::Host(Storage::from_vec(vec![0u8; 1000]));
            let job = Job::new(&Tensor::strided(dtype, shape, strides, memory, 500).unwrap(), 0, dtype, 0);
            assert_eq!(job.count * u64::from(job.to.bytes), dtype.byte_len(shape).unwrap() as u64);
            job.axes[..job.rank as usize].iter().map(|axis| (axis.steps, axis.stride)).collect::<Vec<_>>()
        };
        assert_eq!(axes(DType::F32, &[2, 1, 3, 4], &[96, 7, 32, 8]), [(24, 8)]);
        assert_eq!(axes(DType::F32, &[2, 3], &[4, -8]), [(3, -8), (2, 4)]);
        assert_eq!(axes(DType::Q8_0, &[3, 64], &[-100, 34]), [(68, 1), (3, -100)]);
        assert_eq!(axes(DType::Q8_0, &[64], &[40]), [(34, 1), (2, 40)]);
    }
}
