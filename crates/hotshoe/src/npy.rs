//! One tensor in NumPy's npy format.

use std::path::Path;

use hotshoe_params::{Format, ParameterIndex, SaveOptions};

use crate::{DType, Device, Result, Tensor};

/// How [`load_npy`] reads. The default reads the file into the CPU's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NpyOptions {
    device: Device,
    mmap: bool,
    dtype: Option<DType>,
}

impl Default for NpyOptions {
    fn default() -> Self {
        Self { device: Device::Cpu, mmap: false, dtype: None }
    }
}

impl NpyOptions {
    /// Where the tensor is to be.
    #[must_use]
    pub fn device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// True gives a read-only view of the file, which must then stay unchanged while the tensor lives. A load to
    /// another device copies from a mapping either way.
    #[must_use]
    pub fn mmap(self, mmap: bool) -> Self {
        Self { mmap, ..self }
    }

    /// What opaque elements are, such as the `<V2` that NumPy saves bfloat16 as. It never casts.
    #[must_use]
    pub fn dtype(self, dtype: impl Into<Option<DType>>) -> Self {
        Self { dtype: dtype.into(), ..self }
    }
}

/// Reads an npy file of any version, byte order and memory order. Fortran order gives a strided tensor on the CPU.
///
/// ```
/// use hotshoe::{DType, NpyOptions, Tensor, load_npy, save_npy};
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("x.npy");
/// save_npy(&path, &Tensor::from_vec(vec![1i16, 2, 3, 4, 5, 6], &[2, 3])?)?;
/// let tensor = load_npy(&path, &NpyOptions::default().mmap(true))?;
/// assert_eq!((tensor.dtype(), tensor.shape()), (DType::I16, &[2, 3][..]));
/// assert_eq!(tensor.as_slice::<i16>()?, [1, 2, 3, 4, 5, 6]);
/// # Ok::<(), hotshoe::Error>(())
/// ```
pub fn load_npy(path: impl AsRef<Path>, options: &NpyOptions) -> Result<Tensor> {
    load_npy_with_interrupt(path, options, &|| Ok(()))
}

/// [`load_npy`], calling `interrupt` now and then on this thread. Its error ends the work.
#[doc(hidden)]
pub fn load_npy_with_interrupt(
    path: impl AsRef<Path>,
    options: &NpyOptions,
    interrupt: &dyn Fn() -> Result<()>,
) -> Result<Tensor> {
    let NpyOptions { device, mmap, dtype } = *options;
    let tensor = Tensor::new(hotshoe_params::load_npy(path.as_ref(), mmap || device != Device::Cpu, dtype, interrupt)?);
    if device == Device::Cpu { Ok(tensor) } else { tensor.to_device_with_interrupt(device, interrupt) }
}

/// Writes a tensor from any device in row-major order, widening bfloat16 and float8 to float32.
///
/// An old file is replaced only when the new one is complete, so `tensor` may be a mapping of it.
pub fn save_npy(path: impl AsRef<Path>, tensor: &Tensor) -> Result<()> {
    save_npy_with_interrupt(path, tensor, &|| Ok(()))
}

/// [`save_npy`], calling `interrupt` now and then on this thread. Its error ends the work.
#[doc(hidden)]
pub fn save_npy_with_interrupt(
    path: impl AsRef<Path>,
    tensor: &Tensor,
    interrupt: &dyn Fn() -> Result<()>,
) -> Result<()> {
    let mut index = ParameterIndex::new();
    index.insert_tensor("", tensor.on_cpu()?.0);
    let progress = |_, _| interrupt();
    let options = SaveOptions { format: Some(Format::Npy), progress: Some(&progress), ..SaveOptions::default() };
    index.save(path.as_ref(), &options)
}
