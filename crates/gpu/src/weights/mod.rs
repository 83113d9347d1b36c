//! A program's weights and constants on the device.

mod layout;
mod prepare;
mod upload;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
};

use hotshoe_graph::{Graph, Op, Source, ValueId};
use hotshoe_runtime::{CompileOptions, Progress, Weight, Weights};
use hotshoe_tensor::Result;

pub(crate) use self::layout::{LAYOUT_VERSION, Packing, read_floats};
use crate::{Gpu, lock, pipelines::Library, placement::Placement, process_bound::ProcessBound};

/// One form of a weight.
pub(crate) struct DeviceWeight {
    packing: Packing,
    pub banks: Vec<wgpu::Buffer>,
}

pub(crate) type Resident = Arc<ProcessBound<DeviceWeight>>;

/// The weights that any context on a device may use, by model, key and form.
#[derive(Default)]
pub(crate) struct SharedWeights(Mutex<HashMap<SharedKey, Weak<ProcessBound<DeviceWeight>>>>);

type SharedKey = (u128, String, Packing);

/// The forms that a program's kernels read, which are known before any of them is uploaded.
pub(crate) struct Catalog {
    pub packings: Vec<Packing>,
    /// The place of each value, as a matrix or as plain elements.
    places: HashMap<(ValueId, bool), usize>,
}

/// One form that is to be uploaded.
struct Wanted {
    weight: Arc<Weight>,
    packing: Packing,
    /// A constant of the graph has no name that a cache could know it by.
    is_constant: bool,
}

impl Catalog {
    /// The catalog, and what [`Uploads::run`] needs to fill it.
    pub fn new(gpu: &Gpu, graph: &Graph, placement: &Placement, weights: &Weights) -> Result<(Self, Uploads)> {
        let (mut places, mut wanted) = (HashMap::new(), Vec::new());
        for (index, node) in graph.nodes().iter().enumerate() {
            let is_result = |id| graph.outputs().iter().any(|&(_, result)| result == id);
            if matches!(node.op, Op::Reshape { .. }) && !is_result(node.outputs[0]) {
                continue;
            }
            let mut matrices = node.op.matrices();
            for input in node.op.inputs() {
                let (id, listed) = (graph.root(input), matrices.iter().position(|&matrix| matrix == input));
                let (value, stored) = (graph.value(id), weights.get(id));
                let is_matrix = listed.map(|place| matrices.remove(place)).is_some() && id == input && stored.is_some();
                // The host has its own copy of what it names outright.
                if places.contains_key(&(id, is_matrix)) || id == input && placement.is_on_host(index) {
                    continue;
                }
                let shape = value.ty.fixed_shape().unwrap_or_default();
                let dense = Packing::dense(value.ty.dtype, &shape);
                let (weight, packing) = match (&value.source, stored) {
                    (Source::Constant(tensor), _) => (Weight::stored("a constant", tensor.clone()), dense),
                    (_, Some((weight, encoding))) if is_matrix => (
                        weight.clone(),
                        Packing::matrix(encoding, [shape[0], shape[1]], gpu.abilities().binding_bytes)?,
                    ),
                    (_, Some((weight, _))) => (weight.clone(), dense),
                    _ => continue,
                };
                let same = places
                    .get(&(id, !is_matrix))
                    .filter(|&&place| matches!(&wanted[place], Wanted { packing: other, .. } if *other == packing));
                let place = same.copied().unwrap_or(wanted.len());
                wanted.extend((place == wanted.len()).then_some(Wanted {
                    weight,
                    packing,
                    is_constant: stored.is_none(),
                }));
                places.insert((id, is_matrix), place);
            }
        }
        Ok((Self { packings: wanted.iter().map(|wanted| wanted.packing.clone()).collect(), places }, Uploads(wanted)))
    }

    /// The place of a weight that an op reads as a matrix.
    pub fn matrix(&self, id: ValueId) -> Option<usize> {
        self.places.get(&(id, true)).copied()
    }

    /// The place of a weight or a constant that an op reads as plain elements.
    pub fn dense(&self, id: ValueId) -> Option<usize> {
        self.places.get(&(id, false)).copied()
    }
}

/// What a [`Catalog`] lists, in its order.
pub(crate) struct Uploads(Vec<Wanted>);

impl Uploads {
    /// Uploads what neither another program of the module nor, if that is allowed, another context has.
    pub fn run(
        self,
        (gpu, library): (&Gpu, &Library),
        weights: &Weights,
        options: &CompileOptions,
        progress: Progress,
    ) -> Result<Vec<Resident>> {
        let model = weights.identity().filter(|_| options.gpu().share_weights);
        let key = |wanted: &Wanted| {
            Some((model.filter(|_| !wanted.is_constant)?, wanted.weight.key().to_owned(), wanted.packing.clone()))
        };
        let find = |wanted: &Wanted| {
            let own = wanted.weight.form(|form: &ProcessBound<DeviceWeight>| form.packing == wanted.packing);
            own.or_else(|| {
                let shared = lock(&gpu.shared_weights.0).get(&key(wanted)?)?.upgrade()?;
                wanted.weight.keep(shared.clone());
                Some(shared)
            })
        };
        let found: Vec<_> = self.0.iter().map(find).collect();
        let missing: Vec<_> =
            self.0.iter().zip(&found).filter(|(_, found)| found.is_none()).map(|(wanted, _)| wanted).collect();
        let prepared = prepare::fetch(&missing, weights, options, progress)?;
        let mut uploaded = upload::all((gpu, library), &missing, &prepared, options, progress)?.into_iter();

        let mut shared = lock(&gpu.shared_weights.0);
        shared.retain(|_, weight| weight.strong_count() > 0);
        let settle = |(wanted, found): (&Wanted, Option<Resident>)| {
            found.unwrap_or_else(|| {
                let banks = uploaded.next().unwrap_or_default();
                let resident = Arc::new(ProcessBound::new(DeviceWeight { packing: wanted.packing.clone(), banks }));
                wanted.weight.keep(resident.clone());
                shared.extend(key(wanted).map(|key| (key, Arc::downgrade(&resident))));
                resident
            })
        };
        Ok(self.0.iter().zip(found).map(settle).collect())
    }
}
