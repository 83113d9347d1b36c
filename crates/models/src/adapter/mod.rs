//! LoRA adapters in PEFT's format, fitted to a model's graph.

mod config;
mod targets;

use std::{collections::HashMap, path::Path};

use hotshoe_graph::{Change, Site};
use hotshoe_params::{LoadOptions, ParameterIndex, read_json};
use hotshoe_tensor::{DType, Result, Tensor, bail, blocks, ensure};

pub use self::targets::AdapterTargets;
use self::{config::LoraConfig, targets::is_table};
use crate::{Recipe, export::interleave};

const PICKLED_WEIGHTS: &str = "adapter_model.bin";
/// What `peft` puts before the name of a module.
const KEY_PREFIX: &str = "base_model.model.";
/// What follows it in the keys of the down and the up factor.
const PRODUCT_SUFFIXES: [&str; 2] = [".lora_A.weight", ".lora_B.weight"];
const LOOKUP_SUFFIXES: [&str; 2] = [".lora_embedding_A", ".lora_embedding_B"];
/// What follows it where `peft` saves the embedding or the head whole, as it does if the adapter changes either.
const COPY_SUFFIXES: [&str; 2] = [".base_layer.weight", ".weight"];

/// Finds a weight in the model's files.
type Stored<'a> = &'a dyn Fn(&str) -> Result<Tensor>;

/// An adapter that has been checked against a model.
#[derive(Debug, Default)]
pub struct Lora {
    /// For [`Graph::with_adapters`](hotshoe_graph::Graph::with_adapters).
    pub changes: HashMap<Site, Change>,
    /// The weights that the changes name, laid out as the model's graph wants them.
    pub tensors: Vec<(String, Tensor)>,
}

impl Lora {
    /// The file of an adapter's folder that describes it.
    pub const CONFIG: &str = "adapter_config.json";
    /// The one that holds its tensors.
    pub const WEIGHTS: &str = "adapter_model.safetensors";

    /// Refuses a folder whose adapter is not a plain LoRA. It reads only the config, to spare a download of the rest.
    pub fn check_folder(folder: &Path) -> Result<()> {
        read_config(folder).map(drop)
    }

    /// The adapter in `folder`, for the model that has these `targets`. The model's `stored` weights are asked for only
    /// if the adapter has a copy of one.
    pub fn read(folder: &Path, targets: &AdapterTargets, stored: Stored, options: &LoadOptions) -> Result<Self> {
        let (config, path) = (read_config(folder)?, folder.join(Self::WEIGHTS));
        ensure!(
            path.exists() || !folder.join(PICKLED_WEIGHTS).exists(),
            Unsupported,
            "{}: {PICKLED_WEIGHTS} is a pickle, which is never read; save the adapter as {}",
            folder.display(),
            Self::WEIGHTS
        );
        let mut index = ParameterIndex::new();
        index.load(&path, options)?;
        Self::fit(&config, &index, targets, stored).map_err(|error| error.within(path.display()))
    }

