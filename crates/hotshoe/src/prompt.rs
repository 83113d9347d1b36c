//! What a reply continues.

use hotshoe_text::Message;

/// Text, token ids or a conversation. Functions take anything that converts into one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Prompt {
    /// Encoded with the special tokens that the model expects around a text, and no chat template.
    Text(String),
    /// Used as they are.
    Tokens(Vec<u32>),
    /// Rendered by the chat template.
    Messages(Vec<Message>),
}

impl From<String> for Prompt {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Prompt {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<&String> for Prompt {
    fn from(text: &String) -> Self {
        Self::Text(text.clone())
    }
}

macro_rules! from_lists {
    ($variant:ident, $item:ty) => {
        from_lists!($variant: [] Vec<$item>, [] &Vec<$item>, [] &[$item]);
        from_lists!($variant: [const N: usize] [$item; N], [const N: usize] &[$item; N]);
    };
    ($variant:ident: $([$($generics:tt)*] $list:ty),+) => {
        $(
            impl<$($generics)*> From<$list> for Prompt {
                fn from(items: $list) -> Self {
                    Self::$variant(items.to_vec())
                }
            }
        )+
    };
}

from_lists!(Tokens, u32);
from_lists!(Messages, Message);
