//! Asynchronous calls, and the results that a caller preallocates for them.

use std::{fmt, ops::Range, sync::Arc};

use hotshoe_runtime::{Checkpoint, Control, Dependency};
use hotshoe_tensor::{Memory, TensorViewMut, ensure};

use super::context::{check_arguments, with_views};
use crate::{BufferUsage, Context, Device, Function, Invocation, Policy, Result, Tensor};

/// What [`Context::invoke_with`] takes beside the arguments. Start from the default and chain what differs.
#[derive(Clone, Default)]
pub struct InvokeOptions {
    policy: Option<Policy>,
    dependencies: Vec<Dependency>,
    interrupt: Option<Arc<dyn Fn() -> Result<()> + Send + Sync>>,
    results: Option<Vec<Tensor>>,
}

impl InvokeOptions {
    /// Used in place of the context's policy, for this call.
    #[must_use]
    pub fn policy(mut self, policy: Policy) -> Self {
        self.policy = Some(policy);
        self
    }

    /// Adds an invocation, of any context, that must end first. If it fails, so does this one.
    #[must_use]
    pub fn dependency<T>(mut self, invocation: &Invocation<T>) -> Self {
        self.dependencies.push(Dependency::on(invocation));
        self
    }

    /// Asked now and then, on the calling thread, while the policy holds the call back. Its error ends the wait.
    #[must_use]
    pub fn interrupt(mut self, interrupt: impl Fn() -> Result<()> + Send + Sync + 'static) -> Self {
        self.interrupt = Some(Arc::new(interrupt));
        self
    }

    /// The tensors to write the results to, which the invocation then gives as its own. After a failure they hold
    /// anything. They must be writable, contiguous and aligned, on the CPU or a GPU, and of the results' shapes. They
    /// may share memory with the arguments, but not with each other.
    ///
    /// # Safety
    /// From when the invocation can start until it ends, nothing else may use their memory: no slice or view of it, and
    /// no other invocation, unless one of the two depends on the other.
    #[must_use]
    pub unsafe fn results(mut self, results: Vec<Tensor>) -> Self {
        self.results = Some(results);
        self
    }
}

impl fmt::Debug for InvokeOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InvokeOptions")
            .field("policy", &self.policy)
            .field("results", &self.results)
            .finish_non_exhaustive()
    }
}

impl Context {
    /// Starts `function` on another thread, and returns at once unless the policy holds it back.
    ///
    /// A wrong count, dtype, rank or fixed size fails here. The arguments are held, and may be read, until the
    /// invocation ends; those that are strided, unaligned or on another device are copied as it starts. Invocations may
    /// overlap and end in any order, unless one depends on another.
    pub fn invoke(&self, function: &Function, arguments: Vec<Tensor>) -> Result<Invocation<Vec<Tensor>>> {
        self.invoke_with(function, arguments, InvokeOptions::default())
    }

    /// [`invoke`](Self::invoke), with dependencies, a policy of its own, or preallocated results.
    pub fn invoke_with(
        &self,
        function: &Function,
        arguments: Vec<Tensor>,
        options: InvokeOptions,
    ) -> Result<Invocation<Vec<Tensor>>> {
        let InvokeOptions { policy, dependencies, interrupt, results } = options;
        self.0.check_function(function)?;
        check_arguments(function, &arguments)?;
        results
            .iter()
            .try_for_each(|results| check_results(function, results).map_err(|error| error.within(function)))?;

        let (context, function) = (self.clone(), function.clone());
        let work = move |checkpoint: Checkpoint| match results {
            None => context.call_tensors(&function, &arguments, checkpoint),
            // SAFETY: the results are checked, and whoever gave them promised that nothing else uses them now.
            Some(results) => unsafe { context.call_into(&function, arguments, results, checkpoint) },
        };
        let interrupt = || interrupt.as_ref().map_or(Ok(()), |interrupt| interrupt());
        self.0.submit(policy.as_ref(), &dependencies, &interrupt, work)
    }

