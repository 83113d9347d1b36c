//! The tokens that name languages.

use hotshoe_tensor::{Result, bail, error};
use tokenizers::Model;

use super::{class::Class, config::Config, encoder::Encoder};

/// M2M100's files do not always list its languages, whose ids follow the vocabulary in this order.
const M2M100: &str = "af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu ha \
    he hi hr ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms my ne nl no ns oc or pa \
    pl ps pt ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur uz vi wo xh yi yo zh zu";
const WMT21: &str = "en ha is ja cs ru zh de";

/// How a language's token is spelled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Marking {
    /// Marian's `>>fra<<`.
    Arrows,
    /// M2M100's `__fr__` and NLLB's `fra_Latn`.
    Underscores,
    /// Whisper's `<|fr|>`.
    Bars,
}

impl Marking {
    /// The code in `token`, if it names a language.
    fn code(self, token: &str) -> Option<&str> {
        let within = |start, end| token.strip_prefix(start)?.strip_suffix(end);
        let is_code = |code: &&str| (2..=3).contains(&code.len()) && code.bytes().all(|byte| byte.is_ascii_lowercase());
        let has_script = token.split_once('_').is_some_and(|(code, script)| is_code(&code) && script.len() == 4);
        match self {
            Self::Arrows => within(">>", "<<"),
            Self::Underscores => within("__", "__").filter(is_code).or(has_script.then_some(token)),
            Self::Bars => within("<|", "|>").filter(is_code),
        }
    }
}

#[derive(Default)]
pub(super) struct Languages {
    pub marking: Option<Marking>,
    /// Ids and codes, in the order of the ids.
    tokens: Vec<(u32, String)>,
}

impl Languages {
    pub fn of(encoder: &Encoder, config: &Config) -> Self {
        let model = Class::of_model(config.model_type.as_deref().unwrap_or_default());
        let marking = match if config.class == Class::Other { model } else { config.class } {
            Class::Marian => Marking::Arrows,
            Class::M2M100 | Class::Nllb => Marking::Underscores,
            Class::Whisper => Marking::Bars,
            _ => return Self::default(),
        };
        let mut candidates = encoder.added_vocabulary();
        if marking == Marking::Arrows {
            candidates.extend(encoder.model.get_vocab());
        }
        let coded = candidates.iter().filter_map(|(token, &id)| Some((id, marking.code(token)?.to_owned())));
        let mut tokens: Vec<_> = coded.collect();
        tokens.sort_unstable();
        Self { marking: Some(marking), tokens }
    }

    pub fn codes(&self) -> impl Iterator<Item = &str> {
        self.tokens.iter().map(|(_, code)| code.as_str())
    }

    pub fn code(&self, id: u32) -> Option<&str> {
        self.tokens.iter().find(|(known, _)| *known == id).map(|(_, code)| code.as_str())
    }

    pub fn id(&self, code: &str) -> Result<u32> {
        let Some(marking) = self.marking.filter(|_| !self.tokens.is_empty()) else {
            bail!(InvalidArgument, "the language is {code:?}, but this model has no language codes; leave it out");
        };
        let bare = marking.code(code).unwrap_or(code);
        self.tokens.iter().find(|(_, known)| known == bare).map(|(id, _)| *id).ok_or_else(|| {
            let known = Vec::from_iter(self.codes()).join(", ");
            error!(InvalidArgument, "the language is {code:?}, but must be one of: {known}")
        })
    }
}

/// M2M100's language tokens, in the order of their ids.
pub(super) fn m2m100_tokens(config: &Config) -> impl Iterator<Item = String> {
    let codes = if config.text("language_codes") == Some("wmt21") { WMT21 } else { M2M100 };
    codes.split(' ').map(|code| format!("__{code}__"))
}
