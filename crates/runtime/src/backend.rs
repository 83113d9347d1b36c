//! What a device must provide to run graphs.

use std::{any::Any, sync::Arc};

use hotshoe_graph::{Capacity, Graph, Pool};
use hotshoe_tensor::{Memory, Result, Storage, Tensor, TensorView, TensorViewMut, bail, error};

use crate::{CompileOptions, Machine, Weights};

/// Told the bytes done and the bytes in all, on the calling thread. An error ends the work with that error.
pub type Progress<'a> = &'a dyn Fn(u64, u64) -> Result<()>;

/// Asked between ops, or while a GPU works, on the calling thread, so it must be cheap. Its error ends the call.
pub type Checkpoint<'a> = &'a dyn Fn() -> Result<()>;

/// A device that can compile graphs.
pub trait Backend: Send + Sync {
    /// What settings are resolved against.
    fn machine(&self) -> Machine;

    /// Binds each op to a kernel and takes the weights into the back end's own memory and layout.
    fn compile(
        &self,
        graph: Arc<Graph>,
        weights: &Weights,
        options: &CompileOptions,
        progress: Progress,
    ) -> Result<Arc<dyn Program>>;

    /// The back end of the CPU that drives this device, unless this is that one. The defaults below are a CPU's.
    fn host(&self) -> Option<Arc<dyn Backend>> {
        None
    }

    /// Whether a tensor is in memory that [`allocate_local`](Self::allocate_local) or
    /// [`allocate_visible`](Self::allocate_visible) set aside for a device other than the CPU.
    fn holds(&self, _tensor: &Tensor) -> bool {
        false
    }

    /// Zero bytes in the device's own memory.
    fn allocate_local(&self, len: usize) -> Result<Memory> {
        self.allocate_visible(len).map(Memory::Host)
    }

    /// Zero bytes of host memory that the device can read.
    fn allocate_visible(&self, len: usize) -> Result<Storage> {
        Storage::filled(len, |_| Ok(()))
    }

    /// A new tensor in the memory of a device other than the CPU, of `parts` end to end.
    fn join(&self, _parts: &[Tensor], _shape: &[usize]) -> Result<Tensor> {
        bail!(Internal, "the CPU has no memory of its own")
    }
}

/// A compiled graph with its weights. It keeps nothing from one call to the next, so calls may overlap.
pub trait Program: Send + Sync {
    /// An empty state with this many pages and slots. Each takes memory only once it is used.
    fn new_state(&self, capacity: Capacity) -> Box<dyn State>;

    /// Runs the graph to its end. After an error the positions that this call was to store hold anything.
    fn run(&self, call: Call) -> Result<()>;

    /// [`run`](Self::run), with no help from other threads of the CPU.
    fn run_alone(&self, call: Call) -> Result<()> {
        self.run(call)
    }

    /// [`run`](Self::run), with each op finished before the checkpoint is asked for the next, and asked no other time.
    fn run_op_by_op(&self, call: Call) -> Result<()> {
        self.run(call)
    }

    /// [`run`](Self::run), for arguments that are on the device or are dense on the host. The results stay there.
    fn run_resident(&self, _inputs: &[Tensor], _state: &mut dyn State, _checkpoint: Checkpoint) -> Result<Vec<Tensor>> {
        bail!(Internal, "the CPU has no memory of its own")
    }

    /// The places of the nodes that the device leaves to the CPU.
    fn nodes_on_host(&self) -> Vec<usize> {
        Vec::new()
    }
}

/// The state that a graph declares, in the layout of the program that made it, and the working memory of a call.
///
/// The programs of one back end that declare no state can take turns with one of these.
pub trait State: Any + Send {
    /// For each `[from, to]` in turn, makes KV page `to` hold what page `from` does. Both must be in range.
    fn copy_pages(&mut self, pool: Pool, copies: &[[usize; 2]]) -> Result<()>;
}

impl dyn State {
    /// The concrete state of a back end.
    pub fn downcast<T: State>(&mut self) -> Result<&mut T> {
        (self as &mut dyn Any).downcast_mut().ok_or_else(|| error!(InvalidArgument, "the state is another back end's"))
    }
}

/// Everything that one run of a program reads and writes.
pub struct Call<'a, 'results> {
    /// The arguments, aligned and in the graph's order.
    pub inputs: &'a [TensorView<'a>],
    /// Room for the results, aligned and in the graph's order.
    pub outputs: &'a mut [TensorViewMut<'results>],
    /// From this program's [`Program::new_state`].
    pub state: &'a mut dyn State,
    /// Lets the caller abort.
    pub checkpoint: Checkpoint<'a>,
}
