//! ONNX files. Operators are imported when a call's shapes are known, so each model that loads is called.

#![no_main]

use std::fs;

use hotshoe::{Axis, Context, Instance, Module, ModuleOptions, Policy, Result, Tensor, TensorSpec};
use hotshoe_fuzz::{SMALL, accepted, deadline, scratch, settings};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    accepted(call(input));
});

fn call(input: &[u8]) -> Result<()> {
    let path = scratch().join("model.onnx");
    fs::write(&path, input).unwrap();
    let module = Module::load(&path, &ModuleOptions::default())?;
    let context = Context::new(&Instance::new(None, &settings())?, &Policy::default())?;
    context.register_module(&module)?;
    let main = context.resolve_function("model.main").unwrap();
    let Some(arguments) = main.signature().arguments.iter().map(ones).collect::<Option<Vec<_>>>() else {
        return Ok(());
    };
    let views = Vec::from_iter(arguments.iter().map(Tensor::view));
    context.call_with_interrupt(&main, &views, &deadline()).map(drop)
}

fn ones(spec: &TensorSpec) -> Option<Tensor> {
    let sizes = spec.shape.iter().flatten().map(|axis| if let Axis::Fixed(size) = axis { *size } else { 2 });
    let shape = Vec::from_iter(sizes);
    let count =
        shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size)).filter(|&count| count <= SMALL)?;
    accepted(Tensor::from_vec(vec![1u8; count], &shape).and_then(|ones| ones.to(spec.dtype)))
}
