//! One call of a program: its arguments go in, its kernels are submitted, and its results come out.

use std::ops::Range;

use hotshoe_graph::Bindings;
use hotshoe_runtime::{Call, Checkpoint, State};
use hotshoe_tensor::{Result, Tensor, TensorView, TensorViewMut, ensure};

use crate::{
    device::{Signal, VECTOR, Waiting},
    indices,
    kernel::Slot,
    memory,
    process_bound::ProcessBound,
    program::GpuProgram,
    recording::{Bound, Recording, Region},
    workspace::{Buffers, Workspace},
};

/// The calls that are kept encoded for a shape that repeats.
const AHEAD: usize = 2;
/// The dispatches in one submission of a long call, so that it can be aborted and no driver's watchdog ends it.
const HEAVY_BATCH: usize = 64;
/// The same under `low_priority`, which also leaves the GPU idle between them.
const POLITE_BATCH: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pace {
    Free,
    /// Asks the checkpoint just once for each node, and finishes that before the next, so that it can be timed.
    OpByOp,
}

#[derive(Clone, Copy)]
enum Argument<'a> {
    Host(TensorView<'a>),
    /// It is bound where it lies.
    Device(&'a Tensor, &'a wgpu::Buffer),
}

/// Where the results go.
enum Results<'a, 'data> {
    Host(&'a mut [TensorViewMut<'data>]),
    /// Kernels write straight into these.
    Device(&'a [Tensor]),
}

pub(crate) struct Execution<'a> {
    program: &'a GpuProgram,
    buffers: &'a Buffers,
    recording: &'a Recording,
    bindings: &'a Bindings,
    arguments: &'a [Argument<'a>],
    /// Empty unless they stay on the device.
    resident_results: &'a [Tensor],
    waiting: Waiting<'a>,
}

impl Execution<'_> {
    pub fn on_host_tensors(program: &GpuProgram, call: Call, pace: Pace) -> Result<()> {
        let bindings = program.blueprint.graph.bind(call.inputs, call.outputs)?;
        let arguments: Vec<_> = call.inputs.iter().copied().map(Argument::Host).collect();
        run(program, &bindings, (&arguments, Results::Host(call.outputs)), call.state, (call.checkpoint, pace))
    }

    pub fn on_device_tensors(
        program: &GpuProgram,
        inputs: &[Tensor],
        state: &mut dyn State,
        checkpoint: Checkpoint,
    ) -> Result<Vec<Tensor>> {
        let (graph, gpu) = (&program.blueprint.graph, &program.gpu);
        let bindings = graph.bind_arguments(inputs.iter().map(|input| (input.dtype(), input.shape())))?;
        let argument = |input| match memory::buffer_of(gpu, input) {
            Some(buffer) => Ok(Argument::Device(input, buffer)),
            None => input.view().map(Argument::Host),
        };
        let arguments = inputs.iter().map(argument).collect::<Result<Vec<_>>>()?;
        let mut results = Vec::new();
        for ty in graph.outputs().iter().map(|&(_, id)| &graph.value(id).ty) {
            let shape = bindings.shape(ty);
            results.push(Tensor::from_memory(ty.dtype, &shape, memory::allocate(gpu, ty.dtype.byte_len(&shape)?)?)?);
        }
        run(program, &bindings, (&arguments, Results::Device(&results)), state, (checkpoint, Pace::Free))?;
        Ok(results)
    }
}

fn run(
    program: &GpuProgram,
    bindings: &Bindings,
    (arguments, results): (&[Argument], Results),
    state: &mut dyn State,
    (checkpoint, pace): (Checkpoint, Pace),
) -> Result<()> {
    let (gpu, graph, workspace) =
        (&program.gpu, &program.blueprint.graph, state.downcast::<ProcessBound<Workspace>>()?);
    gpu.check()?;
    ensure!(std::ptr::eq(&*workspace.buffers.gpu, &**gpu), InvalidArgument, "the state is another device's");
    let read = |ordinal: usize| match arguments[ordinal] {
        Argument::Host(view) => Ok(view.as_slice()?.to_vec()),
        Argument::Device(tensor, _) => Ok(tensor.on_host()?.as_slice()?.to_vec()),
    };
    let needed = indices::check(graph, bindings, workspace.buffers.stores.capacity, &read)?;
    let waiting = Waiting {
        checkpoint: if pace == Pace::Free { checkpoint } else { &|| Ok(()) },
        is_active: program.options.benchmark,
    };
    let outcome = gpu.guarded(|| {
        workspace.make_room(needed, waiting)?;
        // Lists are given room to grow in, so that a longer page table needs no new recording.
        let widened = graph.widen_lists(bindings, |len| len.max(8).next_power_of_two());
        let mut recording = workspace.take_recording(program, widened, matches!(results, Results::Device(_)))?;
        let mut ahead = std::mem::take(&mut recording.ahead);
        let resident_results = if let Results::Device(results) = results { results } else { &[] };
        let buffers = &workspace.buffers;
        let execution =
            Execution { program, buffers, recording: &recording, bindings, arguments, resident_results, waiting };
        execution.write_arguments()?;
        let last = match execution.is_one_submission(pace) {
            true => execution.submit_whole(&mut ahead)?,
            false => execution.submit_in_pieces((checkpoint, pace))?,
        };
        execution.finish(&last, results)?;
        workspace.recordings.push(Recording { ahead, is_steady: true, ..recording });
        Ok(())
    });
    outcome.inspect_err(|_| workspace.reset())
}

