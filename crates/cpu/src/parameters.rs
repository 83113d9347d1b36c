//! A program's weights, in the forms that its kernels want.

use std::sync::Arc;

use hotshoe_graph::{Graph, ValueId};
use hotshoe_runtime::{Blob, Encoding, Packer, Progress, Weight, Weights};
use hotshoe_tensor::Result;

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
}

/// Makes the missing forms that the cache lacks too.
struct Packers<'a> {
    missing: &'a [Missing<'a>],
    team: Team,
}

impl Parameters {
    /// What is missing comes from the weight cache or is packed, and lies in the order in which a call reads it.
    pub fn pack(graph: &Graph, weights: &Weights, team: Team, progress: Progress) -> Result<Self> {
        let mut wanted = vec![Vec::new(); graph.values().len()];
        for (id, form) in graph.nodes().iter().flat_map(|node| Form::wanted_by(graph, &node.op)) {
            if !wanted[id.index()].contains(&form) {
                wanted[id.index()].push(form);
            }
        }

        let (mut forms, mut missing) = (vec![Vec::new(); wanted.len()], Vec::new());
        for (id, weight, encoding) in weights.iter() {
            for &form in &wanted[id.index()] {
                let encoding = if form == Form::Panels { encoding } else { Encoding::Plain(graph.value(id).ty.dtype) };
                let packing = Packing { form, shape: weight.shape().to_vec(), encoding };
                if let Some(packed) = weight.form(|packed: &Packed| packed.packing == packing) {
                    forms[id.index()].push(packed);
                    continue;
                }
                missing.push(Missing { id, weight, packing });
            }
        }

        let blobs = missing.iter().map(Missing::blob).collect::<Result<Vec<_>>>()?;
        let fetched = weights.fetch(&blobs, &Packers { missing: &missing, team }, progress)?;
        for (Missing { id, weight, packing }, storage) in missing.into_iter().zip(fetched) {
            let packed = Arc::new(Packed::new(packing, storage));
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
    fn blob(&self) -> Result<Blob> {
        let Packing { form, shape, encoding } = &self.packing;
        Ok(Blob { name: format!("{} {form:?} {encoding}{shape:?}", self.weight.key()), len: self.packing.byte_len()? })
    }
}

impl Packer for Packers<'_> {
    fn pack(&self, index: usize, out: &mut [u8], progress: &dyn Fn(usize) -> Result<()>) -> Result<()> {
        let Missing { weight, packing, .. } = &self.missing[index];
        let packed = weight.read().and_then(|tensor| packing.pack_weight(&tensor, self.team, out, progress));
        packed.map_err(|error| error.within(format_args!("weight `{}`", weight.key())))
    }

    fn spread(&self, count: usize, work: &(dyn Fn(usize) + Sync)) {
        self.team.run(count, |indices| indices.for_each(work));
    }
}
