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
    Avx512(simd::Avx512),
    #[cfg(target_arch = "x86_64")]
    AvxVnni(simd::Avx2<true>),
    #[cfg(target_arch = "x86_64")]
    Avx2(simd::Avx2),
    #[cfg(target_arch = "aarch64")]
    NeonI8mm(simd::Neon<true>),
    #[cfg(target_arch = "aarch64")]
    Neon(simd::Neon),
    Portable(simd::Portable),
}

impl Token {
    /// The instruction set that this one only adds byte products to, or else itself.
    #[inline(always)]
    pub fn base(self) -> Self {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::AvxVnni(s) => Self::Avx2(s.base()),
            #[cfg(target_arch = "aarch64")]
            Self::NeonI8mm(s) => Self::Neon(s.base()),
            other => other,
        }
    }
}

impl Isa {
    /// Every instruction set that can run here, fastest first. The portable one is always last.
    pub fn available() -> Vec<Self> {
        let tokens = [
            #[cfg(target_arch = "x86_64")]
            simd::Avx512::detect().map(Token::Avx512),
            #[cfg(target_arch = "x86_64")]
            simd::Avx2::detect().map(Token::AvxVnni),
            #[cfg(target_arch = "x86_64")]
            simd::Avx2::detect().map(Token::Avx2),
            #[cfg(target_arch = "aarch64")]
            simd::Neon::detect().map(Token::NeonI8mm),
            #[cfg(target_arch = "aarch64")]
            simd::Neon::detect().map(Token::Neon),
            Some(Token::Portable(simd::Portable)),
        ];
        tokens.into_iter().flatten().map(Self).collect()
    }

    /// The one that `HOTSHOE_ISA` names, or else all that are [available](Self::available).
    pub fn allowed() -> Result<Vec<Self>> {
        let available = Self::available();
        let Some(name) = env::var_os(OVERRIDE).filter(|name| !name.is_empty()) else { return Ok(available) };
        let named = available.iter().find(|isa| name.eq_ignore_ascii_case(isa.name()));
        named.map(|&isa| vec![isa]).ok_or_else(|| {
            let names: Vec<_> = available.iter().map(|isa| isa.name()).collect();
            error!(InvalidArgument, "{OVERRIDE} is {name:?}, but this processor can run: {}", names.join(", "))
        })
    }

    /// The fastest that is [allowed](Self::allowed).
    pub fn select() -> Result<Self> {
        Self::allowed().map(|allowed| allowed[0])
    }

    /// `avx512`, `avx-vnni`, `avx2`, `neon-i8mm`, `neon` or `portable`.
    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Token::Avx512(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            Token::AvxVnni(_) => "avx-vnni",
            #[cfg(target_arch = "x86_64")]
            Token::Avx2(_) => "avx2",
            #[cfg(target_arch = "aarch64")]
            Token::NeonI8mm(_) => "neon-i8mm",
            #[cfg(target_arch = "aarch64")]
            Token::Neon(_) => "neon",
            Token::Portable(_) => "portable",
        }
    }
}

/// Evaluates `$body` with `$s` bound to the `Simd` implementation of `$isa`, and its instructions enabled.
///
/// An instruction set that only adds byte products runs its base's code here.
macro_rules! with_simd {
    ($isa:expr, |$s:ident| $body:expr) => {
        match $isa.0.base() {
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Token::Avx512($s) => $crate::simd::vectorized!($s, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Token::Avx2($s) => $crate::simd::vectorized!($s, $body),
            #[cfg(target_arch = "aarch64")]
            $crate::isa::Token::Neon($s) => $crate::simd::vectorized!($s, $body),
            $crate::isa::Token::Portable($s) => $crate::simd::vectorized!($s, $body),
            #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
            token => unreachable!("{token:?} is no base"),
        }
    };
}
pub(crate) use with_simd;

/// [`with_simd`], for the kernels that multiply bytes.
macro_rules! with_byte_simd {
    ($isa:expr, |$s:ident| $body:expr) => {
        match $isa.0 {
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Token::AvxVnni($s) => $crate::simd::vectorized!($s, $body),
            #[cfg(target_arch = "aarch64")]
            $crate::isa::Token::NeonI8mm($s) => $crate::simd::vectorized!($s, $body),
            _ => $crate::isa::with_simd!($isa, |$s| $body),
        }
    };
}
pub(crate) use with_byte_simd;
