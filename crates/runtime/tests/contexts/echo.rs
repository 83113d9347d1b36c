//! A module that gives back its argument or its weight, and that a test can hold in the middle of a call.

use std::{
    fmt::Debug,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use hotshoe_runtime::{
    Axis, Context, Control, Definition, Dependency, Function, FunctionSpec, Invocation, Linked, Linking, Module,
    ParameterSpec, Policy, ReferenceBackend, Settings, TensorSpec,
};
use hotshoe_tensor::{DType, ErrorKind, Result, Tensor, TensorView, bail};

pub const GO_ON: Control = Control::new(&|| Ok(()));

/// What `echo` does is chosen by the first element of its argument.
pub const WAITS: i32 = -1;
pub const FAILS: i32 = -2;
pub const PANICS: i32 = -3;

#[derive(Default)]
pub struct Gate {
    pub is_open: AtomicBool,
    pub calls: AtomicUsize,
}

struct Echo(Vec<FunctionSpec>, Vec<ParameterSpec>, Arc<Gate>);
struct LinkedEcho(Option<Tensor>, Arc<Gate>);

impl Definition for Echo {
    fn functions(&self) -> &[FunctionSpec] {
        &self.0
    }

    fn parameters(&self) -> &[ParameterSpec] {
        &self.1
    }

    fn link(&self, mut linking: Linking) -> Result<Box<dyn Linked>> {
        Ok(Box::new(LinkedEcho(linking.supplied.remove("w"), self.2.clone())))
    }
}

impl Linked for LinkedEcho {
    fn call(&self, ordinal: usize, arguments: &[TensorView], control: &Control) -> Result<Vec<Tensor>> {
        if ordinal == 1 {
            return Ok(vec![self.0.clone().map_or_else(|| Tensor::from_vec(vec![0, 0], &[2]), Ok)?]);
        }
        self.1.calls.fetch_add(1, SeqCst);
        match arguments[0].as_slice::<i32>()?[0] {
            FAILS => bail!(Malformed, "it went wrong"),
            PANICS => panic!("it went very wrong"),
            WAITS => {
                while !self.1.is_open.load(SeqCst) {
                    (control.checkpoint)()?;
                    thread::sleep(Duration::from_millis(1));
                }
            }
            _ => {}
        }
        Ok(vec![arguments[0].to_tensor()?])
    }
}

/// `echo(x: int32[n, 2]) -> y` and `weight() -> w: int32[2]`, which is zeros unless it is supplied.
pub fn module(name: &str, scope: Option<&str>, gate: Arc<Gate>) -> Module {
    let spec = |name: &str, shape: &[Axis]| TensorSpec::new(name, DType::I32, Some(shape.into()));
    let pairs = [Axis::Named("n".into()), Axis::Fixed(2)];
    let functions = vec![
        FunctionSpec::new("echo", vec![spec("x", &pairs)], vec![spec("y", &pairs)]),
        FunctionSpec::new("weight", vec![], vec![spec("w", &pairs[1..])]),
    ];
    let parameters = vec![ParameterSpec::new("w", DType::I32, vec![2])];
    Module::new(Arc::new(Echo(functions, parameters, gate)), name.into(), scope.map(String::from), None).unwrap()
}

pub fn context(policy: Policy) -> Context {
    Context::new(Arc::new(ReferenceBackend), Settings::default(), policy).unwrap()
}

pub struct Rig {
    pub context: Arc<Context>,
    pub echo: Function,
    pub gate: Arc<Gate>,
}

impl Rig {
    pub fn new(policy: Policy) -> Self {
        let (context, gate) = (Arc::new(context(policy)), Arc::<Gate>::default());
        let module = module("m", None, gate.clone());
        context.register(std::slice::from_ref(&module), &|_, _, _| Ok(())).unwrap();
        Self { context, echo: module.function(0).unwrap(), gate }
    }

    pub fn invoke(&self, value: i32, after: &[&Invocation<i32>]) -> Invocation<i32> {
        self.try_invoke(value, after, &|| Ok(())).unwrap()
    }

    pub fn try_invoke(
        &self,
        value: i32,
        after: &[&Invocation<i32>],
        interrupt: &dyn Fn() -> Result<()>,
    ) -> Result<Invocation<i32>> {
        let (context, echo) = (self.context.clone(), self.echo.clone());
        let dependencies: Vec<_> = after.iter().map(|earlier| Dependency::on(earlier)).collect();
        self.context.submit(None, &dependencies, interrupt, move |checkpoint| {
            let results = context.call(&echo, &[TensorView::new(&[value, 0], &[1, 2])?], &Control::new(checkpoint))?;
            Ok(results[0].as_slice()?[0])
        })
    }

    /// An invocation that is in the middle of its call, until the gate opens.
    pub fn hold(&self) -> Invocation<i32> {
        let (before, held) = (self.calls(), self.invoke(WAITS, &[]));
        while self.calls() == before {
            thread::sleep(Duration::from_millis(1));
        }
        held
    }

    pub fn open(&self) {
        self.gate.is_open.store(true, SeqCst);
    }

    pub fn calls(&self) -> usize {
        self.gate.calls.load(SeqCst)
    }
}

#[track_caller]
pub fn assert_fails(result: Result<impl Debug>, kind: ErrorKind, message: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(message), "{error:?}");
}
