//! GPTQ: the codes of a row, and the zero points of a group, are a stream of bits that starts at a word's lowest.

use hotshoe_tensor::{DType, Result, Tensor, bail, ensure};
use serde_json::Value;

use super::{
    grouped::{Grouping, Groups, read_words},
    stored_among,
};
use crate::{config::Config, name::Name, recipe::Recipe, scope::Scope};

#[derive(Clone, Copy, Debug)]
pub struct Gptq {
    grouping: Grouping,
    /// The first version of the format stores each zero point less one.
    is_first_version: bool,
}

impl Gptq {
    pub fn read(config: &Config) -> Result<Self> {
        const BITS: Name = Name::folder("bits");
        const DYNAMIC: Name = Name::folder("dynamic");
        const MARLIN: Name = Name::folder("is_marlin_format");
        const VERSIONS: &[(&str, bool)] = &[("gptq", true), ("gptq_v2", false)];

        let bits = config.require(BITS, Config::size)?;
        if !matches!(bits, 2 | 3 | 4 | 8) {
            return Err(config.unsupported(BITS, "GPTQ is supported with 2, 3, 4 or 8 bits"));
        }
        if config.flag(MARLIN)? {
            return Err(config.unsupported(MARLIN, "Marlin's layout is not supported"));
        }
        // A pattern that starts with `-:` only leaves layers unquantized, as their tensors show.
        let overrides = |(pattern, rule): (&String, &Value)| {
            !pattern.starts_with("-:") && rule.as_object().is_some_and(|rule| !rule.is_empty())
        };
        if config.read(DYNAMIC, "a JSON object", |rules| Some(rules.as_object()?.iter().any(overrides)))? == Some(true)
        {
            return Err(config.unsupported(DYNAMIC, "GPTQ settings that differ by layer are not supported"));
        }
        let version = config.choice(Name::folder("checkpoint_format"), VERSIONS)?;
        let version = version.map_or_else(|| config.choice(Name::folder("format"), VERSIONS), |old| Ok(Some(old)))?;
        let grouping = Grouping {
            bits,
            size: Grouping::read_size(config)?,
            is_symmetric: config.boolean(Name::folder("sym"))?.unwrap_or(true),
            is_scattered: config.flag(Name::folder("desc_act"))? && !config.flag(Name::folder("static_groups"))?,
        };
        Ok(Self { grouping, is_first_version: version.unwrap_or(true) })
    }

    pub fn matrix(self, scope: &Scope, [rows, columns]: [usize; 2]) -> Result<Recipe> {
        let grouping = self.grouping;
        let mut parts = grouping.parts(scope, [rows, columns], [grouping.words(columns), rows])?;
        if scope.has("g_idx") || grouping.is_scattered && grouping.groups(columns) > 1 {
            parts.push(stored_among(scope, "g_idx", &[DType::I32], &[columns])?);
        }
        let how = format!("as GPTQ v{} ({grouping})", if self.is_first_version { 1 } else { 2 });
        Ok(Recipe::filled(parts, how, (grouping.dtype(columns), vec![rows, columns]), move |parts, out| {
            let (zeros, group_of) = (self.zeros(&parts[1], rows)?, self.group_of(parts.get(3), columns)?);
            let groups = Groups { grouping, words: &parts[0], scales: &parts[2], zeros, group_of };
            groups.write(out, 1, |words, _, codes| unpack(grouping.bits, words, codes))
        }))
    }

    /// AutoGPTQ saved a bias of zeros for each layer that has none.
    pub fn is_spare(key: &str, tensor: &Tensor) -> bool {
        key.ends_with(".bias") && tensor.bytes().is_ok_and(|bytes| bytes.iter().all(|&byte| byte == 0))
    }

    /// The zero points, in the shape of the scales.
    fn zeros(self, stored: &Tensor, rows: usize) -> Result<Vec<u8>> {
        let (bits, mut words) = (self.grouping.bits, read_words(stored)?);
        // GPTQModel subtracts from whole words, so that a zero point of 0 borrows from the next one.
        if self.is_first_version && bits != 3 {
            words.iter_mut().for_each(|word| *word = word.wrapping_add(u32::MAX / ((1 << bits) - 1)));
        }
        let mut zeros = vec![0; stored.shape()[0] * rows];
        for (words, zeros) in words.chunks(self.grouping.words(rows)).zip(zeros.chunks_mut(rows)) {
            unpack(bits, words, zeros);
        }
        if self.is_first_version && bits == 3 {
            zeros.iter_mut().for_each(|zero| *zero = (*zero + 1) % 8);
        }
        let middle = 1 << (bits - 1);
        if let Some(zero) = zeros.iter().find(|&&zero| self.grouping.is_symmetric && zero != middle) {
            bail!(
                Malformed,
                "`qzeros` holds the zero point {zero}, but `sym` in the `quantization_config` calls for {middle}: \
                 either that or its `checkpoint_format` is wrong"
            );
        }
        Ok(zeros)
    }

    /// The group of each column.
    fn group_of(self, stored: Option<&Tensor>, columns: usize) -> Result<Vec<usize>> {
        let (in_order, groups) = (self.grouping.in_order(columns), self.grouping.groups(columns));
        let Some(stored) = stored else { return Ok(in_order) };
        let group_of = Vec::from_iter(read_words(stored)?.into_iter().map(|group| group as usize));
        if let Some(&group) = group_of.iter().find(|&&group| group >= groups) {
            bail!(Malformed, "`g_idx` names the group {}, but there are {groups}", group as i32);
        }
        ensure!(
            self.grouping.is_scattered || group_of == in_order,
            Malformed,
            "`g_idx` reorders the columns, which needs `desc_act` without `static_groups` in the `quantization_config`"
        );
        Ok(group_of)
    }
}

/// Fills `codes` from a stream that is long enough.
fn unpack(bits: usize, words: &[u32], codes: &mut [u8]) {
    fn whole<const PER_WORD: usize>(words: &[u32], codes: &mut [u8]) {
        let bits = 32 / PER_WORD;
        let split = |word: u32| std::array::from_fn(|place| ((word >> (place * bits)) & ((1 << bits) - 1)) as u8);
        let (full, rest) = codes.as_chunks_mut::<PER_WORD>();
        full.iter_mut().zip(words).for_each(|(codes, &word)| *codes = split(word));
        if let Some(&word) = words.get(full.len()) {
            rest.copy_from_slice(&split(word)[..rest.len()]);
        }
    }

    match bits {
        2 => whole::<16>(words, codes),
        4 => whole::<8>(words, codes),
        8 => whole::<4>(words, codes),
        // Codes straddle words.
        _ => {
            for (codes, words) in codes.chunks_mut(32).zip(words.chunks(3)) {
                let stream = words.iter().rfold(0u128, |stream, &word| stream << 32 | u128::from(word));
                codes.iter_mut().enumerate().for_each(|(place, code)| *code = (stream >> (3 * place)) as u8 & 7);
            }
        }
    }
}
