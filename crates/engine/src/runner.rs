//! Calls the model's functions for one step.

use std::{
    ops::Range,
    sync::{Arc, Weak},
};

use hotshoe_graph::{Draws, Packed, Step};
use hotshoe_runtime::{Checkpoint, Context, Control, Function};
use hotshoe_tensor::{Result, Tensor, TensorView, TensorViewMut, error};

use crate::{Adapter, Limits, Source, Variants, variants::NO_ADAPTER};

/// Those of a [`Decoder`](crate::Decoder) that an [`Engine`](crate::Engine) calls, and that nothing else may.
pub struct Functions {
    /// `step`.
    pub step: Function,
    /// `copy_pages`.
    pub copy_pages: Function,
    /// `adapted_step` and the adapters that it knows, if the model is to take any.
    pub adapted: Option<(Function, Weak<Variants>)>,
    /// `sample`, if tokens are to be chosen on the device.
    pub sample: Option<Function>,
    /// `main`, if [`Engine::logits`](crate::Engine::logits) are to stay on the device.
    pub resident: Option<Function>,
    /// `encode`, in an encoder-decoder.
    pub encode: Option<Function>,
    /// `align` and the width of its heads, in one that hears.
    pub align: Option<(Function, usize)>,
}

/// The arguments of one step. Reusing one keeps its memory.
#[derive(Default)]
pub(crate) struct Batch {
    pub step: Step,
    /// The runs of the step's tokens that have an adapter.
    pub adapters: Vec<(Range<usize>, Arc<Adapter>)>,
    /// How to choose a token from each row, if the device is to.
    pub draws: Draws,
}

pub(crate) struct Runner {
    pub context: Arc<Context>,
    pub functions: Functions,
    pub limits: Limits,
}

impl Runner {
    /// Whether [`choose`](Self::choose) can run `batch`.
    pub fn can_choose(&self, batch: &Batch) -> bool {
        self.functions.sample.is_some() && batch.adapters.is_empty()
    }

    /// Runs a step, and gives its rows of logits.
    pub fn logits(&self, batch: &Batch, logits: &mut [f32], checkpoint: Checkpoint) -> Result<()> {
        let shape = [batch.step.logit_rows(), self.limits.vocabulary];
        let (results, control) = (&mut [TensorViewMut::new(logits, &shape)?], &Control::new(checkpoint));
        batch.step.with_inputs(|inputs| {
            if batch.adapters.is_empty() {
                return self.context.call_into(&self.functions.step, inputs, results, control);
            }
            let (step, _) = self.functions.adapted.as_ref().ok_or_else(|| error!(Internal, "there are no adapters"))?;
            let mut ids = vec![NO_ADAPTER; inputs[0].shape()[0]];
            batch.adapters.iter().for_each(|(tokens, adapter)| ids[tokens.clone()].fill(adapter.id));
            self.context.call_into(
                step,
                &[inputs, &[TensorView::new(&ids, inputs[0].shape())?]].concat(),
                results,
                control,
            )
        })
    }

    /// Runs a step, and gives what [`Sample`](hotshoe_graph::Sample) makes of each row.
    pub fn choose(&self, batch: &Batch, chosen: &mut [i32], checkpoint: Checkpoint) -> Result<()> {
        let sample = self.functions.sample.as_ref().ok_or_else(|| error!(Internal, "there is no sampler"))?;
        let shape = [chosen.len()];
        let (results, control) = (&mut [TensorViewMut::new(chosen, &shape)?], &Control::new(checkpoint));
        batch.step.with_inputs(|inputs| {
            batch.draws.with_inputs(inputs, |inputs| self.context.call_into(sample, inputs, results, control))
        })
    }

    /// Stores each source in its pages. Texts run together, and audio one window at a time.
    pub fn encode(&self, sources: &[(Arc<Source>, Vec<u32>)], checkpoint: Checkpoint) -> Result<()> {
        let (Some(encode), Some(limits)) = (&self.functions.encode, self.limits.source) else { return Ok(()) };
        let ([frames, bands], control) = (limits.spectrogram.unwrap_or_default(), &Control::new(checkpoint));
        for together in sources.chunk_by(|_, _| limits.spectrogram.is_none()) {
            let (mut packed, (first, _), shape) = (Packed::default(), &together[0], [1, frames, bands]);
            for (source, pages) in together {
                packed.push_sequence(
                    source.tokens(),
                    None,
                    &[],
                    0..source.features.as_ref().map_or(0, |_| source.length),
                );
                packed.push_pages(pages);
            }
            let hidden = packed.with_inputs(|inputs| {
                let read =
                    first.features.as_ref().map_or(Ok(inputs[0]), |features| TensorView::new(features, &shape))?;
                self.context.call(encode, &[&[read], &inputs[1..]].concat(), control)
            })?;
            hidden.into_iter().filter(|_| first.features.is_some()).for_each(|hidden| _ = first.states.set(hidden));
        }
        Ok(())
    }

    /// Copies each `[from, to]` of each pool in turn.
    pub fn copy_pages(&self, copies: &[Vec<[u32; 2]>; 2]) -> Result<()> {
        if copies.iter().all(Vec::is_empty) {
            return Ok(());
        }
        let (function, shapes) = (&self.functions.copy_pages, copies.each_ref().map(|copies| [copies.len(), 2]));
        let pools = copies.iter().zip(&shapes).take(function.signature().arguments.len());
        let arguments = pools.map(|(copies, shape)| TensorView::new::<i32>(bytemuck::cast_slice(copies), shape));
        let control = &Control::new(&|| Ok(()));
        self.context.call(function, &arguments.collect::<Result<Vec<_>>>()?, control).map(drop)
    }

    /// The logits after each of `tokens`, if they are to stay on the device. This needs no pages.
    pub fn resident_logits(&self, tokens: &[u32], checkpoint: Checkpoint) -> Result<Option<Tensor>> {
        let Some(main) = &self.functions.resident else { return Ok(None) };
        let ids = Tensor::from_vec(tokens.iter().map(|&id| id as i32).collect(), &[tokens.len()])?;
        Ok(self.context.call_resident(main, &[ids], checkpoint)?.pop())
    }
}
