//! The fields of a SentencePiece model that encoding needs. The file is a protocol buffer.

use std::path::Path;

use hotshoe_params::read_bytes;
use hotshoe_tensor::{Result, ensure, error};
use prost::Message;

use super::character_map::CharacterMap;

pub mod model_type {
    pub const UNIGRAM: i32 = 1;
    pub const BPE: i32 = 2;
}

pub mod piece_type {
    pub const NORMAL: i32 = 1;
    pub const USER_DEFINED: i32 = 4;
}

#[derive(Message)]
pub struct ModelFile {
    #[prost(message, repeated, tag = 1)]
    pub pieces: Vec<Piece>,
    #[prost(message, optional, tag = 2)]
    pub trainer: Option<Trainer>,
    #[prost(message, optional, tag = 3)]
    pub normalizer: Option<Normalizer>,
}

#[derive(Message)]
pub struct Piece {
    #[prost(string, tag = 1)]
    pub text: String,
    #[prost(float, tag = 2)]
    pub score: f32,
    #[prost(int32, optional, tag = 3, default = 1)]
    pub kind: Option<i32>,
}

#[derive(Message)]
pub struct Trainer {
    #[prost(int32, optional, tag = 3, default = 1)]
    pub model_type: Option<i32>,
    #[prost(bool, tag = 24)]
    pub whitespace_as_suffix: bool,
    #[prost(bool, tag = 35)]
    pub byte_fallback: bool,
}

#[derive(Message)]
pub struct Normalizer {
    #[prost(bytes = "vec", tag = 2)]
    pub character_map: Vec<u8>,
    #[prost(bool, optional, tag = 3, default = true)]
    pub add_dummy_prefix: Option<bool>,
    #[prost(bool, optional, tag = 4, default = true)]
    pub remove_extra_whitespaces: Option<bool>,
}

impl ModelFile {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = read_bytes(path)?;
        Self::parse(&bytes).map_err(|error| error.within(path.display()))
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        /// The library's trainer makes pieces of at most 512 characters.
        const LONGEST_PIECE: usize = 2048;
        let file = Self::decode(bytes).map_err(|why| error!(Malformed, "this is no SentencePiece model: {why}"))?;
        // The specifications come last, so a file that is cut between two pieces lacks them.
        let is_whole = !file.pieces.is_empty() && file.trainer.is_some() && file.normalizer.is_some();
        ensure!(is_whole, Malformed, "the SentencePiece model is incomplete, so download it again");
        let longest = file.pieces.iter().map(|piece| piece.text.len()).max().unwrap_or(0);
        ensure!(longest <= LONGEST_PIECE, Malformed, "a piece has {longest} bytes, over the limit of {LONGEST_PIECE}");
        CharacterMap::parse(file.character_map())?;
        Ok(file)
    }

    /// In the order of SentencePiece's own ids.
    pub fn scored_pieces(&self) -> impl Iterator<Item = (String, f64)> {
        self.pieces.iter().map(|piece| (piece.text.clone(), f64::from(piece.score)))
    }

    pub fn character_map(&self) -> &[u8] {
        self.normalizer.as_ref().map_or(&[], |normalizer| &normalizer.character_map)
    }
}
