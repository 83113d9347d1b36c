//! Compiles kernels, once for each device, and keeps what that took in a model's program cache.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, OnceLock},
};

use hotshoe_runtime::{CompileOptions, ProgramCache};
use hotshoe_tensor::{Result, bail};

use crate::{Gpu, kernel::Dispatch, lock, process_bound::ProcessBound};

/// The blobs of the program cache: the driver's own bytes, and a JSON object of threads by tuning key.
const PIPELINES: &str = "pipelines";
const TUNING: &str = "tuning";

/// A compiled kernel.
#[derive(Clone)]
pub(crate) struct Pipeline {
    pub pipeline: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
}

/// Those of one device, by source. A thread that wants one which is being compiled waits for it.
#[derive(Default)]
pub(crate) struct Pipelines(Mutex<HashMap<String, Arc<OnceLock<Result<Pipeline>>>>>);

/// What the programs of one module have compiled and chosen.
pub(crate) struct Library {
    /// Only Vulkan has one.
    driver_cache: Option<wgpu::PipelineCache>,
    pub tuning: Mutex<BTreeMap<String, usize>>,
    keeps_tuning: bool,
}

impl Library {
    /// The one of the module that `cache` belongs to.
    pub fn of(gpu: &Gpu, cache: &ProgramCache, options: &CompileOptions) -> Result<Arc<ProcessBound<Self>>> {
        let keeps_tuning = !options.gpu().cache_programs_only;
        cache.attachment(|blobs| {
            let is_wanted = cache.is_on() && gpu.device.features().contains(wgpu::Features::PIPELINE_CACHE);
            let data = blobs.get(PIPELINES).map(Vec::as_slice);
            let descriptor = wgpu::PipelineCacheDescriptor { label: None, data, fallback: true };
            // SAFETY: the bytes are those that `get_data` gave, as the entry's checksums show, and its key names this
            // adapter and driver.
            let make = || Ok(is_wanted.then(|| unsafe { gpu.device.create_pipeline_cache(&descriptor) }));
            let tuning = blobs.get(TUNING).filter(|_| keeps_tuning).and_then(|json| serde_json::from_slice(json).ok());
            let tuning = Mutex::new(tuning.unwrap_or_default());
            Ok(ProcessBound::new(Self { driver_cache: gpu.guarded(make)?, tuning, keeps_tuning }))
        })
    }

    /// Writes the entry if it lacks anything.
    pub fn save(&self, cache: &ProgramCache) {
        if !cache.is_on() {
            return;
        }
        let pipelines = self.driver_cache.as_ref().and_then(wgpu::PipelineCache::get_data).unwrap_or_default();
        let tuning = serde_json::to_vec(&*lock(&self.tuning)).ok().filter(|_| self.keeps_tuning);
        cache.store([(PIPELINES, pipelines)].into_iter().chain(tuning.map(|json| (TUNING, json))).collect());
    }
}

impl Gpu {
    pub(crate) fn has_pipeline(&self, dispatch: &Dispatch) -> bool {
        lock(&self.pipelines.0).contains_key(&dispatch.source)
    }

    /// `library` learns of it only if it is compiled now.
    pub(crate) fn pipeline(&self, dispatch: &Dispatch, library: &Library) -> Result<Pipeline> {
        let known = lock(&self.pipelines.0).get(&dispatch.source).cloned();
        let cell = known.unwrap_or_else(|| lock(&self.pipelines.0).entry(dispatch.source.clone()).or_default().clone());
        let compiled = cell.get_or_init(|| self.guarded(|| self.compile(dispatch, library))).clone();
        // The failure may pass, as a lack of memory does.
        compiled.inspect_err(|_| _ = lock(&self.pipelines.0).remove(&dispatch.source))
    }

    fn compile(&self, dispatch: &Dispatch, library: &Library) -> Result<Pipeline> {
        self.count(|counters| counters.pipelines += 1);
        let storage =
            dispatch.slots.iter().map(|slot| wgpu::BufferBindingType::Storage { read_only: !slot.is_writable() });
        let entry = |(binding, ty)| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
            count: None,
        };
        let entries: Vec<_> =
            (0..).zip([wgpu::BufferBindingType::Uniform].into_iter().chain(storage)).map(entry).collect();
        let layout =
            self.device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries });
        let layouts =
            wgpu::PipelineLayoutDescriptor { label: None, bind_group_layouts: &[Some(&layout)], immediate_size: 0 };

        let source = wgpu::ShaderSource::Wgsl(dispatch.source.as_str().into());
        // The counter that would bound each loop keeps compilers from unrolling it.
        let checks = wgpu::ShaderRuntimeChecks { force_loop_bounding: false, ..wgpu::ShaderRuntimeChecks::checked() };
        // SAFETY: every loop in the shaders counts towards a bound. Accesses are still checked.
        let module = unsafe {
            self.device.create_shader_module_trusted(wgpu::ShaderModuleDescriptor { label: None, source }, checks)
        };
        let messages = pollster::block_on(module.get_compilation_info()).messages;
        if let Some(first) = messages.iter().find(|message| message.message_type == wgpu::CompilationMessageType::Error)
        {
            bail!(Internal, "a shader does not compile: {}", first.message);
        }
        let pipeline = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: Some(&self.device.create_pipeline_layout(&layouts)),
            module: &module,
            entry_point: None,
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: false,
            },
            cache: library.driver_cache.as_ref(),
        });
        Ok(Pipeline { pipeline, layout })
    }
}
