//! A built-in encoder as the definition of a module: `main`, and then `dense` and `classify` if it has them.

use hotshoe_engine::{Compiled, Stateless};
use hotshoe_models::{EncoderModel, Reader};
use hotshoe_params::FileReading;
use hotshoe_runtime::{Definition, EncoderFacts, FunctionSpec, Linked, Linking, ModelFacts};

use super::stored::{Stored, origin_of, widest_row};
use crate::{Model, ParameterSpec, Result, Settings, model::Files};

pub(crate) struct EncoderDefinition {
    /// It has a graph for each function.
    pub stored: Stored,
    pub reader: Reader,
    functions: Vec<FunctionSpec>,
}

impl EncoderDefinition {
    /// Reads the configs and the headers of the weight files.
    pub fn open(model: &Model, files: &Files, reading: FileReading) -> Result<Self> {
        let mut index = files.checked_index(reading)?;
        let EncoderModel { common, graphs, reader } = match files {
            Files::Folder(folder) => EncoderModel::from_folder(folder, &mut index, &reading.options())?,
            _ => EncoderModel::from_gguf(&index).map_err(|error| error.within(model))?,
        };
        let (functions, graphs) =
            graphs.into_iter().map(|(name, graph)| (Compiled::function(name, &graph), graph)).unzip();
        let origin = origin_of(files, &index);
        Ok(Self { stored: Stored::new(model, common, graphs, (index, origin))?, reader, functions })
    }
}

impl Definition for EncoderDefinition {
    fn functions(&self) -> &[FunctionSpec] {
        &self.functions
    }

    fn parameters(&self) -> &[ParameterSpec] {
        &self.stored.parameters
    }

    fn facts(&self, settings: &Settings) -> Result<ModelFacts> {
        let (context, widest_row) = (self.stored.common.context, widest_row(&self.stored.graphs[0]));
        let usual_context = self.reader.sentences.max_tokens.map_or(context, |most| most.min(context));
        let encoder = Some(EncoderFacts { context, usual_context, widest_row });
        Ok(ModelFacts { encoder, ..self.stored.facts(&self.functions, settings)? })
    }

    fn link(&self, linking: Linking) -> Result<Box<dyn Linked>> {
        Ok(Box::new(Stateless::new(self.stored.compile(&linking)?.0)))
    }
}
