//! Chooses an instruction set at run time.

use std::env;

use hotshoe_tensor::{Result, error};

use crate::simd;

/// The environment variable that forces an instruction set, by name.
const OVERRIDE: &str = "HOTSHOE_ISA";

/// An instruction set that this processor is known to have. Only detection makes one.
#[derive(Clone, Copy, Debug)]
pub struct Isa(pub(crate) Token);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Token {
    #[cfg(target_arch = "x86_64")]
    Avx2(simd::Avx2),
    #[cfg(target_arch = "aarch64")]
    Neon(simd::Neon),
    Portable(simd::Portable),
}

impl Isa {
    /// Every instruction set that can run here, fastest first. The portable one is always last.
    pub fn available() -> Vec<Self> {
        let tokens = [
            #[cfg(target_arch = "x86_64")]
            simd::Avx2::detect().map(Token::Avx2),
            #[cfg(target_arch = "aarch64")]
            simd::Neon::detect().map(Token::Neon),
            Some(Token::Portable(simd::Portable)),
        ];
        tokens.into_iter().flatten().map(Self).collect()
    }

    /// The one that `HOTSHOE_ISA` names, or else the fastest.
    pub fn select() -> Result<Self> {
        let available = Self::available();
        let Some(name) = env::var_os(OVERRIDE).filter(|name| !name.is_empty()) else { return Ok(available[0]) };
        available.iter().copied().find(|isa| name.eq_ignore_ascii_case(isa.name())).ok_or_else(|| {
            let names: Vec<_> = available.iter().map(|isa| isa.name()).collect();
            error!(InvalidArgument, "{OVERRIDE} is {name:?}, but this processor can run: {}", names.join(", "))
        })
    }

    /// `avx2`, `neon` or `portable`.
    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Token::Avx2(_) => "avx2",
            #[cfg(target_arch = "aarch64")]
            Token::Neon(_) => "neon",
            Token::Portable(_) => "portable",
        }
    }
}

/// Evaluates `$body` with `$s` bound to the `Simd` implementation of `$isa`, and its instructions enabled.
macro_rules! with_simd {
    ($isa:expr, |$s:ident| $body:expr) => {
        match $isa.0 {
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Token::Avx2($s) => $crate::simd::vectorized!($s, $body),
            #[cfg(target_arch = "aarch64")]
            $crate::isa::Token::Neon($s) => $crate::simd::vectorized!($s, $body),
            $crate::isa::Token::Portable($s) => $crate::simd::vectorized!($s, $body),
        }
    };
}
pub(crate) use with_simd;
