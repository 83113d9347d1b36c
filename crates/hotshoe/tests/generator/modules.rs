//! The tiny model as a module.

use std::fs;

use hotshoe::{
    Access, Buffer, BufferPlacement, BufferUsage, Context, DType, Device, Driver, ErrorKind::*, Function, Generator,
    Instance, Invocation, InvokeOptions, KvCacheType, Module, ModuleOptions, ParameterIndex, Policy, RawParts, Result,
    Span, Tensor, create_io_parameters_module,
};

use crate::{
    assert_fails, load,
    tiny::{self, CONTEXT, VOCABULARY},
};

struct Rig {
    context: Context,
    main: Function,
    step: Function,
}

impl Rig {
    fn new() -> Self {
        Self::with(&Instance::new(None, &tiny::settings().prefill_chunk(16)).unwrap(), &ParameterIndex::new()).unwrap()
    }

    fn with(instance: &Instance, weights: &ParameterIndex) -> Result<Self> {
        let module = Module::load(tiny::folder().path(), &ModuleOptions::default().name("tiny.v1"))?;
        let context = Context::new(instance, &Policy::default())?;
        context.register_modules(&[
            create_io_parameters_module(instance, &[weights.create_provider("tiny.v1", None)?]),
            module,
        ])?;
        let [main, step] = ["tiny.v1.main", "tiny.v1.step"].map(|name| context.resolve_function(name).unwrap());
        Ok(Self { context, main, step })
    }

    fn run(&self, function: &Function, arguments: &[&[i32]]) -> Result<Vec<f32>> {
        self.context.invoke(function, arguments.iter().map(|values| ints(values)).collect())?.result()?[0].to_vec()
    }

    fn main(&self, tokens: &[i32]) -> Vec<f32> {
        self.run(&self.main, &[tokens]).unwrap()
    }

    fn view(&self, shape: &[usize], dtype: DType, usage: BufferUsage) -> Tensor {
        self.context.allocate_device_local(4096, usage).unwrap().view(shape, dtype).unwrap()
    }

    fn main_into(&self, tokens: Tensor, logits: Tensor) -> Result<Vec<Tensor>> {
        // SAFETY: no test looks at `logits` before this has returned.
        let options = unsafe { InvokeOptions::default().results(vec![logits]) };
        self.context.invoke_with(&self.main, vec![tokens], options)?.result()
    }
}

fn ints(values: &[i32]) -> Tensor {
    Tensor::from_vec(values.to_vec(), &[values.len()]).unwrap()
}

#[test]
fn handles_can_cross_threads() {
    fn shared<T: Clone + Send + Sync + 'static>() {}
    let _ = (shared::<Instance>, shared::<Context>, shared::<Module>, shared::<Function>, shared::<Buffer>);
    let _ = (shared::<Invocation<Vec<Tensor>>>, shared::<InvokeOptions>);
}

#[test]
fn a_module_tells_its_name_functions_and_weights() {
    let folder = tiny::folder();
    let module = Module::load(folder.path(), &ModuleOptions::default()).unwrap();
    assert_eq!(module.name(), folder.path().file_name().unwrap());
    let main = module.lookup_function_by_ordinal(0).unwrap();
    assert_eq!(main.signature().to_string(), "(token_ids: int32[tokens]) -> (logits: float32[tokens, 32])");
    let [step, copy_pages] = ["step", "copy_pages"].map(|name| module.lookup_function_by_name(name).unwrap());
    assert_eq!(module.functions(), [main, step, copy_pages]);
    assert_eq!((module.lookup_function_by_ordinal(3), module.lookup_function_by_name("other")), (None, None));
    let head = module.parameters().iter().find(|parameter| parameter.key == "lm_head.weight").unwrap();
    assert_eq!((module.parameters().len(), head.dtype, &head.shape[..]), (21, DType::F32, &[VOCABULARY, 64][..]));
}

#[test]
fn main_gives_the_bits_of_the_generator_and_the_values_of_the_reference() {
    let tokens: Vec<_> = (0..40).map(|index| index * 7 % 26).collect();
    let wanted = load().logits(&tokens.iter().map(|&token| token as u32).collect::<Vec<_>>()).unwrap();
    assert_eq!(Rig::new().main(&tokens), wanted.as_slice::<f32>().unwrap());

    let [cpu, reference] = [Driver::Cpu, Driver::Reference].map(|driver| {
        let instance = Instance::new(Some(driver), &tiny::settings().kv_cache(KvCacheType::Float32)).unwrap();
        Rig::with(&instance, &ParameterIndex::new()).unwrap().main(&tokens)
    });
    assert!(cpu != reference && cpu.iter().zip(&reference).all(|(a, b)| (a - b).abs() < 1e-3));
}

