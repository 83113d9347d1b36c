//! A model's loaded adapters, and a program for each mix of them that recent steps have had.
//!
//! Every program shares the packed weights of the model and of its adapters, so compiling one moves no weights.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
};

use hotshoe_graph::{Change, Graph, Site, passes::unfuse};
use hotshoe_runtime::{Backend, Checkpoint, CompileOptions, Control, Program, State, Weight, Weights};
use hotshoe_tensor::{Result, Tensor, TensorView, TensorViewMut, bail, error};

use crate::lock;

/// The mixes whose programs are remembered.
const KEPT: usize = 16;
/// The id of a token that has no adapter.
pub(crate) const NO_ADAPTER: i32 = -1;

/// What it takes to compile a model's graph [with adapters](Graph::with_adapters).
pub struct Variants {
    graph: Arc<Graph>,
    weights: Weights,
    backend: Arc<dyn Backend>,
    options: CompileOptions,
    loaded: Mutex<HashMap<i32, Arc<Factors>>>,
    /// Least recently used first.
    programs: Mutex<Vec<Arc<Variant>>>,
}

/// One adapter's changes, and the weights that they name.
struct Factors {
    changes: HashMap<Site, Change>,
    weights: Vec<Arc<Weight>>,
}

struct Variant {
    /// The adapter of each slot, in rising order.
    ids: Vec<i32>,
    graph: Arc<Graph>,
    program: Arc<dyn Program>,
}

impl Variants {
    /// `backend` has compiled `graph` with these `weights` and `options`. Their files are not held.
    pub fn new(graph: Arc<Graph>, weights: &Weights, backend: Arc<dyn Backend>, options: &CompileOptions) -> Self {
        let (loaded, programs) = Default::default();
        Self { graph, weights: weights.forms_only(), backend, options: options.clone(), loaded, programs }
    }

    /// Packs an adapter's `tensors` and lets go of them. No other adapter has had this `id`.
    pub(crate) fn add(
        &self,
        id: i32,
        mut changes: HashMap<Site, Change>,
        tensors: Vec<(String, Tensor)>,
        checkpoint: Checkpoint,
    ) -> Result<()> {
        // Adapters spell their keys alike, and may meet in one graph.
        let own = |key: &str| format!("adapter {id}: {key}");
        changes.values_mut().for_each(|change| (change.down, change.up) = (own(&change.down), own(&change.up)));
        let weights = tensors.into_iter().map(|(key, tensor)| Weight::stored(&own(&key), tensor)).collect();
        let mut factors = Factors { changes, weights };
        let alone = self.compile(vec![id], &[&factors], checkpoint)?;
        factors.weights.iter_mut().for_each(|weight| *weight = weight.forms_only());
        lock(&self.loaded).insert(id, Arc::new(factors));
        self.remember(alone);
        Ok(())
    }

    /// Frees an adapter that no step has any more.
    pub(crate) fn remove(&self, id: i32) {
        lock(&self.loaded).remove(&id);
        lock(&self.programs).retain(|variant| !variant.ids.contains(&id));
    }

    /// Runs a step whose checked `arguments` end with the id of each token's adapter.
    pub(crate) fn run(
        &self,
        arguments: &[TensorView],
        logits: &mut [TensorViewMut],
        state: &mut dyn State,
        control: &Control,
    ) -> Result<()> {
        let [step @ .., ids] = arguments else { bail!(Internal, "the step has no arguments") };
        let [_, _, _, _, logit_rows, ..] = step else { bail!(Internal, "the step lacks arguments") };
        let (ids, logit_rows) = (ids.as_slice::<i32>()?, logit_rows.as_slice::<i32>()?);
        let mix: BTreeSet<_> = ids.iter().copied().filter(|&id| id != NO_ADAPTER).collect();
        let variant = self.variant(mix.into_iter().collect(), control.checkpoint)?;
        let slot = |id| variant.ids.binary_search(id).map_or(NO_ADAPTER, |slot| slot as i32);
        let slots: Vec<_> = ids.iter().map(slot).collect();
        let logit_slots: Vec<_> = logit_rows.iter().map(|&row| slots[row as usize]).collect();
        let shapes = [[slots.len()], [logit_slots.len()]];
        let own = [TensorView::new(&slots, &shapes[0])?, TensorView::new(&logit_slots, &shapes[1])?];
        control.run((&variant.graph, &*variant.program), &[step, &own].concat(), logits, state)
    }

    /// The program for just these adapters, which is compiled now if it is not remembered.
    fn variant(&self, ids: Vec<i32>, checkpoint: Checkpoint) -> Result<Arc<Variant>> {
        let known = lock(&self.programs).extract_if(.., |variant| variant.ids == ids).next();
        let variant = match known {
            Some(variant) => variant,
            None => {
                let find = |id| lock(&self.loaded).get(id).cloned().ok_or_else(|| error!(Internal, "no adapter {id}"));
                let all = ids.iter().map(find).collect::<Result<Vec<_>>>()?;
                self.compile(ids, &Vec::from_iter(all.iter().map(Arc::as_ref)), checkpoint)?
            }
        };
        self.remember(variant.clone());
        Ok(variant)
    }

    fn compile(&self, ids: Vec<i32>, all: &[&Factors], checkpoint: Checkpoint) -> Result<Arc<Variant>> {
        let graph = self.graph.with_adapters(&Vec::from_iter(all.iter().map(|factors| &factors.changes)))?;
        let graph = Arc::new(if self.options.fuse { graph } else { unfuse(&graph)? });
        let weights = self.weights.for_variant(&graph, all.iter().flat_map(|factors| &factors.weights));
        let program = self.backend.compile(graph.clone(), &weights, &self.options, &|_, _| checkpoint())?;
        Ok(Arc::new(Variant { ids, graph, program }))
    }

    fn remember(&self, variant: Arc<Variant>) {
        let mut programs = lock(&self.programs);
        if programs.len() == KEPT {
            programs.remove(0);
        }
        programs.push(variant);
    }
}
