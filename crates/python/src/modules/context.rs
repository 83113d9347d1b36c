//! `hs.Context`.

use hotshoe::{BufferPlacement, BufferUsage, InvokeOptions, Policy};
use pyo3::prelude::*;

use super::{
    Buffer, Function, Instance, Invocation, Module, Optional, Results, binding::Slots, buffer::usage_from, instance_of,
};
use crate::{
    arguments::Argument,
    error::Raise,
    interrupt::{self, detached},
    model::with_progress,
    tensor::{Tensor, from_array},
};

/// Modules with their weights and state, apart from every other context's. Threads may share it.
#[pyclass(module = "hotshoe", frozen, weakref)]
pub struct Context(hotshoe::Context);

#[pymethods]
impl Context {
    #[new]
    #[pyo3(signature = (instance, policy=None))]
    fn new(instance: &Bound<PyAny>, policy: Optional) -> PyResult<Self> {
        let (py, instance) = (instance.py(), &instance_of::<Instance>(Argument::new("instance", instance))?.get().0);
        let policy = policy.map(policy_from).transpose()?.unwrap_or_default();
        detached(py, || hotshoe::Context::new(instance, &policy)).map(Self)
    }

    /// No other context of this process has it.
    #[getter]
    fn context_id(&self) -> u64 {
        self.0.context_id()
    }

    /// Compiles a module, reading its weights from the providers that were registered before it.
    fn register_module(&self, module: &Bound<PyAny>) -> PyResult<()> {
        self.register(module.py(), &[Module::from_argument(Argument::new("module", module))?])
    }

    /// Registers each in turn.
    fn register_modules(&self, modules: &Bound<PyAny>) -> PyResult<()> {
        self.register(
            modules.py(),
            &Argument::new("modules", modules).each("a list of modules", Module::from_argument)?,
        )
    }

    /// The registered module of this name, or None. Calling it runs it in this context.
    fn lookup_module_by_name(&self, name: &Bound<PyAny>) -> PyResult<Option<Module>> {
        let module = self.0.lookup_module_by_name(&Argument::new("name", name).text()?);
        Ok(module.map(|module| Module::within(module, &self.0)))
    }

    /// The function that is called `module.function`, or None.
    fn resolve_function(&self, name: &Bound<PyAny>) -> PyResult<Option<Function>> {
        Ok(self.0.resolve_function(&Argument::new("name", name).text()?).map(Function))
    }

