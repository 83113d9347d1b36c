//! A context: modules linked to one back end, each with state of its own.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    process,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use hotshoe_params::Provider;
use hotshoe_tensor::{Result, Tensor, TensorView, TensorViewMut, ensure, error};

use crate::{
    Backend, CacheReport, Checkpoint, CompileOptions, Control, Dependency, Function, Invocation, Keepsakes, Linked,
    Linking, Module, Policy, Promise, Settings, lock, module::ModelModule, queue::Queue, supply::supply,
};

/// Told a module's name, the bytes of its weights that are packed, and the bytes in all.
pub type LinkProgress<'a> = &'a dyn Fn(&str, u64, u64) -> Result<()>;

/// Runs the functions of the modules that are registered in it.
///
/// Nothing of a caller's is run or dropped under its locks, since that may take other locks, such as Python's.
pub struct Context {
    id: u64,
    backend: Arc<dyn Backend>,
    settings: Settings,
    policy: Policy,
    /// In order of registration.
    modules: Mutex<Vec<Registered>>,
    /// Workers hold the queue itself and never this lock, so a forked process can always replace it.
    queue: Mutex<Option<Arc<Queue>>>,
    /// How many calls are running, and above bit 32 the process in which they are.
    running: AtomicU64,
    closed: AtomicBool,
}

struct Registered {
    module: Module,
    /// A module of parameters has none.
    linked: Option<Link>,
}

#[derive(Clone)]
struct Link {
    functions: Arc<dyn Linked>,
    options: Arc<CompileOptions>,
    keepsakes: Keepsakes,
}