    fn fit(config: &LoraConfig, index: &ParameterIndex, targets: &AdapterTargets, stored: Stored) -> Result<Self> {
        let (mut lora, mut modules) = (Self::default(), HashMap::new());
        for key in index.keys() {
            if let Some([target, ..]) =
                module_of(key, &COPY_SUFFIXES).filter(|module| is_table(module)).and_then(|module| targets.find(module))
            {
                check_copy(key, &index.tensor(key)?, stored(&target.key))?;
                continue;
            }
            let Some(module) = module_of(key, &[PRODUCT_SUFFIXES, LOOKUP_SUFFIXES].concat()) else {
                bail!(Unsupported, "the tensor `{key}` is no LoRA factor, as `{KEY_PREFIX}MODULE.lora_A.weight` is")
            };
            let Some(parts @ [target, ..]) = targets.find(module) else {
                bail!(
                    Malformed,
                    "the tensor `{key}` is for `{module}`, but the model has no such matrix that adapters can change"
                )
            };
            let is_lookup = matches!(target.site, Site::Lookup(_));
            // A module that is spelt in two ways has the tensors of the first.
            let module = *modules.entry(target.site).or_insert(module);
            let suffixes = if is_lookup { LOOKUP_SUFFIXES } else { PRODUCT_SUFFIXES };
            let [down_key, up_key] = suffixes.map(|suffix| format!("{KEY_PREFIX}{module}{suffix}"));
            ensure!(
                key == down_key || key == up_key,
                Malformed,
                "the tensor `{key}` should be `{down_key}` or `{up_key}`"
            );
            if lora.changes.contains_key(&target.site) {
                continue;
            }

            let (rank, scale) = config.of_module(module)?;
            let down = factor(index, &down_key, [rank, target.inputs])?;
            let up = factor(index, &up_key, [target.outputs, rank])?;
            let down = if is_lookup { transpose(&down)? } else { down };
            lora.tensors.push((down_key.clone(), down));
            for part in parts {
                let whole = Recipe::stored(up_key.clone(), &up);
                let recipe = part.rows.map_or(Ok(whole.clone()), |rows| whole.rows(rows))?;
                let own = recipe.make(&|_| Ok(up.clone()))?;
                let own = if let Some(head) = part.interleaved_head { interleave(&own, head)? } else { own };
                lora.tensors.push((recipe.name.clone(), own));
                lora.changes.insert(part.site, Change { down: down_key.clone(), up: recipe.name, rank, scale });
            }
        }
        ensure!(!lora.changes.is_empty(), Malformed, "the file has no LoRA factors");
        Ok(lora)
    }
}

fn read_config(folder: &Path) -> Result<LoraConfig> {
    LoraConfig::read(&read_json(&folder.join(Lora::CONFIG))?).map_err(|error| error.within(folder.display()))
}

fn module_of<'a>(key: &'a str, suffixes: &[&str]) -> Option<&'a str> {
    suffixes.iter().find_map(|suffix| key.strip_prefix(KEY_PREFIX)?.strip_suffix(suffix))
}

/// `peft` would put `copy` in the place of the model's `own` matrix, so they must have the same values.
fn check_copy(key: &str, copy: &Tensor, own: Result<Tensor>) -> Result<()> {
    ensure!(
        own.and_then(|own| have_same_values(copy, &own)).unwrap_or(false),
        Unsupported,
        "the tensor `{key}` would replace a matrix of the model, and the model's files do not hold the same values; \
         if training left it as it was, save the adapter with save_embedding_layers=False"
    );
    Ok(())
}

fn have_same_values(a: &Tensor, b: &Tensor) -> Result<bool> {
    let (&[rows, width], true) = (a.shape(), a.shape() == b.shape()) else { return Ok(false) };
    let mut values = [vec![0.0; width], vec![0.0; width]];
    for row in 0..rows {
        for (matrix, values) in [a, b].into_iter().zip(&mut values) {
            let row_bytes = matrix.byte_len() / rows;
            blocks::decode(matrix.dtype(), &matrix.bytes()?[row * row_bytes..][..row_bytes], values)?;
        }
        if values[0] != values[1] {
            return Ok(false);
        }
    }
    Ok(true)
}

fn factor(index: &ParameterIndex, key: &str, shape: [usize; 2]) -> Result<Tensor> {
    ensure!(index.contains(key), Malformed, "the tensor `{key}` is missing, but the other factor is there");
    let tensor = index.tensor(key)?;
    let (dtype, found) = (tensor.dtype(), tensor.shape());
    let is_float = [DType::F32, DType::F16, DType::BF16].contains(&dtype);
    ensure!(is_float, Unsupported, "the tensor `{key}` is {dtype}, but must be float32, float16 or bfloat16");
    ensure!(
        found == shape,
        Malformed,
        "the tensor `{key}` has shape {found:?}, but the model and the rank call for {shape:?}"
    );
    Ok(tensor)
}

fn transpose(matrix: &Tensor) -> Result<Tensor> {
    let ((memory, offset), shape, strides) = (matrix.memory(), matrix.shape(), matrix.strides());
    Tensor::strided(matrix.dtype(), &[shape[1], shape[0]], &[strides[1], strides[0]], memory.clone(), offset)?
        .contiguous()
}
