//! How settings, a model and a machine become compile options. No device is needed.

use std::{fs::File, path::Path};

use hotshoe_graph::{KvLayer, Pool, RecurrentLayer};
use hotshoe_params::FileStamp;
use hotshoe_runtime::{
    Activations::{self, *},
    BackendKind::{self, *},
    CachePlan, CompileOptions, GpuSettings, KvCacheType, LanguageFacts, Machine, ModelFacts, Origin, Settings,
    WeightType,
};
use hotshoe_tensor::ErrorKind::{self, *};

const WEIGHTS: u64 = 1_000_000;
/// Of 32 positions in float16.
const PAGE: u64 = 32 * 2 * 4 * 64 * 2;

fn cpu() -> Machine {
    Machine { cores: 6, memory: None, layout: Some(("cpu".into(), 1)), ..Machine::host("Processor".into(), "avx2") }
}

fn gpu() -> Machine {
    let programs = Some(("Fast Card".into(), "driver 1".into()));
    Machine { backend: Gpu, device: "Fast Card".into(), isa: "vulkan", has_float16: true, programs, ..cpu() }
}

fn graph() -> ModelFacts {
    ModelFacts { weight_bytes: WEIGHTS, tensors: vec!["x".into(), "y".into()], ..ModelFacts::default() }
}

fn language() -> ModelFacts {
    let kv_layers = vec![KvLayer { kv_heads: 4, head_dim: 64, pool: Pool::Full }];
    let language = LanguageFacts {
        source_context: 0,
        context: 4096,
        kv_layers,
        widest_row: 1000,
        step_arguments: vec!["tokens".into()],
        ..Default::default()
    };
    let tensors = ["token_ids", "logits", "tokens", "logits"].map(String::from).into();
    ModelFacts { language: Some(language), tolerates_float16: true, tensors, ..graph() }
}

fn base() -> Settings {
    Settings::default()
}

fn with_gpu(change: impl FnOnce(GpuSettings) -> GpuSettings) -> Settings {
    base().gpu(change(GpuSettings::default()))
}

#[track_caller]
fn resolve(settings: &Settings, model: &ModelFacts, machine: &Machine) -> CompileOptions {
    CompileOptions::resolve(settings, model, machine).unwrap()
}

#[test]
fn the_sampler_follows_the_back_end() {
    let cases = [
        (base(), language(), cpu(), Some(Cpu)),
        (base(), language(), gpu(), Some(Gpu)),
        (base().sampler_backend(Cpu), language(), gpu(), Some(Cpu)),
        (base(), graph(), gpu(), None),
    ];
    for (settings, model, machine, expected) in cases {
        assert_eq!(resolve(&settings, &model, &machine).sampler_backend, expected);
    }
}

#[test]
fn precision_follows_the_adapter_and_the_model() {
    let cases = [
        (Auto, language(), cpu(), Float32),
        (Auto, language(), gpu(), Float16),
        (Auto, language(), Machine { has_float16: false, ..gpu() }, Float32),
        (Auto, ModelFacts { tolerates_float16: false, ..language() }, gpu(), Float32),
        (Auto, graph(), gpu(), Float32),
        (Float32, language(), gpu(), Float32),
        (Float16, graph(), gpu(), Float16),
    ];
    for (asked, model, machine, expected) in cases {
        let options = resolve(&base().activations(asked), &model, &machine);
        assert_eq!((options.activations, options.quantize_activations), (expected, machine.backend == Cpu));
    }
}

