//! The public context.

use std::{fmt, sync::Arc};

use hotshoe_runtime::{Checkpoint, Control};
use hotshoe_tensor::TensorView as HostView;

use crate::{
    Buffer, BufferPlacement, BufferUsage, Device, Function, Instance, Module, Policy, Progress, Result, Stage, Tensor,
    TensorView,
};

/// Runs the functions of the modules registered in it. Its weights and state are its own, and its clones share them.
///
/// ```no_run
/// use hotshoe::{Context, Instance, Module, ModuleOptions, Policy, Settings, Tensor};
///
/// let context = Context::new(&Instance::new(None, &Settings::default())?, &Policy::default())?;
/// context.register_module(&Module::load("model.onnx", &ModuleOptions::default())?)?;
/// let main = context.resolve_function("model.main").expect("every ONNX module has it");
/// let input = Tensor::from_vec(vec![1f32, 2.0], &[1, 2])?;
///
/// let now = context.call(&main, &[input.view()])?;
/// let later = context.invoke(&main, vec![input])?;
/// assert_eq!(later.result()?[0].shape(), now[0].shape());
/// # Ok::<(), hotshoe::Error>(())
/// ```
#[derive(Clone)]
pub struct Context(pub(crate) Arc<hotshoe_runtime::Context>);

impl Context {
    /// A context with no modules.
    pub fn new(instance: &Instance, policy: &Policy) -> Result<Self> {
        let context =
            hotshoe_runtime::Context::new(instance.backend.clone(), instance.settings().clone(), policy.clone());
        Ok(Self(Arc::new(context?)))
    }

    /// Differs from that of every other context in this process.
    pub fn context_id(&self) -> u64 {
        self.0.id()
    }

    /// Reads and packs the module's weights, so that its functions can run here. No two models may share a name.
    pub fn register_module(&self, module: &Module) -> Result<()> {
        self.register_modules(std::slice::from_ref(module))
    }

    /// Registers all of `modules`, in order, or none of them.
    pub fn register_modules(&self, modules: &[Module]) -> Result<()> {
        self.register_modules_with_progress(modules, &|_| Ok(()))
    }

    /// Like [`Context::register_modules`], and reports progress on the calling thread. Its error ends the work.
    pub fn register_modules_with_progress(
        &self,
        modules: &[Module],
        progress: &dyn Fn(Progress) -> Result<()>,
    ) -> Result<()> {
        let modules: Vec<_> = modules.iter().map(|module| module.0.clone()).collect();
        self.0.register(&modules, &|name, done, total| progress(Progress { stage: Stage::Load, name, done, total }))
    }

    /// The registered module of this name, if there is one.
    pub fn lookup_module_by_name(&self, name: &str) -> Option<Module> {
        self.0.modules().into_iter().find(|module| module.name() == name).map(Module)
    }

    /// The function that `module.function` names, if there is one. A module's name may itself have dots.
    pub fn resolve_function(&self, name: &str) -> Option<Function> {
        let (module, function) = name.rsplit_once('.')?;
        self.lookup_module_by_name(module)?.lookup_function_by_name(function)
    }

    /// Runs `function` to its end on this thread. The policy's bound does not count such calls.
    ///
    /// A wrong count, dtype, rank or fixed size is an error that names the argument.
    pub fn call(&self, function: &Function, arguments: &[TensorView]) -> Result<Vec<Tensor>> {
        self.call_with_interrupt(function, arguments, &|| Ok(()))
    }

    /// [`call`](Self::call), asking `interrupt` between ops. Its error ends the call.
    pub fn call_with_interrupt(
        &self,
        function: &Function,
        arguments: &[TensorView],
        interrupt: &dyn Fn() -> Result<()>,
    ) -> Result<Vec<Tensor>> {
        if !self.keeps_results(function)?
            && let Some(views) = arguments.iter().map(TensorView::in_place).collect::<Option<Vec<_>>>()
        {
            return self.call_on_host(function, &views, interrupt);
        }
        self.call_tensors(function, &arguments.iter().map(TensorView::owned).collect::<Result<Vec<_>>>()?, interrupt)
    }

    fn call_on_host(&self, function: &Function, arguments: &[HostView], interrupt: Checkpoint) -> Result<Vec<Tensor>> {
        let results = self.0.call(function, arguments, &Control::new(interrupt))?;
        Ok(results.into_iter().map(Tensor::new).collect())
    }

