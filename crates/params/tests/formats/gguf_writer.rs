//! Writes GGUF files field by field, wrong ones too.

use crate::float_bytes;

#[derive(Clone)]
pub struct Gguf {
    pub alignment: usize,
    keys: Vec<Vec<u8>>,
    /// Each description but for its offset, and the data.
    tensors: Vec<(Vec<u8>, Vec<u8>)>,
}

pub fn string(text: impl AsRef<[u8]>) -> Vec<u8> {
    [&(text.as_ref().len() as u64).to_le_bytes(), text.as_ref()].concat()
}

pub fn array(type_code: u32, len: u64, values: &[u8]) -> Vec<u8> {
    [&type_code.to_le_bytes()[..], &len.to_le_bytes(), values].concat()
}

impl Gguf {
    pub fn new() -> Self {
        Self { alignment: 32, keys: Vec::new(), tensors: Vec::new() }
    }

    pub fn key(mut self, key: &str, type_code: u32, value: impl AsRef<[u8]>) -> Self {
        self.keys.push([&string(key), &type_code.to_le_bytes()[..], value.as_ref()].concat());
        self
    }

    pub fn aligned(self, alignment: u32) -> Self {
        Self { alignment: alignment as usize, ..self }.key("general.alignment", 4, alignment.to_le_bytes())
    }

    pub fn shard(self, ordinal: u16, count: u16, tensors: i32) -> Self {
        self.key("split.no", 2, ordinal.to_le_bytes()).key("split.count", 2, count.to_le_bytes()).key(
            "split.tensors.count",
            5,
            tensors.to_le_bytes(),
        )
    }

    /// `sizes` has the innermost axis first.
    pub fn tensor(mut self, name: &str, sizes: &[u64], type_code: u32, data: &[u8]) -> Self {
        let mut description = string(name);
        description.extend((sizes.len() as u32).to_le_bytes());
        description.extend(sizes.iter().flat_map(|size| size.to_le_bytes()));
        description.extend(type_code.to_le_bytes());
        self.tensors.push((description, data.into()));
        self
    }

    pub fn floats(self, name: &str, values: &[f32]) -> Self {
        self.tensor(name, &[values.len() as u64], 0, &float_bytes(values))
    }

    pub fn header(&self) -> Vec<u8> {
        let mut header = b"GGUF\x03\0\0\0".to_vec();
        header.extend([self.tensors.len(), self.keys.len()].iter().flat_map(|&count| (count as u64).to_le_bytes()));
        header.extend(self.keys.concat());
        let mut offset = 0;
        for (description, data) in &self.tensors {
            header.extend(description);
            header.extend((offset as u64).to_le_bytes());
            offset += data.len().next_multiple_of(self.alignment);
        }
        header
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.file_with(self.header())
    }

    /// The data after `header`, with the padding that writers add.
    pub fn file_with(&self, header: Vec<u8>) -> Vec<u8> {
        let mut file = Vec::new();
        for part in std::iter::once(&header).chain(self.tensors.iter().map(|(_, data)| data)) {
            file.extend(part);
            file.resize(file.len().next_multiple_of(self.alignment), 0xee);
        }
        file
    }
}