#[test]
fn what_cannot_apply_is_refused() {
    let no_float16 = Machine { has_float16: false, ..gpu() };
    let small = Machine { memory: Some(WEIGHTS / 2), ..gpu() };
    let cases: [(Settings, ModelFacts, Machine, ErrorKind, &str); 20] = [
        (base().backend(Gpu), language(), cpu(), InvalidArgument, "backend is gpu, but the model is to run on the CPU"),
        (base().sampler_backend(Gpu), language(), cpu(), InvalidArgument, "sampler_backend is gpu"),
        (base().activations(Float16), language(), cpu(), InvalidArgument, "activations is float16"),
        (with_gpu(|gpu| gpu.low_priority(true)), language(), cpu(), InvalidArgument, "gpu settings are given"),
        (base().activations(Float16), language(), no_float16, Unavailable, "Fast Card has only float32"),
        (with_gpu(|gpu| gpu.device("slow")), language(), gpu(), InvalidArgument, "runs on Fast Card"),
        (base().threads(0), language(), cpu(), InvalidArgument, "threads is 0"),
        (base().threads(5000), language(), cpu(), InvalidArgument, "at most 1024"),
        (with_gpu(|gpu| gpu.upload_threads(5000)), language(), gpu(), InvalidArgument, "upload_threads is 5000"),
        (base().prefill_chunk(0), language(), cpu(), InvalidArgument, "prefill_chunk is 0"),
        (base().max_sequences(0), language(), cpu(), InvalidArgument, "max_sequences is 0"),
        (base().context(4097), language(), cpu(), InvalidArgument, "context is 4097, but the model supports 4096"),
        (base().context(8), graph(), cpu(), InvalidArgument, "context is for language models"),
        (base().max_sequences(8), graph(), cpu(), InvalidArgument, "max_sequences is for language models"),
        (base().sampler_backend(Gpu), graph(), gpu(), InvalidArgument, "sampler_backend is for language models"),
        (base().memory_limit(WEIGHTS - 1), graph(), cpu(), OutOfMemory, "999999 bytes, but the weights take 1000000"),
        (
            base().context(64),
            language(),
            Machine { largest_value: Some(8192), ..gpu() },
            OutOfMemory,
            "holds 32 positions",
        ),
        (base(), language(), small, OutOfMemory, "500000 bytes, the memory of the device"),
        (base().memory_limit(WEIGHTS + PAGE - 1), language(), cpu(), OutOfMemory, "a context of 32 takes 32768 more"),
        (
            base().memory_limit(WEIGHTS + PAGE).context(33),
            language(),
            gpu(),
            OutOfMemory,
            "a context of 33 takes 65536 more",
        ),
    ];
    for (settings, model, machine, kind, text) in cases {
        let error = CompileOptions::resolve(&settings, &model, &machine).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(text), "{error}");
    }
    for name in ["npu", "cuda", "", "gpu "] {
        assert!(name.parse::<BackendKind>().unwrap_err().to_string().ends_with("must be one of: cpu, gpu"));
    }
    assert!("int8".parse::<Activations>().is_err());
    assert!("q9".parse::<WeightType>().unwrap_err().to_string().contains("q4_k, q4_0"));
}

#[test]
fn bounds_come_from_the_model_and_the_machine() {
    let ten_pages = Some(WEIGHTS + 10 * PAGE);
    let cases = [
        (base(), cpu(), [4096, 64, 512, 2048]),
        (base().prefill_chunk(8), cpu(), [4096, 8, 8, 2048]),
        (base().context(100), cpu(), [100, 64, 100, 2624]),
        (base().context(100).max_sequences(3).prefill_chunk(7), cpu(), [100, 3, 7, 12]),
        (base(), Machine { memory: ten_pages, ..cpu() }, [320, 64, 320, 10]),
        (base().kv_cache(KvCacheType::Float32), Machine { memory: ten_pages, ..cpu() }, [160, 64, 160, 5]),
        (base().memory_limit(WEIGHTS + 200 * PAGE), Machine { memory: ten_pages, ..gpu() }, [4096, 64, 512, 200]),
        (base(), Machine { largest_value: Some(400_000), ..gpu() }, [1536, 64, 100, 48]),
    ];
    for (settings, machine, expected) in cases {
        let options = resolve(&settings, &language(), &machine);
        assert_eq!(
            [options.context, options.max_sequences, options.prefill_chunk, options.kv_pages],
            expected.map(Some)
        );
    }
}

