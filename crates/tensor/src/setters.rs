//! The builder methods of every options type.

/// Makes a method for each `field: Type`, which sets the field or its `Some`. After `=>` stands another value to set.
#[macro_export]
macro_rules! setters {
    ($($field:ident: $type:ty $(=> $value:expr)?),+ $(,)?) => {
        $(
            #[doc = concat!("Sets [`", stringify!($field), "`](field@Self::", stringify!($field), ").")]
            #[must_use]
            pub fn $field(mut self, $field: $type) -> Self {
                $(let $field = $value;)?
                self.$field = $field.into();
                self
            }
        )+
    };
}
