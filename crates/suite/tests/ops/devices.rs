//! The back ends under test.

use std::{env, sync::Arc};

use hotshoe_cpu::CpuBackend;
use hotshoe_runtime::{Backend, BackendKind};

/// Each instruction set of this CPU, which all keep the same-bits rule. `HOTSHOE_SUITE=gpu` leaves them out.
pub fn cpus() -> Vec<CpuBackend> {
    if env::var("HOTSHOE_SUITE").is_ok_and(|only| only == "gpu") { Vec::new() } else { CpuBackend::all() }
}

/// [`cpus`] and the fastest GPU, each with its name.
pub fn all() -> Vec<(&'static str, Arc<dyn Backend>)> {
    let cpus = cpus().into_iter().map(|cpu| (cpu.isa(), Arc::new(cpu) as Arc<dyn Backend>));
    #[cfg(feature = "gpu")]
    let cpus = cpus.chain(adapter().map(|adapter| ("the GPU", on(hotshoe_gpu::Gpu::shared(adapter).unwrap()))));
    cpus.collect()
}

pub fn is_gpu(backend: &dyn Backend) -> bool {
    backend.machine().backend == BackendKind::Gpu
}

/// Without one a test skips it, or fails if `CI=true`.
/// `HOTSHOE_EXPECT_SUBGROUP` is the size that its subgroups must have.
#[cfg(feature = "gpu")]
pub fn adapter() -> Option<&'static hotshoe_gpu::Adapter> {
    use std::{io::Write, sync::OnceLock};
    static FOUND: OnceLock<Option<&hotshoe_gpu::Adapter>> = OnceLock::new();
    *FOUND.get_or_init(|| match hotshoe_gpu::Adapter::named(None) {
        Ok(adapter) => {
            let expected = env::var("HOTSHOE_EXPECT_SUBGROUP").ok();
            expected.inspect(|size| assert_eq!(adapter.subgroup_size().to_string(), *size));
            Some(adapter)
        }
        Err(error) if env::var("CI").is_ok_and(|ci| ci == "true") => panic!("{error}"),
        // Past the harness's capture, so that it shows.
        Err(error) => writeln!(std::io::stderr(), "SKIPPED on the GPU: {error}").ok().and(None),
    })
}

#[cfg(feature = "gpu")]
pub fn on(gpu: Arc<hotshoe_gpu::Gpu>) -> Arc<dyn Backend> {
    Arc::new(hotshoe_gpu::GpuBackend::new(gpu, Arc::new(CpuBackend::new().unwrap())))
}