#[test]
fn step_keeps_its_cache_from_call_to_call_and_from_everything_else() {
    let (rig, other) = (Rig::new(), Rig::new());
    assert!(rig.run(&rig.step, &[&[1, 2, 9], &[0, 1, 0], &[0, 0, 1], &[0, 2047], &[]]).unwrap().is_empty());
    other.run(&other.step, &[&[5, 5], &[0, 1], &[0, 0], &[0], &[]]).unwrap();
    let wanted = [&rig.main(&[9, 4])[VOCABULARY..], &rig.main(&[1, 2, 3])[2 * VOCABULARY..]].concat();
    assert_eq!(rig.run(&rig.step, &[&[3, 4], &[2, 1], &[0, 1], &[0, 2047], &[1, 0]]).unwrap(), wanted);
}

#[test]
fn bad_tokens_and_pages_are_errors() {
    let rig = Rig::new();
    let good: [&[i32]; 5] = [&[1], &[0], &[0], &[0], &[0]];
    let cases: [(usize, &[i32], &str); 10] = [
        (0, &[], "`tokens` is empty"),
        (0, &[32], "`tokens` has 32 at index 0"),
        (1, &[0, 1], "`positions` has 2 items"),
        (1, &[-1], "`positions` has -1"),
        (1, &[CONTEXT as i32], "below 96"),
        (1, &[32], "`page_table` has 1 pages, but position 32"),
        (2, &[1], "`page_starts` has 1"),
        (3, &[2049], "`page_table` has 2049"),
        (3, &[i32::MIN], "`page_table` has -2147483648"),
        (4, &[1], "`logit_rows` has 1"),
    ];
    for (place, bad, message) in cases {
        let mut arguments = good;
        arguments[place] = bad;
        assert_fails(rig.run(&rig.step, &arguments), InvalidArgument, message);
    }
    for (tokens, message) in
        [(&[][..], "has 0 tokens"), (&[0; CONTEXT + 1], "1 to 96"), (&[0, -1], "has -1 at index 1")]
    {
        assert_fails(rig.run(&rig.main, &[tokens]), InvalidArgument, message);
    }
    assert_eq!(rig.run(&rig.step, &good).unwrap(), rig.main(&[1]));
}

#[test]
fn a_provider_is_read_once_at_registration() {
    let (instance, index) = (Instance::new(None, &tiny::settings()).unwrap(), ParameterIndex::new());
    index
        .add_buffer("model.norm.weight", &Tensor::from_vec(vec![0f32; 64], &[64]).unwrap(), Access::READ_WRITE, None)
        .unwrap();
    let before = Rig::with(&instance, &index).unwrap();
    // SAFETY: nothing else is using the parameter.
    unsafe { index.create_provider("", None).unwrap().write("model.norm.weight", &1f32.to_le_bytes(), 0) }.unwrap();
    assert_eq!(before.main(&[1]), [0.0; VOCABULARY]);
    assert_ne!(Rig::with(&instance, &index).unwrap().main(&[1]), [0.0; VOCABULARY]);

    index
        .add_buffer("lm_head.weight", &Tensor::from_vec(vec![0f32; 2048], &[32, 64]).unwrap(), Access::WRITE, None)
        .unwrap();
    assert_fails(Rig::with(&instance, &index).map(drop), PermissionDenied, "not readable");
}

#[test]
fn a_model_of_splats_runs() {
    let (module, index) =
        (Module::load(tiny::folder().path(), &ModuleOptions::default()).unwrap(), ParameterIndex::new());
    for parameter in module.parameters() {
        index
            .add_splat(&parameter.key, &0.5f32.to_le_bytes(), 4 * parameter.shape.iter().product::<usize>(), None)
            .unwrap();
    }
    // Every hidden value is the same, so the last norm gives 0.5 each, and the head sums 64 quarters.
    let logits = Rig::with(&Instance::new(None, &tiny::settings()).unwrap(), &index).unwrap().main(&[1, 2]);
    assert!(logits.iter().all(|logit| (logit - 16.0).abs() < 1e-3), "{logits:?}");
}

#[test]
fn strided_arguments_are_copied_and_others_are_not() {
    let (rig, tokens) = (Rig::new(), ints(&[1, 0, 2, 0, 3]));
    let parts = RawParts::new(tokens.data_ptr(), DType::I32, [3]).strides([8]);
    // SAFETY: `tokens` holds these elements, and nothing writes them.
    let strided = unsafe { Tensor::from_raw_parts(parts, tokens.clone()) }.unwrap();
    assert_eq!(rig.context.wrap_for_input(&tokens).unwrap().data_ptr(), tokens.data_ptr());
    assert_eq!(rig.context.wrap_for_input(&strided).unwrap().as_slice::<i32>().unwrap(), [1, 2, 3]);
    let logits = rig.context.invoke(&rig.main, vec![strided]).unwrap().result().unwrap();
    assert_eq!(logits[0].as_slice::<f32>().unwrap(), rig.main(&[1, 2, 3]));
}

