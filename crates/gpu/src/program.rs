//! A graph that is compiled for a GPU.

use std::{
    collections::HashSet,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    thread,
};

use hotshoe_graph::{Bindings, Capacity, Graph};
use hotshoe_runtime::{
    Activations, Backend, Call, Checkpoint, CompileOptions, KvCacheType, Program, ProgramCache, Progress, State,
    Weights,
};
use hotshoe_tensor::{Result, Tensor};

use crate::{
    Gpu,
    execution::{Execution, Pace},
    host::{self, HostPart},
    kernel::Dispatch,
    lock,
    ops::{Blueprint, Lowered, Shape},
    pipelines::Library,
    placement::Placement,
    process_bound::ProcessBound,
    stores::{Layout, Stores},
    tuning,
    weights::{Catalog, Resident},
    workspace::Workspace,
};

/// The sizes that every symbol is given to find a graph's kernels before its first call: one of each kind of product.
const LIKELY_SIZES: [usize; 2] = [1, 32];

pub(crate) struct GpuProgram {
    /// Differs from that of every other, since programs can share a workspace.
    pub id: u64,
    pub gpu: Arc<Gpu>,
    pub blueprint: Blueprint,
    /// In the order of the blueprint's catalog.
    pub weights: Vec<Resident>,
    /// One for each run of nodes that the placement leaves on the host.
    pub host_parts: Vec<HostPart>,
    pub library: Arc<ProcessBound<Library>>,
    pub options: CompileOptions,
    program_cache: Arc<ProgramCache>,
}

impl GpuProgram {
    pub fn compile(
        (gpu, host): (&Arc<Gpu>, &dyn Backend),
        graph: Arc<Graph>,
        weights: &Weights,
        options: &CompileOptions,
        progress: Progress,
    ) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        gpu.check()?;
        let (abilities, specializes) = (gpu.abilities(), options.gpu().optimize_shaders);
        let placement = Placement::new(&graph, abilities, options.activations == Activations::Float16)?;
        host::warning(&graph, &placement.on_host).inspect(|warning| weights.warn_of_fallback(warning));
        let compile_part = |nodes| HostPart::compile(host, (&graph, nodes), weights, options, progress);
        let host_parts = placement.on_host.iter().cloned().map(compile_part).collect::<Result<_>>()?;
        let (catalog, uploads) = Catalog::new(gpu, &graph, &placement, weights)?;
        let kv_precision = options.kv_cache.unwrap_or(KvCacheType::Float16);
        let mut program = Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            gpu: gpu.clone(),
            blueprint: Blueprint { graph, placement, catalog, abilities, specializes, kv_precision },
            weights: Vec::new(),
            host_parts,
            library: Library::of(gpu, weights.program_cache(), options)?,
            options: options.clone(),
            program_cache: weights.program_cache().clone(),
        };

        program.weights =
            program.compiling_meanwhile(|| uploads.run((gpu, &program.library), weights, options, progress))?;
        if specializes && !program.blueprint.graph.kv_layers().is_empty() {
            gpu.guarded(|| tuning::tune(&program, &program.blueprint.graph.bind_all(1), &|| progress(0, 0)))?;
        }
        program.save_programs();
        Ok(program)
    }

    pub fn lower(&self, bindings: &Bindings, layouts: &[Layout]) -> Result<Lowered> {
        let tuning = lock(&self.library.tuning).clone();
        self.blueprint.lower(Shape { bindings, layouts, tuning: &tuning })
    }

    pub fn workspace(&self, capacity: Capacity) -> Workspace {
        Workspace::new(self.gpu.clone(), Stores::new(&self.blueprint.graph, self.blueprint.kv_precision, capacity))
    }

    pub fn save_programs(&self) {
        self.library.save(&self.program_cache);
    }

    /// Does `work` while other threads compile the kernels that calls are likely to need. A call compiles the rest, and
    /// meets again any failure here.
    fn compiling_meanwhile<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let threads = self.options.gpu().compile_threads;
        let layouts = self.workspace(Capacity::default()).buffers.stores.layouts;
        let likely = LIKELY_SIZES.iter().filter(|_| threads > 0);
        let lowered = likely.filter_map(|&size| self.lower(&self.blueprint.graph.bind_all(size), &layouts).ok());
        let mut seen = HashSet::new();
        let is_new = |dispatch: &Dispatch| !self.gpu.has_pipeline(dispatch) && seen.insert(dispatch.source.clone());
        let pending: Vec<_> =
            lowered.flat_map(|lowered| lowered.dispatches).map(|(_, dispatch)| dispatch).filter(is_new).collect();
        let (count, pending) = (pending.len(), Mutex::new(pending));
        let drain =
            || std::iter::from_fn(|| lock(&pending).pop()).for_each(|next| _ = self.gpu.pipeline(&next, &self.library));
        thread::scope(|scope| {
            for _ in (0..threads).take(count) {
                if thread::Builder::new().name("hotshoe-compile".into()).spawn_scoped(scope, drain).is_ok() {
                    self.gpu.count(|counters| counters.compile_threads += 1);
                }
            }
            work().inspect_err(|_| lock(&pending).clear())
        })
    }
}

impl Program for ProcessBound<GpuProgram> {
    fn new_state(&self, capacity: Capacity) -> Box<dyn State> {
        Box::new(ProcessBound::new(self.workspace(capacity)))
    }

    fn run(&self, call: Call) -> Result<()> {
        Execution::on_host_tensors(self, call, Pace::Free)
    }

    fn run_op_by_op(&self, call: Call) -> Result<()> {
        Execution::on_host_tensors(self, call, Pace::OpByOp)
    }

    fn run_resident(&self, inputs: &[Tensor], state: &mut dyn State, checkpoint: Checkpoint) -> Result<Vec<Tensor>> {
        Execution::on_device_tensors(self, inputs, state, checkpoint)
    }

    fn nodes_on_host(&self) -> Vec<usize> {
        self.blueprint.placement.on_host.iter().cloned().flatten().collect()
    }
}
