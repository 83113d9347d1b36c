//! The classes of other libraries that need special care. None is imported: an instance means that it already was.

use pyo3::{
    prelude::*,
    sync::PyOnceLock,
    types::{PyDict, PyType},
};

pub static MASKED_ARRAY: Class = Class::new("numpy.ma", "MaskedArray");
pub static NUMPY_DTYPE: Class = Class::new("numpy", "dtype");
pub static NUMPY_SCALAR: Class = Class::new("numpy", "generic");
pub static TORCH_DEVICE: Class = Class::new("torch", "device");
pub static TORCH_DTYPE: Class = Class::new("torch", "dtype");
pub static TORCH_TENSOR: Class = Class::new("torch", "Tensor");

pub struct Class {
    module: &'static str,
    name: &'static str,
    found: PyOnceLock<Py<PyType>>,
}

impl Class {
    const fn new(module: &'static str, name: &'static str) -> Self {
        Self { module, name, found: PyOnceLock::new() }
    }

    /// The class, if its module has been imported.
    pub fn get<'py>(&self, py: Python<'py>) -> Option<&Bound<'py, PyType>> {
        static MODULES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
        if let Some(class) = self.found.get(py) {
            return Some(class.bind(py));
        }
        let module = MODULES.import(py, "sys", "modules").ok()?.get_item(self.module).ok()??;
        let class = module.getattr(self.name).ok()?.cast_into::<PyType>().ok()?;
        Some(self.found.get_or_init(py, || class.unbind()).bind(py))
    }

    pub fn includes(&self, object: &Bound<PyAny>) -> bool {
        self.get(object.py()).is_some_and(|class| object.get_type().is_subclass(class).unwrap_or(false))
    }
}