#[test]
fn results_are_written_in_place_even_over_an_argument() {
    let rig = Rig::new();
    let buffer = rig.context.allocate_heap(1 << 16, BufferUsage::ALL).unwrap();
    let (zeros, room) = (buffer.view(&[40], DType::I32).unwrap(), buffer.view(&[40, VOCABULARY], DType::F32).unwrap());
    assert_eq!(rig.main_into(zeros, room.clone()).unwrap()[0].data_ptr(), room.data_ptr());
    assert_eq!(room.as_slice::<f32>().unwrap(), rig.main(&[0; 40]));

    for (room, message) in [
        (room, "for these arguments it must be float32[1, 32]"),
        (buffer.view(&[1, 31], DType::F32).unwrap(), "result `logits` is float32[1, 31]"),
        (Tensor::from_owner(DType::F32, &[1, VOCABULARY], [0; 128]).unwrap(), "read-only"),
    ] {
        assert_fails(rig.main_into(ints(&[1]), room), InvalidArgument, message);
    }
    assert_fails(buffer.view(&[1 << 14, 2], DType::F32), InvalidArgument, "but the buffer has 65536");
    assert_fails(
        rig.context.allocate(usize::MAX, BufferPlacement::Heap, BufferUsage::ALL),
        OutOfMemory,
        "cannot allocate",
    );
}

#[test]
fn each_use_of_a_buffer_needs_its_flag() {
    let (rig, index) = (Rig::new(), ParameterIndex::new());
    index.add_splat("w", &[0], 4, None).unwrap();
    let provider = index.create_provider("", None).unwrap();
    for usage in (1..8).map(|bits| BufferUsage::from_bits(bits).unwrap()) {
        let (view, room) = (
            rig.view(&[1, 1], DType::I32, usage).reshape(&[1]).unwrap(),
            rig.view(&[1, VOCABULARY], DType::F32, usage),
        );
        // SAFETY: nothing else is using the view.
        let gathered = unsafe { provider.gather_into(&[Span::new("w", 0, 0, 4)], &view, &|| Ok(())) };
        for (needed, outcome) in [
            (BufferUsage::MAPPING, view.bytes().map(drop)),
            (BufferUsage::MAPPING, view.as_slice::<i32>().map(drop)),
            (BufferUsage::MAPPING, view.to_vec::<i32>().map(drop)),
            (BufferUsage::TRANSFER, view.to(DType::F32).map(drop)),
            (BufferUsage::TRANSFER, view.to_device(Device::Cpu).map(drop)),
            (BufferUsage::TRANSFER, gathered),
            (
                BufferUsage::DISPATCH,
                rig.context.call_tensors(&rig.main, std::slice::from_ref(&view), &|| Ok(())).map(drop),
            ),
            (BufferUsage::DISPATCH, rig.context.wrap_for_input(&view).map(drop)),
            (BufferUsage::DISPATCH, rig.main_into(ints(&[1]), room).map(drop)),
        ] {
            assert_eq!(
                outcome.map_err(|error| error.kind()),
                usage.contains(needed).then_some(()).ok_or(PermissionDenied)
            );
        }
        assert_eq!(view.to_string().starts_with("Tensor([0]"), usage.contains(BufferUsage::MAPPING));
    }
}

#[test]
fn an_explanation_has_every_op_of_every_run() {
    let rig = Rig::new();
    let explanation = rig.context.explain(&rig.main, &[ints(&[1; 40])]).unwrap();
    let [graph] = &explanation.graphs[..] else { panic!("{explanation:?}") };
    assert!(graph.runs == 3 && graph.plan_bytes > 0 && explanation.options.contains(&("context", CONTEXT.to_string())));
    assert_eq!(graph.ops.iter().filter(|op| op.kind == "paged_attention").count(), 2);
    assert!(graph.ops.iter().map(|op| op.time).sum::<std::time::Duration>() <= explanation.time);
}

#[test]
fn onnx_files_are_told_from_language_models() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("onnx")).unwrap();
    for name in ["onnx/a.onnx", "b.ONNX", "no_extension"] {
        fs::write(folder.path().join(name), [8, 7]).unwrap();
        assert_fails(Generator::load(folder.path().join(name), &tiny::settings()), Unsupported, "opens as a Module");
    }
    assert_fails(Module::load(folder.path(), &ModuleOptions::default()), InvalidArgument, "several ONNX files");
}