    /// # Safety
    /// `results` must have passed [`check_results`], and nothing but `arguments` may use their memory.
    unsafe fn call_into(
        &self,
        function: &Function,
        mut arguments: Vec<Tensor>,
        results: Vec<Tensor>,
        checkpoint: Checkpoint,
    ) -> Result<Vec<Tensor>> {
        if results.iter().any(|result| result.device() != Device::Cpu) {
            let computed = self.call_tensors(function, &arguments, checkpoint)?;
            for ((spec, given), computed) in function.signature().results.iter().zip(&results).zip(&computed) {
                let (name, dtype, found, wanted) = (&spec.name, given.dtype(), given.shape(), computed.shape());
                ensure!(
                    found == wanted,
                    InvalidArgument,
                    "result `{name}` is {dtype}{found:?}, but for these arguments it must be {dtype}{wanted:?}"
                );
            }
            for (given, computed) in results.iter().zip(computed) {
                match given.0.memory() {
                    (Memory::Device(memory), _) => memory.write(&computed.0)?,
                    // SAFETY: these are the writable bytes of a contiguous host tensor, and the call has ended.
                    _ => computed.0.on_host()?.read_bytes(0, unsafe { host_bytes(given) })?,
                }
            }
            return Ok(results);
        }
        for argument in &mut arguments {
            // Any other argument is copied anyway.
            let is_lent = argument.device() == Device::Cpu && argument.is_contiguous();
            if is_lent && results.iter().any(|result| overlap(argument, result)) {
                *argument = Tensor::new(argument.0.view()?.to_tensor()?);
            }
        }
        with_views(&arguments, checkpoint, |arguments| {
            let views = results.iter().map(|result| {
                // SAFETY: these are the writable bytes of a contiguous host tensor, which `results` keeps alive. No
                // other result and none of the views in `arguments` covers them.
                let bytes = unsafe { host_bytes(result) };
                TensorViewMut::from_bytes(result.dtype(), result.shape(), bytes)
            });
            let mut views = views.collect::<Result<Vec<_>>>()?;
            self.0.call_into(function, arguments, &mut views, &Control::new(checkpoint))
        })?;
        Ok(results)
    }
}

/// # Safety
/// `tensor` must be writable, contiguous host memory that nothing else uses while the slice lives.
#[allow(clippy::mut_from_ref, reason = "the caller vouches for it")]
unsafe fn host_bytes(tensor: &Tensor) -> &mut [u8] {
    // SAFETY: as above.
    unsafe { std::slice::from_raw_parts_mut(tensor.0.data_ptr(), tensor.byte_len()) }
}

/// Looks at no element, since an earlier invocation may be writing them.
fn check_results(function: &Function, results: &[Tensor]) -> Result<()> {
    let signature = function.signature();
    signature.check_results(results.iter().map(|result| (result.dtype(), result.shape())))?;
    for (place, (spec, result)) in signature.results.iter().zip(results).enumerate() {
        let (name, device, dtype) = (&spec.name, result.device(), result.dtype());
        result.check_usage(BufferUsage::DISPATCH).map_err(|error| error.within(format_args!("result `{name}`")))?;
        let can_hold = matches!(device, Device::Cpu | Device::Gpu(_));
        ensure!(can_hold, InvalidArgument, "result `{name}` is on {device}, but must be on the cpu or a gpu");
        ensure!(!result.is_readonly(), InvalidArgument, "result `{name}` is read-only, but must be writable");
        ensure!(
            result.is_contiguous(),
            InvalidArgument,
            "result `{name}` has strides {:?}, but must be contiguous",
            result.strides()
        );
        let (bytes, size) = (addresses(result), dtype.block_bytes());
        let is_aligned = bytes.is_empty() || bytes.start.is_multiple_of(size);
        ensure!(is_aligned, InvalidArgument, "result `{name}` is not aligned to {size} bytes, as {dtype} must be");
        for (earlier, other) in signature.results.iter().zip(&results[..place]) {
            ensure!(!overlap(other, result), InvalidArgument, "results `{}` and `{name}` share memory", earlier.name);
        }
    }
    Ok(())
}

/// Of a contiguous tensor.
fn addresses(tensor: &Tensor) -> Range<usize> {
    let start = tensor.0.data_ptr().addr();
    // Tensors on a GPU all start their buffers, and are told apart by one stand-in address.
    start..start + if tensor.device() == Device::Cpu { tensor.byte_len() } else { tensor.byte_len().min(1) }
}

fn overlap(first: &Tensor, second: &Tensor) -> bool {
    let (first, second) = (addresses(first), addresses(second));
    first.start.max(second.start) < first.end.min(second.end)
}
