//! The kernels of one shape of call, compiled and bound, so that a call has only to encode and submit them.

use std::{collections::VecDeque, num::NonZero, ops::Range};

use hotshoe_graph::Bindings;
use hotshoe_runtime::Plan;
use hotshoe_tensor::{Result, ensure};
use wgpu::BufferUsages;

use crate::{
    Gpu,
    device::{VECTOR, padded},
    kernel::{Dispatch, MOST_NUMBERS, Slot},
    ops::Lowered,
    pipelines::{Library, Pipeline},
    program::GpuProgram,
    workspace::{Buffers, Workspace},
};

/// The most workgroups along one axis.
const GRID: usize = 65_535;
/// The shapes that a workspace remembers.
const KEPT: usize = 16;

/// Some bytes of a buffer.
#[derive(Clone)]
pub(crate) struct Region {
    pub buffer: wgpu::Buffer,
    pub offset: usize,
    pub len: usize,
}

/// A dispatch that is ready to encode.
#[derive(Clone)]
pub(crate) struct Bound {
    pipeline: Pipeline,
    numbers: Region,
    slots: Vec<Slot>,
    group: wgpu::BindGroup,
    grid: [u32; 2],
}

pub(crate) type Locate<'a> = &'a dyn Fn(&Slot) -> Result<Region>;

pub(crate) struct Recording {
    pub program: u64,
    /// With the room of each list in place of its length.
    pub bindings: Bindings,
    /// Whether each call brings its own buffers for the results.
    pub is_resident: bool,
    pub plan: Plan,
    pub dispatches: Vec<Bound>,
    /// The node of each.
    pub nodes: Vec<usize>,
    /// Where each argument lies among the banks of its pool.
    pub arguments: Vec<Range<usize>>,
    pub result_bytes: Vec<usize>,
    pub is_heavy: bool,
    pub may_fault: bool,
    /// Whether it has run before, and so is likely to run again.
    pub is_steady: bool,
    /// Whole calls that are encoded and not yet submitted. A command buffer can be submitted only once.
    pub ahead: VecDeque<wgpu::CommandBuffer>,
}

impl Region {
    pub fn whole(buffer: &wgpu::Buffer) -> Self {
        Self { buffer: buffer.clone(), offset: 0, len: buffer.size() as usize }
    }

    /// `range` of buffers that stand for `bank_bytes` each.
    fn in_banks(banks: &[wgpu::Buffer], bank_bytes: usize, range: &Range<usize>) -> Self {
        let start = if range.is_empty() { 0 } else { range.start };
        Self { buffer: banks[start / bank_bytes].clone(), offset: start % bank_bytes, len: range.len() }
    }
}

impl Bound {
    /// Compiles and binds `dispatches`. Their numbers reach the device with the next submission.
    pub fn all((gpu, library): (&Gpu, &Library), dispatches: Vec<Dispatch>, locate: Locate) -> Result<Vec<Self>> {
        let stride = gpu.abilities().alignment;
        let usage = BufferUsages::UNIFORM | BufferUsages::COPY_DST;
        let buffer = gpu.buffer_for(usage, dispatches.len() * stride, "the kernels' numbers")?;
        let (mut words, mut all) = (Vec::new(), Vec::new());
        for dispatch in dispatches {
            let numbers = Region { buffer: buffer.clone(), offset: words.len() * 4, len: MOST_NUMBERS * 4 };
            words.extend(&dispatch.numbers);
            words.resize((all.len() + 1) * stride / 4, 0u32);
            let (pipeline, rows) = (gpu.pipeline(&dispatch, library)?, dispatch.groups.div_ceil(GRID).max(1));
            let group = bind(gpu, &pipeline, &numbers, &dispatch.slots, locate)?;
            let grid = [dispatch.groups.div_ceil(rows) as u32, rows as u32];
            all.push(Self { pipeline, numbers, slots: dispatch.slots, group, grid });
        }
        gpu.write(&buffer, 0, bytemuck::cast_slice(&words));
        Ok(all)
    }

    /// The same dispatch, bound anew if any of its slots has `moved`.
    pub fn rebound(&self, gpu: &Gpu, moved: impl Fn(&Slot) -> bool, locate: Locate) -> Result<Self> {
        let mut copy = self.clone();
        if self.slots.iter().any(moved) {
            copy.group = bind(gpu, &self.pipeline, &self.numbers, &self.slots, locate)?;
        }
        Ok(copy)
    }

    pub fn encode(all: &[Self], encoder: &mut wgpu::CommandEncoder) {
        let mut pass = encoder.begin_compute_pass(&Default::default());
        for Self { pipeline, group, grid, .. } in all {
            pass.set_pipeline(&pipeline.pipeline);
            pass.set_bind_group(0, group, &[]);
            pass.dispatch_workgroups(grid[0], grid[1], 1);
        }
    }
}

