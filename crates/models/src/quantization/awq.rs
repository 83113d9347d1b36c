//! AWQ in its GEMM layout: a word holds the 4-bit codes of 8 rows in one column.

use hotshoe_tensor::{Result, ensure};

use super::grouped::{Grouping, Groups, read_words};
use crate::{config::Config, name::Name, recipe::Recipe, scope::Scope};

/// Where the code of each of a word's rows starts: the even rows come first.
const SHIFTS: [u32; 8] = [0, 16, 4, 20, 8, 24, 12, 28];

#[derive(Clone, Copy, Debug)]
pub struct Awq(Grouping);

impl Awq {
    pub fn read(config: &Config) -> Result<Self> {
        let [bits, zero_point, backend] = ["bits", "zero_point", "backend"].map(Name::folder);
        for name in ["version", "format"].map(Name::folder) {
            config.choice(name, &[("gemm", ()), ("GEMM", ())])?;
        }
        if config.read(backend, "a string", |value| value.as_str().map(|name| name == "llm-awq"))? == Some(true) {
            return Err(config.unsupported(backend, "only AWQ's GEMM layout is supported"));
        }
        if config.size(bits)?.is_some_and(|bits| bits != 4) {
            return Err(config.unsupported(bits, "AWQ is supported with 4 bits only"));
        }
        if config.boolean(zero_point)? == Some(false) {
            return Err(config.unsupported(zero_point, "AWQ is supported with zero points only"));
        }
        Ok(Self(Grouping { bits: 4, size: Grouping::read_size(config)?, is_symmetric: false, is_scattered: false }))
    }

    pub fn matrix(self, scope: &Scope, [rows, columns]: [usize; 2]) -> Result<Recipe> {
        let Self(grouping) = self;
        let parts = grouping.parts(scope, [rows, columns], [columns, grouping.words(rows)])?;
        ensure!(rows.is_multiple_of(8), Malformed, "`{}` is for {rows} outputs, but AWQ packs eights", parts[0].name);
        let result = (grouping.dtype(columns), vec![rows, columns]);
        Ok(Recipe::filled(parts, format_args!("as AWQ ({grouping})"), result, move |parts, out| {
            let code = |word: u32, shift: u32| (word >> shift) as u8 & 15;
            let zeros = read_words(&parts[1])?.into_iter().flat_map(|word| SHIFTS.map(|at| code(word, at))).collect();
            let group_of = grouping.in_order(columns);
            Groups { grouping, words: &parts[0], scales: &parts[2], zeros, group_of }.write(
                out,
                8,
                |words, row, codes| {
                    codes.iter_mut().zip(words).for_each(|(out, &word)| *out = code(word, SHIFTS[row]));
                },
            )
        }))
    }
}
