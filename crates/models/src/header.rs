//! Writes what a GGUF says about a model beside its weights: the inverse of `Config`.

use hotshoe_params::{Metadata, MetadataValue};

use crate::name::{Format, Name, Prefix};

/// The metadata of a GGUF under construction.
pub struct Header {
    /// The architecture's section.
    section: Prefix,
    pub metadata: Metadata,
    /// Config values that GGUF holds as tensors.
    pub tables: Vec<(&'static str, Vec<f32>)>,
    /// What the file will lack, or llama.cpp will not heed.
    pub warnings: Vec<String>,
}

impl Header {
    pub fn new(architecture: &str) -> Self {
        let section = Prefix::root(Format::Gguf).join(architecture);
        Self { section, metadata: Metadata::new(), tables: Vec::new(), warnings: Vec::new() }
    }

    /// Sets a key outside the architecture's section. llama.cpp takes each key in one type only.
    pub fn set_general(&mut self, name: Name, value: impl Into<MetadataValue>) {
        if let Some(key) = name.spell(Format::Gguf) {
            self.metadata.insert(key, value);
        }
    }

    /// Sets a key in the architecture's section.
    pub fn set(&mut self, name: Name, value: impl Into<MetadataValue>) {
        if let Some(key) = self.section.key(name) {
            self.metadata.insert(key, value);
        }
    }

    /// Sets a count, which reading the config has bounded to 32 bits.
    pub fn set_size(&mut self, name: Name, size: usize) {
        self.set(name, size as u32);
    }

    pub fn set_table(&mut self, name: Name, values: Vec<f32>) {
        self.tables.extend(name.spell(Format::Gguf).map(|key| (key, values)));
    }

    pub fn warn(&mut self, warning: impl Into<String>) {
        self.warnings.push(warning.into());
    }
}