impl Execution<'_> {
    fn locate(&self, slot: &Slot) -> Region {
        let own = self.recording.locate(self.program, self.buffers, slot);
        let Some(buffer) = self.bound_in_place(slot) else { return own };
        let len = if let Slot::Result(ordinal) = *slot { self.recording.result_bytes[ordinal] } else { own.len };
        Region { len: len.min(buffer.size() as usize), ..Region::whole(buffer) }
    }

    /// The caller's buffer that takes the place of the workspace's.
    fn bound_in_place(&self, slot: &Slot) -> Option<&wgpu::Buffer> {
        match *slot {
            Slot::Argument(ordinal) => {
                if let Argument::Device(_, buffer) = self.arguments[ordinal] {
                    Some(buffer)
                } else {
                    None
                }
            }
            Slot::Result(ordinal) => memory::buffer_of(&self.program.gpu, self.resident_results.get(ordinal)?),
            _ => None,
        }
    }

    fn write_arguments(&self) -> Result<()> {
        let (gpu, mut pinned) = (&self.program.gpu, Vec::new());
        for (ordinal, argument) in self.arguments.iter().enumerate() {
            let (Argument::Host(view), room) = (argument, self.locate(&Slot::Argument(ordinal))) else { continue };
            match gpu.pinned.find(view.bytes()) {
                _ if view.bytes().is_empty() => {}
                Some(source) => pinned.push((source, room, view.bytes().len().next_multiple_of(4))),
                None => gpu.write(&room.buffer, room.offset, view.bytes()),
            }
        }
        if self.recording.may_fault {
            gpu.write(&self.locate(&Slot::Fault).buffer, 0, &[0; VECTOR]);
        }
        if !pinned.is_empty() {
            gpu.submit(Some(gpu.encode(|encoder| {
                for ((buffer, offset), room, len) in pinned {
                    encoder.copy_buffer_to_buffer(&buffer, offset as u64, &room.buffer, room.offset as u64, len as u64);
                }
            })))?;
        }
        Ok(())
    }

    /// Whether the whole call is the same few commands each time.
    fn is_one_submission(&self, pace: Pace) -> bool {
        let is_short = self.recording.dispatches.len() <= self.batch();
        is_short && pace == Pace::Free && self.program.host_parts.is_empty() && self.resident_results.is_empty()
    }

    fn batch(&self) -> usize {
        match (self.program.options.gpu().low_priority, self.recording.is_heavy) {
            (true, _) => POLITE_BATCH,
            (false, true) => HEAVY_BATCH,
            (false, false) => usize::MAX,
        }
    }

    /// While the GPU works, the host encodes the calls to come.
    fn submit_whole(&self, ahead: &mut std::collections::VecDeque<wgpu::CommandBuffer>) -> Result<Signal> {
        (self.waiting.checkpoint)()?;
        let (gpu, all) = (&self.program.gpu, &self.recording.dispatches);
        gpu.count(|counters| counters.encoded_ahead += usize::from(!ahead.is_empty()));
        let done = self.submit(ahead.pop_front().unwrap_or_else(|| self.encode(all, true)), all.len())?;
        while self.recording.is_steady && !self.program.options.gpu().wait_for_completion && ahead.len() < AHEAD {
            ahead.push_back(self.encode(all, true));
        }
        Ok(done)
    }

    fn submit_in_pieces(&self, (checkpoint, pace): (Checkpoint, Pace)) -> Result<Signal> {
        let (program, gpu, nodes) = (self.program, &self.program.gpu, &self.recording.nodes);
        let rebound = |bound: &Bound| {
            bound.rebound(gpu, |slot| self.bound_in_place(slot).is_some(), &|slot| Ok(self.locate(slot)))
        };
        let all = self.recording.dispatches.iter().map(rebound).collect::<Result<Vec<_>>>()?;
        let is_polite = pace == Pace::OpByOp || program.options.gpu().low_priority;
        let mut earlier = None;
        // One piece runs while the next is encoded.
        let mut submit = |range: Range<usize>| {
            let own = &all
                [nodes.partition_point(|&node| node < range.start)..nodes.partition_point(|&node| node < range.end)];
            for piece in own.chunks(self.batch()) {
                (self.waiting.checkpoint)()?;
                let done = self.submit(self.encode(piece, false), piece.len())?;
                let awaited = if is_polite { Some(done) } else { earlier.replace(done) };
                awaited.iter().try_for_each(|done| gpu.wait(done, self.waiting))?;
            }
            Ok(())
        };

        let (graph, mut next) = (&*program.blueprint.graph, 0);
        let mut parts = program.blueprint.placement.on_host.iter().zip(&program.host_parts).peekable();
        while next < graph.nodes().len() {
            checkpoint()?;
            if let Some((on_host, part)) = parts.next_if(|(on_host, _)| on_host.start == next) {
                let locate = |id| Ok(self.locate(&program.blueprint.slot(&self.recording.plan, id)?));
                // Otherwise it might fail on what a bad index has fetched, and hide the cause.
                if self.recording.may_fault {
                    let mut fault = [0; VECTOR];
                    memory::download(gpu, (&self.locate(&Slot::Fault).buffer, 0), &mut fault, self.waiting)?;
                    check_fault(fault)?;
                }
                part.run(gpu, (graph, self.bindings), &locate, self.waiting)?;
                // The first of them is charged with the time of all.
                on_host.clone().skip(1).try_for_each(|_| checkpoint())?;
                next = on_host.end;
            } else {
                let end = if pace == Pace::OpByOp {
                    next + 1
                } else {
                    parts.peek().map_or(graph.nodes().len(), |(on_host, _)| on_host.start)
                };
                submit(std::mem::replace(&mut next, end)..end)?;
            }
        }
        self.submit(self.encode(&[], true), 0)
    }

    /// The commands of `dispatches`, and if they are the last, the copies that the host will read.
    fn encode(&self, dispatches: &[Bound], is_last: bool) -> wgpu::CommandBuffer {
        self.program.gpu.encode(|encoder| {
            Bound::encode(dispatches, encoder);
            let (results, readbacks) = (self.recording.result_bytes.len(), &self.buffers.readbacks.buffers);
            let wanted = (0..results)
                .filter(|_| self.resident_results.is_empty())
                .map(|ordinal| (ordinal, Slot::Result(ordinal)));
            for (ordinal, slot) in
                wanted.chain(self.recording.may_fault.then_some((results, Slot::Fault))).filter(|_| is_last)
            {
                let Region { buffer, len, .. } = self.locate(&slot);
                encoder.copy_buffer_to_buffer(&buffer, 0, &readbacks[ordinal], 0, len.next_multiple_of(4) as u64);
            }
        })
    }

    fn submit(&self, commands: wgpu::CommandBuffer, dispatches: usize) -> Result<Signal> {
        let gpu = &self.program.gpu;
        gpu.count(|counters| counters.dispatches += dispatches);
        let done = gpu.submit(Some(commands))?;
        if self.program.options.gpu().wait_for_completion {
            gpu.wait(&done, self.waiting)?;
        }
        Ok(done)
    }

    fn finish(&self, last: &Signal, results: Results) -> Result<()> {
        let (gpu, readbacks) = (&self.program.gpu, &self.buffers.readbacks.buffers);
        gpu.wait(last, self.waiting)?;
        if self.recording.may_fault {
            let (mut fault, readback) = ([0; VECTOR], &readbacks[self.recording.result_bytes.len()]);
            gpu.read(readback, VECTOR, self.waiting, |bytes| fault.copy_from_slice(bytes))?;
            check_fault(fault)?;
        }
        let Results::Host(results) = results else { return Ok(()) };
        for (result, readback) in
            results.iter_mut().map(TensorViewMut::bytes_mut).zip(readbacks).filter(|(result, _)| !result.is_empty())
        {
            gpu.read(readback, result.len(), self.waiting, |bytes| result.copy_from_slice(bytes))?;
        }
        Ok(())
    }
}

/// Fails with what `check_indices.wgsl` has reported, if anything.
fn check_fault(report: [u8; VECTOR]) -> Result<()> {
    let [flag_and_size, index]: [i64; 2] = bytemuck::cast(report);
    let size = flag_and_size >> 32;
    ensure!(flag_and_size == 0, InvalidArgument, "gather: index {index} is out of range for an axis of size {size}");
    Ok(())
}
