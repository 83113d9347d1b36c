//! What a device must provide to run graphs.

use std::{any::Any, sync::Arc};

use hotshoe_graph::Graph;
use hotshoe_tensor::{Result, TensorView, TensorViewMut, error};

use crate::{CompileOptions, Weights};

/// Told the bytes done and the bytes in all, on the calling thread. An error ends the work with that error.
pub type Progress<'a> = &'a dyn Fn(u64, u64) -> Result<()>;

/// Asked once before each op, on the calling thread, so it must be cheap. An error ends the call with that error.
pub type Checkpoint<'a> = &'a dyn Fn() -> Result<()>;

/// A device that can compile graphs.
pub trait Backend: Send + Sync {
    /// Binds each op to a kernel and takes the weights into the back end's own memory and layout.
    fn compile(
        &self,
        graph: Arc<Graph>,
        weights: &Weights,
        options: &CompileOptions,
        progress: Progress,
    ) -> Result<Arc<dyn Program>>;

    /// The device that it packs weights for, and the version of their layout. Without them nothing is cached.
    fn layout(&self) -> Option<(String, u32)> {
        None
    }
}

/// A compiled graph with its weights. It keeps nothing from one call to the next, so calls may overlap.
pub trait Program: Send + Sync {
    /// An empty KV cache with page ids `0..pages`. A page takes memory only once it is used.
    fn new_state(&self, pages: usize) -> Box<dyn State>;

    /// Runs the graph to its end. After an error the positions that this call was to store hold anything.
    fn run(&self, call: Call) -> Result<()>;
}

/// The state that a graph declares, in the layout of the program that made it, and the working memory of a call.
///
/// The programs of one back end that declare no state can take turns with one of these.
pub trait State: Any + Send {}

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
