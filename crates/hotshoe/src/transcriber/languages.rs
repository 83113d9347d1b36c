//! The languages of Whisper, by code and by name.

use hotshoe_tensor::{Result, error};

/// A code's first name is its own, and the others are also understood.
#[rustfmt::skip]
const NAMES: &[(&str, &str)] = &[
    ("af", "afrikaans"), ("am", "amharic"), ("ar", "arabic"), ("as", "assamese"), ("az", "azerbaijani"),
    ("ba", "bashkir"), ("be", "belarusian"), ("bg", "bulgarian"), ("bn", "bengali"), ("bo", "tibetan"),
    ("br", "breton"), ("bs", "bosnian"), ("ca", "catalan"), ("cs", "czech"), ("cy", "welsh"), ("da", "danish"),
    ("de", "german"), ("el", "greek"), ("en", "english"), ("es", "spanish"), ("et", "estonian"), ("eu", "basque"),
    ("fa", "persian"), ("fi", "finnish"), ("fo", "faroese"), ("fr", "french"), ("gl", "galician"), ("gu", "gujarati"),
    ("ha", "hausa"), ("haw", "hawaiian"), ("he", "hebrew"), ("hi", "hindi"), ("hr", "croatian"),
    ("ht", "haitian creole"), ("hu", "hungarian"), ("hy", "armenian"), ("id", "indonesian"), ("is", "icelandic"),
    ("it", "italian"), ("ja", "japanese"), ("jw", "javanese"), ("ka", "georgian"), ("kk", "kazakh"), ("km", "khmer"),
    ("kn", "kannada"), ("ko", "korean"), ("la", "latin"), ("lb", "luxembourgish"), ("ln", "lingala"), ("lo", "lao"),
    ("lt", "lithuanian"), ("lv", "latvian"), ("mg", "malagasy"), ("mi", "maori"), ("mk", "macedonian"),
    ("ml", "malayalam"), ("mn", "mongolian"), ("mr", "marathi"), ("ms", "malay"), ("mt", "maltese"), ("my", "myanmar"),
    ("ne", "nepali"), ("nl", "dutch"), ("nn", "nynorsk"), ("no", "norwegian"), ("oc", "occitan"), ("pa", "punjabi"),
    ("pl", "polish"), ("ps", "pashto"), ("pt", "portuguese"), ("ro", "romanian"), ("ru", "russian"), ("sa", "sanskrit"),
    ("sd", "sindhi"), ("si", "sinhala"), ("sk", "slovak"), ("sl", "slovenian"), ("sn", "shona"), ("so", "somali"),
    ("sq", "albanian"), ("sr", "serbian"), ("su", "sundanese"), ("sv", "swedish"), ("sw", "swahili"), ("ta", "tamil"),
    ("te", "telugu"), ("tg", "tajik"), ("th", "thai"), ("tk", "turkmen"), ("tl", "tagalog"), ("tr", "turkish"),
    ("tt", "tatar"), ("uk", "ukrainian"), ("ur", "urdu"), ("uz", "uzbek"), ("vi", "vietnamese"), ("yi", "yiddish"),
    ("yo", "yoruba"), ("yue", "cantonese"), ("zh", "chinese"), ("ca", "valencian"), ("es", "castilian"),
    ("ht", "haitian"), ("my", "burmese"), ("nl", "flemish"), ("pa", "panjabi"), ("ps", "pushto"), ("ro", "moldovan"),
    ("si", "sinhalese"), ("zh", "mandarin"),
];

/// The code of a language that is given by its code or its English name, in any case.
pub(super) fn code(language: &str) -> Result<&'static str> {
    let found = NAMES.iter().find(|(code, name)| [code, name].iter().any(|known| known.eq_ignore_ascii_case(language)));
    found.map(|&(code, _)| code).ok_or_else(|| {
        error!(InvalidArgument, "language is {language:?}, but must be one of Whisper's, such as \"de\" or \"German\"")
    })
}

/// The lower-case English name of a language, or else its code.
pub(super) fn name(code: &str) -> &str {
    NAMES.iter().find(|&&(known, _)| known == code).map_or(code, |(_, name)| name)
}

/// Whether a language is written with spaces between its words.
pub(super) fn has_spaces(code: &str) -> bool {
    !["ja", "lo", "my", "th", "yue", "zh"].contains(&code)
}
