//! The recurrent state of sequences. A slot takes memory when it is first used.

use std::ops::Range;

use hotshoe_graph::{RecurrentId, RecurrentLayer, StateRun};
use hotshoe_kernels::{LANES, recurrent::BAND};
use hotshoe_tensor::{Result, error};

use crate::memory::{Region, Shared};

pub(crate) struct Slots {
    count: usize,
    /// Each with its floats within a slot.
    layers: Vec<(RecurrentLayer, Range<usize>)>,
    slots: Vec<Option<Region>>,
}

/// One layer's part of the slots that an op reads and writes.
pub(crate) struct States<'a> {
    pub runs: Vec<StateRun>,
    states: &'a [[i32; 2]],
    slots: Vec<Shared<'a, f32>>,
}

impl Slots {
    pub fn new(layers: &[RecurrentLayer], count: usize) -> Self {
        let mut end = 0usize;
        let place = |&layer: &RecurrentLayer| {
            let start = end.next_multiple_of(LANES);
            end = start
                + match layer {
                    RecurrentLayer::Matrices { heads, key_dim, value_dim } => {
                        heads * key_dim * value_dim.next_multiple_of(BAND)
                    }
                    history => history.floats(),
                };
            (layer, start..end)
        };
        Self { count, layers: layers.iter().map(place).collect(), slots: Vec::new() }
    }

    /// Checks an op's `states`, and lends the layer that the running graph has `declared`.
    pub fn open<'a>(&'a mut self, id: RecurrentId, declared: RecurrentLayer, states: &'a [i32]) -> Result<States<'a>> {
        let layer = self.layers.get(id.index()).filter(|(layer, _)| *layer == declared);
        let (_, floats) = layer.ok_or_else(|| error!(InvalidArgument, "the state is another model's"))?;
        let runs = StateRun::all(states.as_chunks().0, self.count)?;
        let slot_bytes = self.layers.last().map_or(0, |(_, last)| last.end) * size_of::<f32>();
        for slot in states.iter().filter_map(|&slot| usize::try_from(slot).ok()) {
            self.slots.resize_with(self.slots.len().max(slot + 1), || None);
            if self.slots[slot].is_none() {
                self.slots[slot] = Some(Region::new(slot_bytes, "recurrent state")?);
            }
        }
        let part = |slot: &'a mut Option<Region>| {
            Shared::new(
                slot.as_deref_mut().map_or(&mut [][..], |slot| &mut bytemuck::cast_slice_mut(slot)[floats.clone()]),
            )
        };
        Ok(States { runs, states: states.as_chunks().0, slots: self.slots.iter_mut().map(part).collect() })
    }
}

impl States<'_> {
    /// Some `floats` of the state that `run` starts from, unless those are zeros.
    pub fn source(&self, run: &StateRun, floats: Range<usize>) -> Option<&[f32]> {
        // SAFETY: only targets are written, and `StateRun::all` has checked that no source is one.
        run.source.map(|slot| unsafe { self.slots[slot].part(floats) })
    }

    /// Room for some `floats` of the state after `token`, if that is to be saved.
    ///
    /// # Safety
    /// No other call may be given the same token and any of the same floats.
    #[allow(clippy::mut_from_ref, reason = "exclusiveness is the caller's promise")]
    pub unsafe fn target(&self, token: usize, floats: Range<usize>) -> Option<&mut [f32]> {
        // SAFETY: `StateRun::all` has checked that the slot is this token's alone, and the caller promises the rest.
        usize::try_from(self.states[token][1]).ok().map(|slot| unsafe { self.slots[slot].part_mut(floats) })
    }
}