#[test]
fn threads_have_their_defaults() {
    let cases = [
        (base(), (6, 2, 1)),
        (with_gpu(|gpu| gpu.upload_threads(-1).compile_threads(-7)).threads(3), (3, 2, 1)),
        (with_gpu(|gpu| gpu.upload_threads(0).compile_threads(4)), (6, 0, 4)),
    ];
    for (settings, expected) in cases {
        let options = resolve(&settings, &language(), &gpu());
        assert_eq!((options.threads, options.gpu().upload_threads, options.gpu().compile_threads), expected);
    }
    assert_eq!(resolve(&base(), &language(), &cpu()).gpu, None);
}

#[test]
fn external_tensors_are_the_state_or_everything() {
    let all = with_gpu(|gpu| gpu.external_tensors(true));
    let cases: [(Settings, ModelFacts, Machine, &[&str]); 6] = [
        (base(), language(), cpu(), &[]),
        (base(), language(), gpu(), &["kv_cache", "tokens", "logits"]),
        (base().sampler_backend(Cpu), language(), gpu(), &["kv_cache", "tokens"]),
        (all.clone().sampler_backend(Cpu), language(), gpu(), &["kv_cache", "tokens", "token_ids", "logits"]),
        (base(), graph(), gpu(), &[]),
        (all, graph(), gpu(), &["x", "y"]),
    ];
    for (settings, model, machine, expected) in cases {
        assert_eq!(resolve(&settings, &model, &machine).external_tensors, expected);
    }
}

#[test]
fn weights_are_waited_for_only_in_a_benchmark() {
    for (benchmark, wait) in [(false, false), (false, true), (true, false), (true, true)] {
        let options = resolve(&with_gpu(|gpu| gpu.wait_for_weights(wait)).benchmark(benchmark), &graph(), &gpu());
        assert_eq!((options.benchmark, options.gpu().wait_for_weights), (benchmark, benchmark && wait));
    }
    assert!(!resolve(&base().benchmark(true), &graph(), &cpu()).benchmark);
}

/// A model of the one file at `path`, which is given by its path or only as an open file.
fn stored(path: &Path, has_path: bool) -> ModelFacts {
    let stamp = FileStamp::of(&File::open(path).unwrap(), path).unwrap();
    ModelFacts { origin: Some(Origin::new(has_path.then_some(path), vec![stamp])), ..language() }
}

#[test]
fn every_combination_of_cache_settings_has_its_place() {
    let root = tempfile::tempdir().unwrap();
    let (own, other) = (root.path().canonicalize().unwrap(), root.path().join("cache"));
    let [model, weights, programs] = ["model.gguf", "weights", "programs"].map(|name| own.join(name));
    let open = |path| File::create(path).unwrap();
    open(&model);
    for case in 0..3 * 32 {
        let [has_path, has_weight_file, has_program_file, has_suffix, is_gpu] =
            [1, 2, 4, 8, 16].map(|bit| case & bit != 0);
        let folder = [other.as_path(), Path::new(""), Path::new(":nocache")][case / 32];
        let mut settings = base().cache_dir(folder);
        settings.weight_cache_file = has_weight_file.then(|| open(&weights).into());
        settings.program_cache_file = has_program_file.then(|| open(&programs).into());
        settings.cache_suffix = has_suffix.then(|| "part".into());
        let resolved =
            CompileOptions::resolve(&settings, &stored(&model, has_path), &if is_gpu { gpu() } else { cpu() });

        let label = format!("{settings:?}, has_path {has_path}, is_gpu {is_gpu}");
        if folder == Path::new("") && !has_path && (!has_weight_file || is_gpu && !has_program_file) {
            assert!(resolved.unwrap_err().to_string().contains("the model has no path"), "{label}");
            continue;
        }
        let CompileOptions { weight_cache, program_cache, .. } = resolved.unwrap();
        for (plan, applies, has_file) in
            [(&weight_cache, true, has_weight_file), (&program_cache, is_gpu, has_program_file)]
        {
            let is_on = applies && folder != Path::new(":nocache") && (has_file || has_path);
            assert_eq!([plan.key().is_some(), plan.reason().is_none()], [is_on; 2], "{label}");
            let wanted = (is_on && !has_file).then_some(if folder == other { &other } else { &own });
            assert_eq!(plan.path().as_deref().and_then(Path::parent), wanted.map(AsRef::as_ref), "{label}");
            let name = plan.path().map(|path| path.file_name().unwrap().to_string_lossy().into_owned());
            assert!(
                name.is_none_or(|name| name.starts_with(if has_suffix { "model.part-" } else { "model-" })),
                "{label}"
            );
        }
        assert!(program_cache.key().is_none() || program_cache.key() != weight_cache.key(), "{label}");
        assert!(program_cache.path().is_none() || program_cache.path() != weight_cache.path(), "{label}");
    }
    let twice = base().weight_cache_file(open(&weights)).program_cache_file(open(&weights));
    assert!(twice.validate().unwrap_err().to_string().contains("the same file"));
}

