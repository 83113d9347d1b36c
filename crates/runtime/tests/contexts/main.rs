//! Registration, signatures and parameters, on a module that computes nothing.

mod echo;
mod invocations;

use std::sync::Arc;

use echo::{GO_ON, Rig, assert_fails, context, module};
use hotshoe_params::{Entry, ParameterIndex, Provider};
use hotshoe_runtime::{BufferUsage, Context, Module, Policy};
use hotshoe_tensor::{DType, ErrorKind::*, Result, Storage, Tensor, TensorView, TensorViewMut};

fn register(context: &Context, modules: &[Module]) -> Result<()> {
    context.register(modules, &|_, _, _| Ok(()))
}

fn pair(value: i32) -> Entry {
    Entry::from_tensor(Tensor::from_vec(vec![value; 2], &[2]).unwrap())
}

/// A provider for each scope, with one key.
fn parameters(providers: &[(&str, &str, Entry)]) -> Module {
    let provider = |(scope, key, entry): &(&str, &str, Entry)| {
        let mut index = ParameterIndex::new();
        index.insert(*key, entry.clone());
        Provider::new(index.into(), scope, None).unwrap()
    };
    Module::Parameters(providers.iter().map(provider).collect())
}

/// The weight that a module named `m` gets.
fn weight(scope: Option<&str>, providers: &[(&str, &str, Entry)]) -> Result<Vec<i32>> {
    let (context, model) = (context(Policy::default()), module("m", scope, Arc::default()));
    register(&context, &[parameters(providers)])?;
    register(&context, &[model.clone(), parameters(&[("", "w", pair(99))])])?;
    Ok(context.call(&model.function(1).unwrap(), &[], &GO_ON)?[0].dense()?.as_slice()?.to_vec())
}

#[test]
fn a_weight_comes_from_the_own_scope_then_from_no_scope_then_from_the_model() {
    let (own, common, other) = (("m", "w", pair(1)), ("", "w", pair(2)), ("other", "w", pair(3)));
    for (scope, providers, wanted) in [
        (None, vec![], 0),
        (None, vec![other.clone(), ("", "unused", pair(4))], 0),
        (None, vec![other.clone(), common.clone()], 2),
        (None, vec![common.clone(), own.clone(), ("m", "w", pair(4))], 1),
        (Some("other"), vec![common, own, other], 3),
    ] {
        assert_eq!(weight(scope, &providers).unwrap(), [wanted; 2]);
    }
}

#[test]
fn bare_bytes_and_splats_take_the_type_and_what_does_not_fit_is_refused() {
    let supply = |entry| weight(None, &[("m", "w", entry)]);
    let typed = |dtype, shape: &[usize]| {
        Entry::splat(&[0], DType::byte_len(dtype, shape).unwrap()).unwrap().typed(dtype, shape).unwrap()
    };
    assert_eq!(supply(Entry::from_bytes(Storage::from_vec(vec![5, 6]))).unwrap(), [5, 6]);
    assert_eq!(supply(Entry::splat(&7i32.to_le_bytes(), 8).unwrap()).unwrap(), [7, 7]);
    for (entry, message) in [
        (Entry::splat(&[0], 1 << 60).unwrap(), "bytes, but int32[2] takes 8"),
        (typed(DType::F32, &[2]), "module `m`: parameter \"w\" in scope \"m\": it is float32[2], but must be int32[2]"),
        (typed(DType::I32, &[1, 2]), "it is int32[1, 2], but must be int32[2]"),
    ] {
        assert_fails(supply(entry), InvalidArgument, message);
    }
    assert_fails(weight(None, &[("m", "v", pair(1))]), InvalidArgument, "has the key \"v\"");
}

#[test]
fn registration_is_all_or_nothing_and_belongs_to_one_context() {
    let [first, second] = [(); 2].map(|()| context(Policy::default()));
    let [a, b, twin] = ["a", "b", "a"].map(|name| module(name, None, Arc::default()));
    assert_ne!(first.id(), second.id());
    assert_fails(register(&first, &[a.clone(), twin.clone()]), InvalidArgument, "already has a module named \"a\"");
    assert_fails(register(&first, &[a.clone(), parameters(&[("b", "v", pair(1))]), b.clone()]), InvalidArgument, "`b`");
    assert!(first.modules().is_empty());
    register(&first, &[a.clone(), b]).unwrap();
    register(&second, &[twin]).unwrap();
    assert_fails(
        second.call(&a.function(1).unwrap(), &[], &GO_ON),
        InvalidArgument,
        "a.weight: its module is not registered",
    );
}

#[test]
fn tensors_that_do_not_fit_the_signature_are_named() {
    let Rig { context, echo, .. } = Rig::new(Policy::default());
    let ints = |shape: &'static [usize]| TensorView::new(&[1; 6], shape).unwrap();
    for (arguments, message) in [
        (vec![], "m.echo: got 0 arguments, but the function has 1: (x: int32[n, 2])"),
        (vec![ints(&[3, 2]); 2], "got 2 arguments"),
        (vec![ints(&[2, 3])], "argument `x` is int32[2, 3], but must be int32[n, 2]"),
        (vec![ints(&[3, 2, 1])], "argument `x` is int32[3, 2, 1]"),
        (vec![TensorView::new(&[1f32; 2], &[1, 2]).unwrap()], "argument `x` is float32[1, 2]"),
    ] {
        assert_fails(context.call(&echo, &arguments, &GO_ON), InvalidArgument, message);
    }
    let into = |shape: &[usize]| {
        let mut room = vec![0; shape.iter().product()];
        context.call_into(&echo, &[ints(&[3, 2])], &mut [TensorViewMut::new(&mut room, shape)?], &GO_ON).map(|()| room)
    };
    assert_eq!(into(&[3, 2]).unwrap(), [1; 6]);
    assert_fails(into(&[2, 3]), InvalidArgument, "result `y` is int32[2, 3], but must be int32[n, 2]");
    assert_fails(
        into(&[4, 2]),
        InvalidArgument,
        "result `y` is int32[4, 2], but for these arguments it must be int32[3, 2]",
    );
}

#[test]
fn an_unaligned_argument_is_copied() {
    let Rig { context, echo, .. } = Rig::new(Policy::default());
    let bytes = Storage::from_vec(vec![0x100, 0x200, 0]);
    let argument = TensorView::from_bytes(DType::I32, &[1, 2], &bytes.bytes()[1..9]).unwrap();
    assert_eq!(context.call(&echo, &[argument], &GO_ON).unwrap()[0].as_slice::<i32>().unwrap(), [1, 2]);
}

#[test]
fn every_usage_parses_from_what_it_prints() {
    for usage in (0..8).map(|bits| BufferUsage::from_bits(bits).unwrap()) {
        assert_eq!(usage.to_string().parse::<BufferUsage>().unwrap(), usage);
    }
    assert_eq!("Dispatch | transfer".parse::<BufferUsage>().unwrap().to_string(), "transfer|dispatch");
    assert_eq!(BufferUsage::from_bits(8), None);
    assert_fails("mapping|".parse::<BufferUsage>(), InvalidArgument, "usage is \"mapping|\"");
}