    /// [`call_with_interrupt`](Self::call_with_interrupt) for tensors with any strides, device and usage, which are
    /// treated as [`invoke`](Self::invoke) treats them.
    #[doc(hidden)]
    pub fn call_tensors(
        &self,
        function: &Function,
        arguments: &[Tensor],
        interrupt: &dyn Fn() -> Result<()>,
    ) -> Result<Vec<Tensor>> {
        check_arguments(function, arguments)?;
        let is_resident = |tensor: &Tensor| tensor.device() != Device::Cpu && self.0.backend().holds(&tensor.0);
        let keeps_results = self.keeps_results(function)?;
        if !keeps_results && !arguments.iter().any(is_resident) {
            return with_views(arguments, interrupt, |views| self.call_on_host(function, views, interrupt));
        }
        let readable = |tensor: &Tensor| {
            let copy = if is_resident(tensor) { None } else { readable_copy(tensor, interrupt)? };
            Ok(copy.unwrap_or_else(|| tensor.clone()).0)
        };
        let results =
            self.0.call_resident(function, &arguments.iter().map(readable).collect::<Result<Vec<_>>>()?, interrupt)?;
        results
            .into_iter()
            .map(|result| if keeps_results { Ok(result) } else { result.on_host() }.map(Tensor::new))
            .collect()
    }

    /// Whether the results of `function` stay on a GPU.
    fn keeps_results(&self, function: &Function) -> Result<bool> {
        Ok(self.0.options(function)?.gpu().external_tensors)
    }

    /// A buffer of `size` zero bytes.
    pub fn allocate(&self, size: usize, placement: BufferPlacement, usage: BufferUsage) -> Result<Buffer> {
        self.0.check_open()?;
        Buffer::new(self.0.backend(), size, placement, usage)
    }

    /// [`allocate`](Self::allocate) in the host's ordinary memory.
    pub fn allocate_heap(&self, size: usize, usage: BufferUsage) -> Result<Buffer> {
        self.allocate(size, BufferPlacement::Heap, usage)
    }

    /// [`allocate`](Self::allocate) in the host's memory, where the device can reach it.
    pub fn allocate_device_visible(&self, size: usize, usage: BufferUsage) -> Result<Buffer> {
        self.allocate(size, BufferPlacement::DeviceVisible, usage)
    }

    /// [`allocate`](Self::allocate) in the device's own memory.
    pub fn allocate_device_local(&self, size: usize, usage: BufferUsage) -> Result<Buffer> {
        self.allocate(size, BufferPlacement::DeviceLocal, usage)
    }

    /// `tensor` itself if the device can read it in place, and otherwise a copy that it can.
    pub fn wrap_for_input(&self, tensor: &Tensor) -> Result<Tensor> {
        self.0.check_open()?;
        tensor.check_usage(BufferUsage::DISPATCH)?;
        let backend = self.0.backend();
        if backend.holds(&tensor.0) {
            return Ok(tensor.clone());
        }
        let on_host = readable_copy(tensor, &|| Ok(()))?.unwrap_or_else(|| tensor.clone());
        if backend.host().is_none() { Ok(on_host) } else { backend.join(&[on_host.0], tensor.shape()).map(Tensor::new) }
    }

    /// Frees the modules, even while clones live. What is in flight stops at its next op, and it and every later call
    /// fail with `Aborted`.
    pub fn close(&self) {
        self.0.close();
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("context_id", &self.context_id()).finish_non_exhaustive()
    }
}

/// Checks what can be checked without reading or copying an element.
pub(super) fn check_arguments(function: &Function, arguments: &[Tensor]) -> Result<()> {
    let (signature, types) = (function.signature(), arguments.iter().map(|tensor| (tensor.dtype(), tensor.shape())));
    signature.check_arguments(types).map_err(|error| error.within(function))?;
    for (spec, argument) in signature.arguments.iter().zip(arguments) {
        let allowed = argument.check_usage(BufferUsage::DISPATCH);
        allowed.map_err(|error| error.within(format_args!("{function}: argument `{}`", spec.name)))?;
    }
    Ok(())
}

/// Lends `call` the arguments as contiguous, aligned host memory.
pub(super) fn with_views<T>(
    arguments: &[Tensor],
    interrupt: Checkpoint,
    call: impl FnOnce(&[HostView]) -> Result<T>,
) -> Result<T> {
    let copies = arguments.iter().map(|tensor| readable_copy(tensor, interrupt)).collect::<Result<Vec<_>>>()?;
    let views = copies.iter().zip(arguments).map(|(copy, given)| copy.as_ref().unwrap_or(given).0.view());
    call(&views.collect::<Result<Vec<_>>>()?)
}

/// A contiguous, aligned copy on the host, unless `tensor` is all that already.
fn readable_copy(tensor: &Tensor, interrupt: Checkpoint) -> Result<Option<Tensor>> {
    if tensor.device() != Device::Cpu {
        return tensor.to_device_with_interrupt(Device::Cpu, interrupt).map(Some);
    }
    if tensor.is_contiguous() && tensor.0.view()?.is_aligned() {
        return Ok(None);
    }
    Ok(Some(Tensor::new(tensor.0.dense()?)))
}