    /// Starts a function and returns at once, unless the policy's bound has been reached.
    ///
    /// `arguments`, and the preallocated `results`, are lists or dicts by name; leave them alone until the invocation
    /// ends. It starts when its `dependencies` have ended, and fails if one of them did.
    #[pyo3(
        signature = (function, arguments, results=None, policy=None, dependencies=None),
        text_signature = "($self, function, arguments, results=None, policy=None, dependencies=())"
    )]
    fn invoke(
        &self,
        function: &Bound<PyAny>,
        arguments: &Bound<PyAny>,
        results: Optional,
        policy: Optional,
        dependencies: Optional,
    ) -> PyResult<Invocation> {
        let (py, function) = (function.py(), function_from(function)?);
        let arguments = Slots::arguments(&function).fill_from(Argument::new("arguments", arguments))?;
        let mut options = InvokeOptions::default().interrupt(interrupt::check);
        if let Some(results) = results {
            let results = Slots::results(&function).fill_from(Argument::new("results", results))?;
            // SAFETY: no slice outlives a call from Python. As with any array that NumPy fills, keeping away from the
            // bytes meanwhile is the documented duty of the caller.
            options = unsafe { options.results(results) };
        }
        if let Some(policy) = policy {
            options = options.policy(policy_from(policy)?);
        }
        if let Some(dependencies) = dependencies {
            let dependencies = Argument::new("dependencies", dependencies)
                .each("a list of invocations", |item| Ok(instance_of::<Invocation>(item)?.get().inner.clone()))?;
            options = dependencies.iter().fold(options, InvokeOptions::dependency);
        }
        let inner = detached(py, || self.0.invoke_with(&function, arguments, options))?;
        Ok(Invocation::of_call(inner, function))
    }

    /// Runs a function on this thread, and gives its results. This spares the cost of handing it to another.
    fn call(&self, function: &Bound<PyAny>, arguments: &Bound<PyAny>) -> PyResult<Results> {
        let (py, function) = (function.py(), function_from(function)?);
        let arguments = Slots::arguments(&function).fill_from(Argument::new("arguments", arguments))?;
        Results::new(py, &function, detached(py, || self.0.call_tensors(&function, &arguments, &interrupt::check))?)
    }

    /// `size` bytes of zeros.
    #[pyo3(
        signature = (size, placement=None, usage=None),
        text_signature = "($self, size, placement='heap', usage='all')"
    )]
    fn allocate(&self, size: &Bound<PyAny>, placement: Optional, usage: Optional) -> PyResult<Buffer> {
        let placement = placement.map(|placement| Argument::new("placement", placement).choice()).transpose()?;
        self.allocate_in(placement.unwrap_or(BufferPlacement::Heap), size, usage)
    }

    /// `allocate` in the host's memory.
    #[pyo3(signature = (size, usage=None), text_signature = "($self, size, usage='all')")]
    fn allocate_heap(&self, size: &Bound<PyAny>, usage: Optional) -> PyResult<Buffer> {
        self.allocate_in(BufferPlacement::Heap, size, usage)
    }

    /// `allocate` in host memory that the device can reach.
    #[pyo3(signature = (size, usage=None), text_signature = "($self, size, usage='all')")]
    fn allocate_device_visible(&self, size: &Bound<PyAny>, usage: Optional) -> PyResult<Buffer> {
        self.allocate_in(BufferPlacement::DeviceVisible, size, usage)
    }

    /// `allocate` in the device's own memory.
    #[pyo3(signature = (size, usage=None), text_signature = "($self, size, usage='all')")]
    fn allocate_device_local(&self, size: &Bound<PyAny>, usage: Optional) -> PyResult<Buffer> {
        self.allocate_in(BufferPlacement::DeviceLocal, size, usage)
    }

    /// A Tensor that this context's device can read. It is a copy only if it must be.
    fn wrap_for_input(&self, array: &Bound<PyAny>) -> PyResult<Tensor> {
        let tensor = from_array(array)?;
        detached(array.py(), || self.0.wrap_for_input(&tensor)).map(Tensor)
    }

    /// Frees the modules. What is in flight, and every later call, raises `AbortedError`.
    fn close(&self, py: Python) -> PyResult<()> {
        py.detach(|| hotshoe_cli::catch_panic(|| self.0.close())).or_raise(py)
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (_kind, _error, _traceback, /))]
    fn __exit__(&self, py: Python, _kind: Py<PyAny>, _error: Py<PyAny>, _traceback: Py<PyAny>) -> PyResult<()> {
        self.close(py)
    }

    fn __repr__(&self) -> String {
        format!("<hotshoe.Context {}>", self.0.context_id())
    }
}

impl Context {
    fn register(&self, py: Python, modules: &[hotshoe::Module]) -> PyResult<()> {
        detached(py, || with_progress(|show| self.0.register_modules_with_progress(modules, show)))
    }

    fn allocate_in(&self, placement: BufferPlacement, size: &Bound<PyAny>, usage: Optional) -> PyResult<Buffer> {
        let (py, size) = (size.py(), Argument::new("size", size).count()?);
        let usage = usage.map_or(Ok(BufferUsage::ALL), usage_from)?;
        detached(py, || self.0.allocate(size, placement, usage)).map(Buffer)
    }
}

fn function_from(function: &Bound<PyAny>) -> PyResult<hotshoe::Function> {
    Ok(instance_of::<Function>(Argument::new("function", function))?.get().0.clone())
}

fn policy_from(policy: &Bound<PyAny>) -> PyResult<Policy> {
    let py = policy.py();
    if !policy.is_instance(&crate::class(py, "Policy")?)? {
        return Err(Argument::new("policy", policy).is_not("an hs.Policy"));
    }
    let bound = policy.getattr("max_in_flight")?;
    if bound.is_none() {
        return Ok(Policy::default());
    }
    let policy = Policy::default().max_in_flight(Argument::new("max_in_flight", &bound).count()?);
    policy.validate().or_raise(py)?;
    Ok(policy)
}

/// Checks the fields of an `hs.Policy`.
#[pyfunction]
pub fn check_policy(policy: &Bound<PyAny>) -> PyResult<()> {
    policy_from(policy).map(drop)
}
