//! What each setting makes a GPU do, as its counters show.

#![cfg(feature = "gpu")]

#[allow(dead_code, reason = "it serves the generator's tests too")]
#[path = "generator/tiny.rs"]
mod tiny;

use std::{
    env, fs,
    io::Write,
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use hotshoe::{
    Backend, BufferPlacement, BufferUsage, Context, DType, Device, ErrorKind, GenerateOptions, Generator, GpuSettings,
    Instance, Module, ModuleOptions, Policy, Settings, Tensor, Weights,
};
use hotshoe_gpu::{Adapter, Counters, Gpu};
use tempfile::TempDir;

const STEPS: usize = 10;

/// The process's GPU, for one test at a time, and a model with a product that is wide enough to tune.
struct Rig {
    gpu: Arc<Gpu>,
    folder: TempDir,
    _turn: MutexGuard<'static, ()>,
}

impl Rig {
    /// Without a GPU the test skips, or fails if `CI=true`.
    fn new() -> Option<Self> {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        match Adapter::named(None).and_then(Gpu::shared) {
            Ok(gpu) => Some(Self { gpu, folder: tiny::folder_with(1024), _turn: turn }),
            Err(error) if env::var("CI").is_ok_and(|ci| ci == "true") => panic!("{error}"),
            Err(error) => writeln!(std::io::stderr(), "SKIPPED: {error}").ok().and(None),
        }
    }

    fn count<T>(&self, work: impl FnOnce() -> T) -> (T, Counters) {
        let before = self.gpu.counters();
        (work(), self.gpu.counters() - before)
    }

    fn load(&self, settings: &Settings) -> (Generator, Counters) {
        self.count(|| Generator::load(self.folder.path(), settings).unwrap())
    }

    /// What `STEPS` steps of decoding take once it is under way. The engine runs ahead of a stream's reader, so this
    /// compares whole replies, after two that warm up.
    fn decode(&self, settings: &Settings) -> Counters {
        let options =
            GenerateOptions::default().temperature(1.0).top_p(0.9).repetition_penalty(1.1).seed(0).ignore_eos(true);
        let generator = self.load(settings).0;
        let [.., short, long] = [(0u32, 3), (1, 3), (2, 3), (3, 3 + STEPS)].map(|(first, tokens)| {
            // The prompts share no prefix, and the sampler's list of changes has its full room from the start.
            let (prompt, options) = (Vec::from_iter(first..first + 20), options.clone().max_tokens(tokens));
            self.count(|| generator.generate(prompt, &options).unwrap()).1
        });
        long - short
    }
}

fn settings(gpu: GpuSettings) -> Settings {
    tiny::settings().backend(Backend::Gpu).weights(Weights::Q8_0).gpu(gpu)
}

fn gpu() -> GpuSettings {
    GpuSettings::default()
}

fn context_with(folder: &Path, settings: &Settings) -> Context {
    let context = Context::new(&Instance::new(None, settings).unwrap(), &Policy::default()).unwrap();
    context.register_module(&Module::load(folder, &ModuleOptions::default().name("model")).unwrap()).unwrap();
    context
}

#[test]
fn a_decode_step_is_one_submission_that_was_encoded_ahead_and_reads_back_one_token() {
    let Some(rig) = Rig::new() else { return };
    let counted = rig.decode(&settings(gpu()));
    // Six for each layer, and the embedding, the rope table, two picks of rows, the head and the sampler.
    let expected = Counters {
        submissions: STEPS,
        encoded_ahead: STEPS,
        waits: STEPS,
        dispatches: STEPS * 18,
        bytes_read: STEPS * 4,
        ..Default::default()
    };
    assert_eq!(Counters { bytes_written: 0, ..counted }, expected);
    assert_eq!(rig.decode(&settings(gpu()).sampler_backend(Backend::Cpu)).bytes_read, STEPS * 4 * tiny::VOCABULARY);

    // Sliding layers take one more argument.
    let config = fs::read_to_string(rig.folder.path().join("config.json")).unwrap();
    let mut config: serde_json::Value = serde_json::from_str(&config).unwrap();
    (config["model_type"], config["num_key_value_heads"], config["sliding_window"]) =
        ("mistral".into(), 2.into(), 8.into());
    tiny::write_json(rig.folder.path(), "config.json", &config);
    assert_eq!(Counters { bytes_written: 0, ..rig.decode(&settings(gpu())) }, expected);
}

#[test]
fn the_settings_for_submitting_and_waiting_are_honoured() {
    let Some(rig) = Rig::new() else { return };
    assert_eq!(rig.decode(&settings(gpu()).benchmark(true)).active_waits, STEPS);
    let careful = rig.decode(&settings(gpu().wait_for_completion(true)));
    assert_eq!((careful.submissions, careful.waits, careful.encoded_ahead), (STEPS, 2 * STEPS, 0));
    // Three pieces and the read-back, each awaited.
    let polite = rig.decode(&settings(gpu().low_priority(true)));
    assert_eq!((polite.submissions, polite.waits), (4 * STEPS, 4 * STEPS));

    for (benchmark, wait_for_weights, waits) in [(true, true, true), (true, false, false), (false, true, false)] {
        let settings = settings(gpu().wait_for_weights(wait_for_weights).optimize_shaders(false)).benchmark(benchmark);
        assert_eq!(rig.load(&settings).1.waits > 0, waits, "{benchmark} {wait_for_weights}");
    }
}

#[test]
fn the_settings_for_loading_are_honoured() {
    let Some(rig) = Rig::new() else { return };
    for (asked, started) in [(0, 0), (3, 3), (-1, 2)] {
        assert_eq!(rig.load(&settings(gpu().upload_threads(asked))).1.upload_threads, started);
    }
    let untuned = gpu().optimize_shaders(false);
    // One for each matrix.
    assert_eq!(rig.load(&settings(untuned.clone())).1.dispatches, 16);
    assert_eq!(rig.load(&settings(untuned.clone().convert_weights_on_gpu(false))).1.dispatches, 0);

    // No other test has these weights, so their pipelines are yet to be compiled.
    let fresh = |threads| {
        settings(untuned.clone().compile_threads(threads)).weights(Weights::BFloat16).sampler_backend(Backend::Cpu)
    };
    let (late, early) = (rig.load(&fresh(0)).1, rig.load(&fresh(3)).1);
    assert_eq!((late.compile_threads, late.pipelines, early.compile_threads), (0, 0, 3));
    assert!(early.pipelines >= 3);
}

#[test]
fn tuning_is_skipped_or_cached_as_asked() {
    let Some(rig) = Rig::new() else { return };
    assert_eq!(rig.load(&settings(gpu().optimize_shaders(false))).1.trials, 0);
    for programs_only in [false, true] {
        let folder = tempfile::tempdir().unwrap();
        let settings = settings(gpu().cache_programs_only(programs_only)).cache_dir(folder.path());
        let [(first, cold), (second, warm)] = [(); 2].map(|()| rig.load(&settings));
        assert_eq!([first.info().program_cache, second.info().program_cache], ["built", "hit"]);
        assert!(cold.trials >= 2);
        assert_eq!(warm.trials > 0, programs_only);
    }
}

#[test]
fn contexts_share_one_copy_of_the_weights_unless_told_not_to() {
    let Some(rig) = Rig::new() else { return };
    for share in [true, false] {
        let settings = settings(gpu().share_weights(share).optimize_shaders(false));
        let [(_first, all), (_second, again)] =
            [(); 2].map(|()| rig.count(|| context_with(rig.folder.path(), &settings)));
        // All that is left is the graph's constant, the rope's frequencies.
        assert_eq!(again.bytes_written, if share { 64 } else { all.bytes_written });
    }
}

#[test]
fn external_tensors_are_neither_copied_in_nor_read_back() {
    let Some(rig) = Rig::new() else { return };
    let ids = Tensor::from_vec(vec![3, 1, 4], &[3]).unwrap();
    let [host, device] = [false, true].map(|external| {
        let context = context_with(rig.folder.path(), &settings(gpu().external_tensors(external)));
        let main = context.resolve_function("model.main").unwrap();
        let (mut results, counted) = rig.count(|| context.call(&main, &[ids.view()]).unwrap());
        assert_eq!(counted.bytes_read, if external { 0 } else { 3 * 4 * tiny::VOCABULARY });
        results.remove(0)
    });
    assert_eq!([host.device(), device.device()], [Device::Cpu, Device::Gpu(0)]);
    let pairs = host.to_vec::<f32>().unwrap().into_iter().zip(device.to_vec::<f32>().unwrap());
    assert!(pairs.into_iter().all(|(host, device)| (host - device).abs() < 0.02));
}

#[test]
fn device_visible_arguments_pass_through_no_staging_buffer() {
    let Some(rig) = Rig::new() else { return };
    let context = context_with(rig.folder.path(), &settings(gpu()));
    let step = context.resolve_function("model.step").unwrap();
    for (placement, written) in
        [(BufferPlacement::Heap, 5 * 4), (BufferPlacement::DeviceVisible, 0), (BufferPlacement::DeviceLocal, 0)]
    {
        let zero = context.allocate(4, placement, BufferUsage::ALL).unwrap().view(&[1], DType::I32).unwrap();
        let call = || context.call_tensors(&step, &vec![zero.clone(); 5], &|| Ok(())).unwrap();
        call();
        assert_eq!(rig.count(call).1.bytes_written, written, "{placement}");
    }
}

#[test]
fn a_lost_device_fails_what_was_on_it_and_a_new_load_works() {
    let Some(rig) = Rig::new() else { return };
    let (generator, tensor) = (rig.load(&settings(gpu())).0, Tensor::from_vec(vec![1f32], &[1]).unwrap());
    let tensor = tensor.to_device(Device::Gpu(0)).unwrap();
    rig.gpu.lose();
    for error in [generator.logits(&[1]).unwrap_err(), tensor.to_device(Device::Cpu).unwrap_err()] {
        assert!(error.kind() == ErrorKind::Unavailable && error.to_string().contains("was lost"), "{error}");
    }
    assert_eq!(rig.load(&settings(gpu())).0.logits(&[1]).unwrap().shape(), [1, tiny::VOCABULARY]);
}
