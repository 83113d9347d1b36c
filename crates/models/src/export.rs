//! Lays the model of a Hugging Face folder out as llama.cpp expects it.
//!
//! No architecture is described a second time. Building the folder's graph gives each weight's name in both formats.
//! The result is then read back as a GGUF, which checks it and shows which rows that format orders otherwise.

use std::{collections::HashMap, path::Path};

use hotshoe_graph::{Graph, Op, Projection, RopePairing, Source, ValueId};
use hotshoe_params::{Metadata, ParameterIndex};
use hotshoe_tensor::{Result, Storage, Tensor, bail};

use crate::{
    LanguageModel, ModelKind,
    architectures::{self, ARCHITECTURE},
    header::Header,
    language_model::Built,
};

/// All of a model's GGUF but the tokenizer. No weight has been read.
#[derive(Debug)]
pub struct GgufExport {
    /// The model, as its folder defines it.
    pub model: LanguageModel,
    /// The architecture, its sizes and its generation options.
    pub metadata: Metadata,
    /// In the order in which the model uses them.
    pub tensors: Vec<GgufTensor>,
    /// What the file lacks, or llama.cpp will not heed.
    pub warnings: Vec<String>,
}

/// One tensor of a [`GgufExport`].
#[derive(Clone, Debug)]
pub struct GgufTensor {
    /// llama.cpp's name for it.
    pub key: String,
    /// As the folder has it. Write what [`GgufTensor::arrange`] makes of it.
    pub stored: Tensor,
    /// The rows in a head, if each head's two halves are to be interleaved.
    pub interleaved_head: Option<usize>,
}

impl GgufExport {
    /// Exports the model of a folder whose weights are in `index`.
    pub fn from_folder(folder: &Path, index: &ParameterIndex) -> Result<Self> {
        let built = LanguageModel::build_folder((folder, ModelKind::Generator), index, &|| false)?;
        Self::new(built, index).map_err(|error| error.within(folder.display()))
    }

    fn new(Built { model, keys, describe }: Built, index: &ParameterIndex) -> Result<Self> {
        let Some(describe) = describe.filter(|_| model.common.recipes.is_empty()) else {
            bail!(
                Unsupported,
                "this {} model runs as it is, but only unquantized Llama, Mistral, Qwen2 and Qwen3 folders can be \
                 written as a GGUF; use llama.cpp's converter",
                model.common.architecture
            )
        };
        let architecture = architectures::gguf_name(model.common.architecture)?;
        let mut header = Header::new(architecture);
        header.set_general(ARCHITECTURE, architecture);
        describe(&mut header)?;
        model.generation.write(&mut header);
        let Header { metadata, tables, warnings, .. } = header;

        let mut gguf = ParameterIndex::new();
        *gguf.metadata_mut() = metadata.clone();
        for (key, values) in tables {
            let shape = [values.len()];
            gguf.insert_tensor(key, Tensor::from_vec(values, &shape)?);
        }
        for (id, name) in model.graph.weights() {
            gguf.insert_tensor(&keys.gguf[&id], index.tensor(&name.key)?);
        }

        let read_back = LanguageModel::from_gguf(&gguf, ModelKind::Generator)?;
        let interleaved = interleaved_weights(&read_back.graph)?;
        let tensors = gguf.keys().map(|key| {
            Ok(GgufTensor {
                key: key.into(),
                stored: gguf.tensor(key)?,
                interleaved_head: interleaved.get(key).copied(),
            })
        });
        Ok(Self { tensors: tensors.collect::<Result<_>>()?, model, metadata, warnings })
    }
}

impl GgufTensor {
    /// Puts the rows of `tensor`, which is the stored one in any dtype, in GGUF's order.
    pub fn arrange(&self, tensor: Tensor) -> Result<Tensor> {
        let Some(head) = self.interleaved_head else { return Ok(tensor) };
        interleave(&tensor, head)
    }
}

/// Interleaves the two halves of each `head` of rows.
pub(crate) fn interleave(tensor: &Tensor, head: usize) -> Result<Tensor> {
    let rows = tensor.bytes()?;
    let row_bytes = rows.len() / tensor.shape()[0];
    let storage = Storage::filled(rows.len(), |out| {
        for (row, out) in out.chunks_exact_mut(row_bytes).enumerate() {
            let (first, within) = (row - row % head, row % head);
            let source = first + within % 2 * (head / 2) + within / 2;
            out.copy_from_slice(&rows[source * row_bytes..][..row_bytes]);
        }
        Ok(())
    })?;
    Tensor::from_storage(tensor.dtype(), tensor.shape(), storage)
}

/// The weights and biases whose products a GGUF's graph rotates in adjacent pairs, with the width of their heads.
pub(crate) fn interleaved_weights(graph: &Graph) -> Result<HashMap<&str, usize>> {
    let mut projections = HashMap::<_, &Projection>::new();
    let mut interleaved = HashMap::new();
    let key = |id: ValueId| if let Source::Weight(name) = &graph.value(id).source { Some(&*name.key) } else { None };
    for node in graph.nodes() {
        match &node.op {
            Op::MatMul { projections: each, .. } => projections.extend(node.outputs.iter().zip(each)),
            &Op::Rope { ref input, head_dim, pairing: RopePairing::Adjacent, .. } => {
                let Some(projection) = projections.get(input) else {
                    bail!(Internal, "cannot reorder the rows of a rope whose input is not a projection")
                };
                let weights = [Some(projection.weight), projection.bias].into_iter().flatten().filter_map(key);
                interleaved.extend(weights.map(|key| (key, head_dim)));
            }
            _ => {}
        }
    }
    Ok(interleaved)
}
