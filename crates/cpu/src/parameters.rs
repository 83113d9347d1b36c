//! A program's weights, in the forms that its kernels want.

use std::{ops::Range, sync::Arc};

use hotshoe_graph::{Graph, ValueId};
use hotshoe_runtime::{Encoding, Progress, Weight, Weights};
use hotshoe_tensor::{FreshStorage, Result};

use crate::{
    forms::{Form, Packed, Packing},
    pool::Team,
};

/// The forms of each weight, by value.
pub(crate) struct Parameters(Vec<Vec<Arc<Packed>>>);

/// A form that no earlier program has made.
struct Missing<'a> {
    id: ValueId,
    weight: &'a Weight,
    packing: Packing,
    bytes: Range<usize>,
}

impl Parameters {
    /// What is missing is packed into one allocation, in the order in which a call reads it.
    pub fn pack(graph: &Graph, weights: &Weights, team: Team, progress: Progress) -> Result<Self> {
        let mut wanted = vec![Vec::new(); graph.values().len()];
        for (id, form) in graph.nodes().iter().flat_map(|node| Form::wanted_by(graph, &node.op)) {
            if !wanted[id.index()].contains(&form) {
                wanted[id.index()].push(form);
            }
        }

        let (mut forms, mut missing, mut end) = (vec![Vec::new(); wanted.len()], Vec::new(), 0usize);
        for (id, weight, encoding) in weights.iter() {
            for &form in &wanted[id.index()] {
                let encoding = if form == Form::Panels { encoding } else { Encoding::Plain(graph.value(id).ty.dtype) };
                let packing = Packing { form, shape: weight.shape().to_vec(), encoding };
                if let Some(packed) = weight.form(|packed: &Packed| packed.packing == packing) {
                    forms[id.index()].push(packed);
                    continue;
                }
                let start = end.next_multiple_of(64);
                end = start + packing.byte_len()?;
                missing.push(Missing { id, weight, packing, bytes: start..end });
            }
        }

        let mut fresh = FreshStorage::new(end).map_err(|error| error.within("the weights"))?;
        for missing in &missing {
            progress(missing.bytes.start as u64, end as u64)?;
            missing
                .pack(team, fresh.bytes_mut())
                .map_err(|error| error.within(format_args!("weight `{}`", missing.weight.key())))?;
        }
        progress(end as u64, end as u64)?;
        let storage = fresh.share();
        for Missing { id, weight, packing, bytes } in missing {
            let packed = Arc::new(Packed::new(packing, storage.slice(bytes)?));
            weight.keep(packed.clone());
            forms[id.index()].push(packed);
        }
        Ok(Self(forms))
    }

    /// A weight in a form that some op wants.
    pub fn get(&self, id: ValueId, form: Form) -> Option<&Packed> {
        self.0[id.index()].iter().map(Arc::as_ref).find(|packed| packed.packing.form == form)
    }
}

impl Missing<'_> {
    /// Lets go of the weight's file pages afterwards, so that loading holds one copy.
    fn pack(&self, team: Team, all: &mut [u8]) -> Result<()> {
        let tensor = self.weight.read()?;
        self.packing.pack(tensor.view()?, team, &mut all[self.bytes.clone()])?;
        tensor.release_pages();
        Ok(())
    }
}