#[test]
fn weights_are_keyed_by_the_version_of_their_layout() {
    let (root, file) = (tempfile::tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
    let [old, same, new] = [1, 1, 2].map(|version| {
        let machine = Machine { layout: Some(("cpu".into(), version)), ..cpu() };
        resolve(&base().cache_dir(root.path()), &stored(file.path(), true), &machine).weight_cache
    });
    assert_eq!(old.key(), same.key());
    assert_ne!(old.key(), new.key());
}

#[test]
fn programs_are_keyed_by_model_adapter_and_driver() {
    let root = tempfile::tempdir().unwrap();
    let [first, second] = ["first", "second"].map(|name| root.path().join(name));
    [&first, &second].into_iter().for_each(|path| drop(File::create(path).unwrap()));
    let plan = |path: &Path, adapter: &str, driver: &str| -> CachePlan {
        let machine = Machine { programs: Some((adapter.into(), driver.into())), ..gpu() };
        resolve(&base().cache_dir(root.path()), &stored(path, true), &machine).program_cache
    };
    let usual = plan(&first, "card", "1");
    // A new driver's entry takes the place of the old one's.
    let cases = [
        (&first, "card", "1", [true, true]),
        (&second, "card", "1", [false; 2]),
        (&first, "other", "1", [false; 2]),
        (&first, "card", "2", [false, true]),
    ];
    for (path, adapter, driver, expected) in cases {
        let found = plan(path, adapter, driver);
        assert_eq!([found.key() == usual.key(), found.path() == usual.path()], expected, "{path:?} {adapter} {driver}");
    }
}

#[test]
fn windows_and_recurrent_state_stay_within_the_memory_limit() {
    let mut model = language();
    let facts = model.language.as_mut().unwrap();
    facts.kv_layers.push(KvLayer { pool: Pool::Window, ..facts.kv_layers[0] });
    (facts.window, facts.recurrent_layers) = (Some(64), vec![RecurrentLayer::History { rows: 2, channels: 4096 }]);
    // A window page and a slot are as large as a full page. One sequence takes 128 pages, 4 + 16 and 2 slots.
    for (pages, context, max_sequences) in
        [(4, 32, 1), (149, 4064, 1), (150, 4096, 1), (162, 4096, 2), (9999, 4096, 64)]
    {
        let options = resolve(&base().memory_limit(WEIGHTS + pages * PAGE), &model, &cpu());
        assert_eq!((options.context, options.max_sequences), (Some(context), Some(max_sequences)), "{pages} pages");
        assert!((options.kv_pages.unwrap() + options.trails.window_pages + options.trails.slots) as u64 <= pages);
    }
}
