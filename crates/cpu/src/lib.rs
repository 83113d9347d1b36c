//! The CPU back end: it packs a graph's weights, binds its ops to kernels and spreads them over one thread pool.

#![deny(unsafe_code)]

mod cast;
mod forms;
#[allow(unsafe_code)]
mod frame;
mod kv;
mod layout_version;
#[allow(unsafe_code)]
mod memory;
#[allow(unsafe_code)]
mod ops;
mod parameters;
#[allow(unsafe_code)]
mod pool;
mod program;
#[allow(unsafe_code)]
mod slots;

use std::sync::Arc;

use hotshoe_graph::Graph;
use hotshoe_kernels::Isa;
use hotshoe_runtime::{Backend, CompileOptions, Machine, Program, Progress, Weights, processor_name};
use hotshoe_tensor::Result;

use crate::{layout_version::LAYOUT_VERSION, program::CpuProgram};

/// This machine's processor, through one of its instruction sets.
#[derive(Clone, Copy, Debug)]
pub struct CpuBackend {
    isa: Isa,
}

impl CpuBackend {
    /// Uses the instruction set that `HOTSHOE_ISA` names, or else the fastest.
    pub fn new() -> Result<Self> {
        Isa::select().map(|isa| Self { isa })
    }

    /// For tests: one back end for each instruction set that can run here, or for the one that `HOTSHOE_ISA` names.
    ///
    /// # Panics
    /// If that one cannot run here.
    pub fn all() -> Vec<Self> {
        Isa::allowed().unwrap_or_else(|error| panic!("{error}")).into_iter().map(|isa| Self { isa }).collect()
    }

    /// The name of the instruction set.
    pub fn isa(&self) -> &'static str {
        self.isa.name()
    }
}

impl Backend for CpuBackend {
    fn compile(
        &self,
        graph: Arc<Graph>,
        weights: &Weights,
        options: &CompileOptions,
        progress: Progress,
    ) -> Result<Arc<dyn Program>> {
        Ok(Arc::new(CpuProgram::compile(self.isa, graph, weights, options, progress)?))
    }

    fn machine(&self) -> Machine {
        let layout = Some((format!("cpu {}", self.isa.name()), LAYOUT_VERSION));
        Machine { layout, ..Machine::host(processor_name(), self.isa.name()) }
    }
}
