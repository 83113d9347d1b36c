//! DLPack's C structures, as of version 1.1.

use std::ffi::{CStr, c_void};

use hotshoe::{DType, Device};

/// Major and minor. Minor versions only add codes; another major version has another layout.
pub const VERSION: [u32; 2] = [1, 1];

pub const READ_ONLY: u64 = 1;
pub const IS_COPIED: u64 = 2;

const CPU: i32 = 1;
const CUDA: i32 = 2;
const CUDA_HOST: i32 = 3;
const ROCM_HOST: i32 = 11;
const WEBGPU: i32 = 15;
const CUDA_MANAGED: i32 = 13;

/// Pinned memory is the CPU's, and managed memory is its CUDA device's.
pub fn device_of((kind, index): (i32, i32)) -> Option<Device> {
    match kind {
        CPU | CUDA_HOST | ROCM_HOST => Some(Device::Cpu),
        CUDA | CUDA_MANAGED => index.try_into().ok().map(Device::Cuda),
        _ => None,
    }
}

pub fn code_of(device: Device) -> (i32, i32) {
    let kind = match device {
        Device::Cpu => CPU,
        Device::Gpu(_) => WEBGPU,
        _ => CUDA,
    };
    (kind, device.index() as i32)
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DataType {
    pub code: u8,
    pub bits: u8,
    pub lanes: u16,
}

impl DataType {
    pub fn of(dtype: DType) -> Option<Self> {
        let code = match dtype {
            DType::I8 | DType::I16 | DType::I32 | DType::I64 => 0,
            DType::U8 | DType::U16 | DType::U32 | DType::U64 => 1,
            DType::F16 | DType::F32 | DType::F64 => 2,
            DType::BF16 => 4,
            DType::Bool => 6,
            DType::F8E4M3 => 10,
            DType::F8E5M2 => 12,
            _ => return None,
        };
        Some(Self { code, bits: 8 * dtype.block_bytes() as u8, lanes: 1 })
    }

    pub fn dtype(self) -> Option<DType> {
        DType::ALL.iter().copied().find(|&dtype| Self::of(dtype) == Some(self))
    }
}

/// `DLTensor`.
#[repr(C)]
pub struct Description {
    pub data: *mut u8,
    pub device_type: i32,
    pub device_id: i32,
    pub ndim: i32,
    pub dtype: DataType,
    pub shape: *const i64,
    /// In elements. Null means row-major.
    pub strides: *const i64,
    pub byte_offset: u64,
}

/// Frees a managed tensor. Whoever takes one out of its capsule calls this once, on any thread.
pub type Deleter<M> = unsafe extern "C" fn(*mut M);

/// `DLManagedTensorVersioned`.
#[repr(C)]
pub struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Option<Deleter<Self>>,
    flags: u64,
    description: Description,
}

/// `DLManagedTensor`, from before version 1.
#[repr(C)]
pub struct Legacy {
    description: Description,
    context: *mut c_void,
    deleter: Option<Deleter<Self>>,
}

/// What a capsule holds.
pub trait Managed: Sized + 'static {
    /// The capsule's name while it owns the tensor.
    const NAME: &CStr;
    /// The name that a consumer gives the capsule as it takes the tensor over.
    const USED_NAME: &CStr;

    fn new(description: Description, flags: u64, deleter: Deleter<Self>) -> Self;
    fn description(&self) -> &Description;
    fn flags(&self) -> Option<u64>;
    fn deleter(&self) -> Option<Deleter<Self>>;
}

impl Managed for Versioned {
    const NAME: &CStr = c"dltensor_versioned";
    const USED_NAME: &CStr = c"used_dltensor_versioned";

    fn new(description: Description, flags: u64, deleter: Deleter<Self>) -> Self {
        Self { version: VERSION, context: std::ptr::null_mut(), deleter: Some(deleter), flags, description }
    }

    fn description(&self) -> &Description {
        &self.description
    }

    fn flags(&self) -> Option<u64> {
        Some(self.flags)
    }

    fn deleter(&self) -> Option<Deleter<Self>> {
        self.deleter
    }
}

impl Managed for Legacy {
    const NAME: &CStr = c"dltensor";
    const USED_NAME: &CStr = c"used_dltensor";

    fn new(description: Description, _flags: u64, deleter: Deleter<Self>) -> Self {
        Self { description, context: std::ptr::null_mut(), deleter: Some(deleter) }
    }

    fn description(&self) -> &Description {
        &self.description
    }

    fn flags(&self) -> Option<u64> {
        None
    }

    fn deleter(&self) -> Option<Deleter<Self>> {
        self.deleter
    }
}
