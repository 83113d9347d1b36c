//! The two spellings of config keys and weight names.

/// How a model is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// `config.json` and safetensors, as `transformers` writes them.
    Folder,
    /// Metadata and tensors, as llama.cpp's converter writes them.
    Gguf,
}

/// One part of a dotted key, as each format spells it. A format may lack it.
#[derive(Clone, Copy, Debug)]
pub struct Spelling<'a> {
    folder: Option<&'a str>,
    gguf: Option<&'a str>,
}

/// Nearly all are constants.
pub type Name = Spelling<'static>;

impl<'a> From<&'a str> for Spelling<'a> {
    fn from(text: &'a str) -> Self {
        Self::both(text)
    }
}

impl<'a> Spelling<'a> {
    pub const fn new(folder: &'a str, gguf: &'a str) -> Self {
        Self { folder: Some(folder), gguf: Some(gguf) }
    }

    pub const fn both(text: &'a str) -> Self {
        Self::new(text, text)
    }

    pub const fn folder(text: &'a str) -> Self {
        Self { folder: Some(text), gguf: None }
    }

    pub const fn gguf(text: &'a str) -> Self {
        Self { folder: None, gguf: Some(text) }
    }

    pub fn is_spelled(self, format: Format) -> bool {
        self.spell(format).is_some()
    }

    pub fn spell(self, format: Format) -> Option<&'a str> {
        match format {
            Format::Folder => self.folder,
            Format::Gguf => self.gguf,
        }
    }
}

/// The start of a dotted key in one format.
#[derive(Clone, Debug)]
pub struct Prefix {
    pub format: Format,
    /// Empty, or ends with a dot.
    text: String,
}

impl Prefix {
    pub fn root(format: Format) -> Self {
        Self { format, text: String::new() }
    }

    /// One level down, or the same level if this format lacks it.
    pub fn at(&self, name: Spelling) -> Self {
        name.spell(self.format).map_or_else(|| self.clone(), |part| self.join(part))
    }

    /// One level down by a part that is computed, such as a layer's number.
    pub fn join(&self, part: &str) -> Self {
        Self { format: self.format, text: format!("{}{part}.", self.text) }
    }

    /// Without its last dot.
    pub fn path(&self) -> &str {
        self.text.trim_end_matches('.')
    }

    /// The whole key, unless this format lacks it.
    pub fn key(&self, name: Spelling) -> Option<String> {
        name.spell(self.format).map(|part| format!("{}{part}", self.text))
    }
}
