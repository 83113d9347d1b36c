//! What `call` and `explain` share: opening a module, finding a function and reading its arguments.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use clap::Args;
use hotshoe::{
    Context, DType, Driver, Function, Instance, LoadOptions, Module, ModuleOptions, NpyOptions, ParameterIndex,
    ParameterProvider, Policy, Result, Tensor, TensorSpec, create_io_parameters_module, load_npy,
};

use crate::{
    flags::{ModelFlags, choice},
    invalid,
    progress::showing_progress,
    table::printable,
};

#[derive(Args)]
#[command(mut_arg("model", |model| {
    model.help("An ONNX file, a Hugging Face folder, a GGUF file, or a hub id such as owner/name:onnx/model.onnx")
}))]
pub struct FunctionFlags {
    #[command(flatten)]
    model: ModelFlags,
    /// An argument of the function, in NumPy's npy format; may be repeated
    #[arg(short, long, value_name = "NAME=FILE", value_parser = named::<PathBuf>)]
    input: Vec<(String, PathBuf)>,
    /// The function to call
    #[arg(long, value_name = "NAME", default_value = "main")]
    function: String,
    /// Weights to use in place of the model's own; may be repeated, and the first of a key wins. With the module's name
    /// as the scope, a key that the module lacks is an error
    #[arg(long, value_name = "[SCOPE=]FILE")]
    parameters: Vec<PathBuf>,
    /// What runs the function [default: the backend]
    #[arg(long, ignore_case = true, value_parser = choice(Driver::ALL, Driver::name))]
    driver: Option<Driver>,
}

/// A function whose module is open, but not yet packed.
pub struct Callee {
    pub function: Function,
    pub instance: Instance,
    modules: [Module; 2],
}

impl FunctionFlags {
    pub fn open(&self) -> Result<Callee> {
        let settings = self.model.settings();
        let (instance, options) = (Instance::new(self.driver, &settings)?, ModuleOptions::default().settings(settings));
        let module = showing_progress(|show| Module::load_with_progress(self.model.model(), &options, show))?;
        let function = module.lookup_function_by_name(&self.function).ok_or_else(|| {
            let names = module.functions().iter().map(Function::name).collect::<Vec<_>>().join(", ");
            invalid(format!("--function is {:?}, but must be one of: {names}", self.function))
        })?;
        let parameters =
            create_io_parameters_module(&instance, &self.providers(module.name(), instance.settings().mmap)?);
        Ok(Callee { function, instance, modules: [parameters, module] })
    }

    /// For each argument of `function`, the tensor that `--input` gives, if it does.
    pub fn inputs(&self, function: &Function) -> Result<Vec<Option<Tensor>>> {
        let paths = by_argument("--input", &self.input, function)?;
        let specs = &function.signature().arguments;
        specs.iter().zip(paths).map(|(spec, path)| path.map(|path| read(path, spec)).transpose()).collect()
    }

    /// One for each scope, since a context asks only the first provider of a scope.
    fn providers(&self, module: &str, mmap: bool) -> Result<Vec<ParameterProvider>> {
        let mut indexes = BTreeMap::<_, ParameterIndex>::new();
        for given in &self.parameters {
            let scoped = given.to_str().and_then(|text| text.split_once('=')).filter(|_| !given.exists());
            let (scope, path) = scoped.map_or(("", given.as_path()), |(scope, path)| (scope, Path::new(path)));
            if !["", module].contains(&scope) {
                return Err(invalid(format!("--parameters has the scope {scope:?}, but the module's is {module:?}")));
            }
            indexes.entry(scope).or_default().load(path, &LoadOptions::default().mmap(mmap))?;
        }
        indexes.iter().map(|(scope, index)| index.create_provider(scope, None)).collect()
    }
}

impl Callee {
    /// Packs the weights. It comes after the cheap checks, so that a mistake need not wait for it.
    pub fn register(&self) -> Result<Context> {
        let context = Context::new(&self.instance, &Policy::default())?;
        showing_progress(|show| context.register_modules_with_progress(&self.modules, show))?;
        Ok(context)
    }
}

/// Parses `NAME=VALUE`.
pub fn named<T: for<'a> From<&'a str>>(text: &str) -> Result<(String, T), &'static str> {
    let (name, value) = text.split_once('=').ok_or("it must start with the name of an argument and `=`")?;
    Ok((name.into(), value.into()))
}

/// Puts the values of a repeated `flag` in the order of the arguments that they name.
pub fn by_argument<'a, T>(flag: &str, given: &'a [(String, T)], function: &Function) -> Result<Vec<Option<&'a T>>> {
    let specs = &function.signature().arguments;
    let mut values = vec![None; specs.len()];
    for (name, value) in given {
        let place = specs.iter().position(|spec| spec.name == *name);
        let place = place.ok_or_else(|| invalid(format!("{flag} names `{name}`, but {}", takes(function))))?;
        if values[place].replace(value).is_some() {
            return Err(invalid(format!("{flag} names `{name}` twice")));
        }
    }
    Ok(values)
}

/// Lists a function's arguments, for a message.
pub fn takes(function: &Function) -> String {
    let arguments: Vec<_> = function.signature().arguments.iter().map(TensorSpec::to_string).collect();
    printable(&format!("{function} takes ({})", arguments.join(", ")))
}

fn read(path: &Path, spec: &TensorSpec) -> Result<Tensor> {
    // NumPy saves these as opaque bytes.
    let is_opaque = matches!(spec.dtype, DType::BF16 | DType::F8E4M3 | DType::F8E5M2);
    let tensor = load_npy(path, &NpyOptions::default().dtype(is_opaque.then_some(spec.dtype)));
    tensor.map_err(|error| error.within(format_args!("argument `{}`", spec.name)))
}