impl Context {
    /// An empty context. `settings` apply to the modules that have none of their own.
    pub fn new(backend: Arc<dyn Backend>, settings: Settings, policy: Policy) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        policy.validate()?;
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let (modules, queue, running, closed) = Default::default();
        Ok(Self { id, backend, settings, policy, modules, queue, running, closed })
    }

    /// Differs from that of every other context in this process.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// What runs its functions.
    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    /// Links `modules` in order and adds them all, or fails and adds none.
    pub fn register(&self, modules: &[Module], progress: LinkProgress) -> Result<()> {
        self.check_open()?;
        let mut providers: Vec<Provider> = Vec::new();
        let earlier = self.modules();
        check_names(earlier.iter(), modules)?;
        let mut added = Vec::new();
        for (place, module) in earlier.iter().chain(modules).enumerate() {
            let is_new = place >= earlier.len();
            let mut linked = None;
            match module {
                Module::Parameters(more) => providers.extend_from_slice(more),
                Module::Model(model) if is_new => linked = Some(self.link(model, &providers, progress)?),
                Module::Model(_) => {}
            }
            added.extend(is_new.then(|| Registered { module: module.clone(), linked }));
        }
        // Another thread may have closed the context, or taken a name, meanwhile.
        let mut registered = lock(&self.modules);
        self.check_open()?;
        check_names(registered.iter().map(|entry| &entry.module), modules)?;
        registered.append(&mut added);
        Ok(())
    }

    /// What is registered, in order.
    pub fn modules(&self) -> Vec<Module> {
        lock(&self.modules).iter().map(|entry| entry.module.clone()).collect()
    }

    /// Runs `function` on this thread. Arguments that are not aligned are copied.
    pub fn call(&self, function: &Function, arguments: &[TensorView], control: &Control) -> Result<Vec<Tensor>> {
        self.run(function, arguments, control, |linked, arguments, control| {
            linked.call(function.ordinal, arguments, control)
        })
    }

    /// [`call`](Self::call) on a GPU, for arguments that are there or are dense on the host. The results stay there.
    pub fn call_resident(
        &self,
        function: &Function,
        arguments: &[Tensor],
        checkpoint: Checkpoint,
    ) -> Result<Vec<Tensor>> {
        let _running = self.enter()?;
        let linked = self.linked(function)?.functions;
        let types = arguments.iter().map(|argument| (argument.dtype(), argument.shape()));
        function.signature().check_arguments(types).map_err(|error| error.within(function))?;
        catch_panic(|| {
            linked.call_resident(function.ordinal, arguments, &|| self.check_open().and_then(|()| checkpoint()))
        })
    }

    /// [`call`](Self::call), into `results`, which must be aligned.
    pub fn call_into(
        &self,
        function: &Function,
        arguments: &[TensorView],
        results: &mut [TensorViewMut],
        control: &Control,
    ) -> Result<()> {
        let types = results.iter().map(|result| (result.dtype(), result.shape()));
        function.signature().check_results(types).map_err(|error| error.within(function))?;
        self.run(function, arguments, control, |linked, arguments, control| {
            linked.call_into((function.ordinal, function.signature()), arguments, results, control)
        })
    }

    /// Has a worker thread do `work` once `dependencies` have ended. `work` is to ask its checkpoint between ops.
    ///
    /// It first waits until `policy`, or else the context's own, allows one more; an error from `interrupt` ends that.
    pub fn submit<T: Send + Sync + 'static>(
        &self,
        policy: Option<&Policy>,
        dependencies: &[Dependency],
        interrupt: Checkpoint,
        work: impl FnOnce(Checkpoint) -> Result<T> + Send + 'static,
    ) -> Result<Invocation<T>> {
        let policy = policy.unwrap_or(&self.policy);
        policy.validate()?;
        Invocation::start(&self.queue()?, policy, dependencies, interrupt, work)
    }

    /// An invocation whose work the caller sees to. It waits for `policy` as [`submit`](Self::submit) does.
    pub fn promise<T>(&self, policy: &Policy, interrupt: Checkpoint) -> Result<Promise<T>> {
        Promise::new(&self.queue()?, policy, interrupt)
    }

    /// Fails unless this context can run `function`.
    pub fn check_function(&self, function: &Function) -> Result<()> {
        self.linked(function).map(drop)
    }

    /// The settings that `function` runs with.
    pub fn options(&self, function: &Function) -> Result<Arc<CompileOptions>> {
        Ok(self.linked(function)?.options)
    }

    /// What the weight cache and the program cache have done for the module of `function`.
    pub fn cache_reports(&self, function: &Function) -> Result<[CacheReport; 2]> {
        let Keepsakes { weights, programs, .. } = self.linked(function)?.keepsakes;
        Ok([weights.report(), programs.report()])
    }

    /// As [`Linked::host_operators`].
    pub fn host_operators(&self, function: &Function) -> Result<Vec<String>> {
        Ok(self.linked(function)?.functions.host_operators().into())
    }

    /// Aborts what is in flight and frees the modules, each as its last call returns. Every later call fails.
    pub fn close(&self) {
        self.closed.store(true, Ordering::Relaxed);
        let queue = lock(&self.queue).clone();
        queue.iter().filter(|queue| !queue.is_inherited()).for_each(|queue| queue.close());
        let modules = std::mem::take(&mut *lock(&self.modules));
        drop(modules);
    }

    /// Fails once the context is closed.
    pub fn check_open(&self) -> Result<()> {
        ensure!(!self.closed.load(Ordering::Relaxed), Aborted, "the context is closed");
        Ok(())
    }

    fn queue(&self) -> Result<Arc<Queue>> {
        drop(self.enter()?);
        let mut queue = lock(&self.queue);
        self.check_open()?;
        // The tasks of another process's queue can neither end nor be dropped safely here.
        std::mem::forget(queue.take_if(|queue| queue.is_inherited()));
        Ok(queue.get_or_insert_with(Queue::new).clone())
    }

    fn link(&self, model: &ModelModule, providers: &[Provider], progress: LinkProgress) -> Result<Link> {
        let progress = &|done, total| self.check_open().and_then(|()| progress(&model.name, done, total));
        let link = || {
            let supplied = supply(model, providers, &|| progress(0, 0))
                .map_err(|error| error.within(format_args!("module `{}`", model.name)))?;
            let (backend, settings) = (self.backend.clone(), model.settings.as_ref().unwrap_or(&self.settings));
            let options =
                Arc::new(CompileOptions::resolve(settings, &model.definition.facts(settings)?, &backend.machine())?);
            let keepsakes = Keepsakes::new(&options, supplied.is_empty());
            let linking = Linking { backend, options: &options, supplied, keepsakes: keepsakes.clone(), progress };
            Ok(Link { functions: model.definition.link(linking)?.into(), options, keepsakes })
        };
        catch_panic(link)
    }

    fn linked(&self, function: &Function) -> Result<Link> {
        let modules = lock(&self.modules);
        self.check_open()?;
        let is_its = |module: &Module| matches!(module, Module::Model(model) if Arc::ptr_eq(model, &function.model));
        let linked = modules.iter().find(|entry| is_its(&entry.module)).and_then(|entry| entry.linked.clone());
        linked.ok_or_else(|| error!(InvalidArgument, "{function}: its module is not registered in this context"))
    }

    fn run<T>(
        &self,
        function: &Function,
        arguments: &[TensorView],
        control: &Control,
        call: impl FnOnce(&dyn Linked, &[TensorView], &Control) -> Result<T>,
    ) -> Result<T> {
        let _running = self.enter()?;
        let linked = self.linked(function)?.functions;
        let types = arguments.iter().map(|argument| (argument.dtype(), argument.shape()));
        function.signature().check_arguments(types).map_err(|error| error.within(function))?;
        let checkpoint = &|| self.check_open().and_then(|()| (control.checkpoint)());
        let call =
            |arguments: &[TensorView]| catch_panic(|| call(&*linked, arguments, &Control { checkpoint, ..*control }));
        if arguments.iter().all(TensorView::is_aligned) {
            return call(arguments);
        }
        let copy = |argument: &TensorView| (!argument.is_aligned()).then(|| argument.to_tensor()).transpose();
        let copies = arguments.iter().map(copy).collect::<Result<Vec<_>>>()?;
        let aligned = copies.iter().zip(arguments).map(|(copy, &given)| copy.as_ref().map_or(Ok(given), Tensor::view));
        call(&aligned.collect::<Result<Vec<_>>>()?)
    }

    /// Counts a call as running. A call that was running at a fork has left its module's locks taken for ever.
    fn enter(&self) -> Result<Running<'_>> {
        let here = u64::from(process::id());
        let one_more = |word: u64| match (word >> 32, word as u32) {
            (process, _) if process == here => Some(word + 1),
            (_, 0) => Some(here << 32 | 1),
            _ => None,
        };
        ensure!(
            self.running.fetch_update(Ordering::AcqRel, Ordering::Acquire, one_more).is_ok(),
            Aborted,
            "the context was running when this process was forked; fork while it is idle, or make another here"
        );
        Ok(Running(&self.running))
    }
}

struct Running<'a>(&'a AtomicU64);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::AcqRel);
    }
}

/// Models must differ in name from every module. Any number of modules may hold parameters.
fn check_names<'a>(earlier: impl Iterator<Item = &'a Module>, added: &'a [Module]) -> Result<()> {
    let mut seen: Vec<_> = earlier.collect();
    for module in added {
        let clashes = |other: &&Module| {
            other.name() == module.name() && !matches!((other, module), (Module::Parameters(_), Module::Parameters(_)))
        };
        ensure!(
            !seen.iter().any(clashes),
            InvalidArgument,
            "the context already has a module named {:?}; load this one with another name",
            module.name()
        );
        seen.push(module);
    }
    Ok(())
}

/// Turns a panic in `work` into an `Internal` error.
pub fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
        Err(error!(Internal, "a bug in Hotshoe: {}", text.unwrap_or("a panic")))
    })
}