fn bind(gpu: &Gpu, pipeline: &Pipeline, numbers: &Region, slots: &[Slot], locate: Locate) -> Result<wgpu::BindGroup> {
    let regions = [Ok(numbers.clone())].into_iter().chain(slots.iter().map(locate)).collect::<Result<Vec<_>>>()?;
    let (mut entries, most, name) = (Vec::new(), gpu.abilities().binding_bytes, gpu.adapter().name());
    for (binding, Region { buffer, offset, len }) in (0..).zip(&regions) {
        ensure!(
            *len <= most,
            OutOfMemory,
            "a value takes {len} bytes, but {name} binds at most {most}; pass fewer tokens at a time"
        );
        let region = wgpu::BufferBinding { buffer, offset: *offset as u64, size: NonZero::new(padded(*len) as u64) };
        entries.push(wgpu::BindGroupEntry { binding, resource: wgpu::BindingResource::Buffer(region) });
    }
    gpu.count(|counters| counters.bind_groups += 1);
    Ok(gpu.device.create_bind_group(&wgpu::BindGroupDescriptor {
        label: None,
        layout: &pipeline.layout,
        entries: &entries,
    }))
}

impl Workspace {
    /// Takes out the recording for calls of this shape, which is made now if it is not remembered.
    pub fn take_recording(&mut self, program: &GpuProgram, bindings: Bindings, is_resident: bool) -> Result<Recording> {
        let suits = |recording: &Recording| {
            recording.program == program.id && recording.bindings == bindings && recording.is_resident == is_resident
        };
        if let Some(place) = self.recordings.iter().position(suits) {
            return Ok(self.recordings.remove(place));
        }
        self.recordings.drain(..self.recordings.len().saturating_sub(KEPT - 1));
        let compiled = program.gpu.counters().pipelines;
        let lowered = program.lower(&bindings, &self.buffers.stores.layouts)?;
        let recording = self.record(program, (bindings, is_resident), lowered)?;
        if program.gpu.counters().pipelines > compiled {
            program.save_programs();
        }
        Ok(recording)
    }

    pub fn record(
        &mut self,
        program: &GpuProgram,
        (bindings, is_resident): (Bindings, bool),
        lowered: Lowered,
    ) -> Result<Recording> {
        let (graph, gpu, Lowered { plan, dispatches, scratch_bytes }) =
            (&program.blueprint.graph, &*program.gpu, lowered);
        let (bank_bytes, alignment) = (gpu.abilities().buffer_bytes, gpu.abilities().alignment);
        let bytes = |id| graph.value(id).ty.dtype.byte_len(plan.shape(id));
        let (mut arguments, mut end) = (Vec::new(), 0usize);
        for (name, id) in graph.inputs() {
            let len = bytes(id)?;
            ensure!(
                len <= bank_bytes,
                OutOfMemory,
                "`{name}` takes {len} bytes, but a buffer of the GPU holds {bank_bytes}"
            );
            let start = if end % bank_bytes + len > bank_bytes { end.next_multiple_of(bank_bytes) } else { end };
            arguments.push(start..start + len);
            end = (start + len).next_multiple_of(alignment);
        }
        let result_bytes = graph.outputs().iter().map(|&(_, id)| bytes(id)).collect::<Result<Vec<_>>>()?;

        let (buffers, outdated) = (&mut self.buffers, &mut || self.recordings.clear());
        let banks = |all: usize| (0..all.max(1)).step_by(bank_bytes).map(move |start| bank_bytes.min(all - start));
        buffers.arena.reserve(gpu, banks(plan.arena_bytes()), outdated)?;
        buffers.arguments.reserve(gpu, banks(end), outdated)?;
        let results = result_bytes.iter().map(|&len| if is_resident { 0 } else { len });
        buffers.results.reserve(gpu, results.clone(), outdated)?;
        buffers.readbacks.reserve(gpu, results.chain([VECTOR]), outdated)?;
        buffers.extras.reserve(gpu, [scratch_bytes, VECTOR], outdated)?;

        let (nodes, dispatches): (Vec<_>, Vec<_>) = dispatches.into_iter().unzip();
        let mut recording = Recording {
            program: program.id,
            is_heavy: dispatches.iter().any(|dispatch| dispatch.is_heavy),
            may_fault: dispatches.iter().any(|dispatch| dispatch.slots.contains(&Slot::Fault)),
            is_steady: false,
            ahead: VecDeque::new(),
            dispatches: Vec::new(),
            bindings,
            is_resident,
            plan,
            nodes,
            arguments,
            result_bytes,
        };
        let locate = |slot: &Slot| Ok(recording.locate(program, buffers, slot));
        recording.dispatches = Bound::all((gpu, &program.library), dispatches, &locate)?;
        Ok(recording)
    }
}

impl Recording {
    pub fn locate(&self, program: &GpuProgram, buffers: &Buffers, slot: &Slot) -> Region {
        let bank_bytes = program.gpu.abilities().buffer_bytes;
        match *slot {
            Slot::Weight(place, bank) => Region::whole(&program.weights[place].banks[bank]),
            Slot::Arena(ref range) => Region::in_banks(&buffers.arena.buffers, bank_bytes, range),
            Slot::Argument(ordinal) => {
                Region::in_banks(&buffers.arguments.buffers, bank_bytes, &self.arguments[ordinal])
            }
            // A stand-in, until the call binds its own.
            Slot::Result(ordinal) if self.is_resident => {
                Region { len: 0, ..Region::whole(&buffers.results.buffers[ordinal]) }
            }
            Slot::Result(ordinal) => {
                Region { len: self.result_bytes[ordinal], ..Region::whole(&buffers.results.buffers[ordinal]) }
            }
            Slot::Store(layer, bank) => Region::whole(&buffers.stores.banks[layer][bank]),
            Slot::Scratch => Region::whole(&buffers.extras.buffers[0]),
            Slot::Fault => Region::whole(&buffers.extras.buffers[1]),
        }
    }
}
