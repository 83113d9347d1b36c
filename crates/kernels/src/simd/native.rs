//! What the implementations on hardware registers share.

/// Defines methods whose bodies use intrinsics on registers only.
macro_rules! methods {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty $body:block)+) => {
        $(
            #[inline(always)]
            fn $name(self, $($argument: $type),*) -> $result {
                // SAFETY: `self` exists only where the features were detected, and the body touches no memory.
                unsafe { $body }
            }
        )+
    };
}
pub(super) use methods;

/// Defines the loads and stores that only copy bytes, which need no intrinsic.
macro_rules! plain_loads_and_stores {
    () => {
        #[inline(always)]
        fn load(self, values: &Lanes) -> Self::Floats {
            bytemuck::cast(*values)
        }

        #[inline(always)]
        fn store(self, vector: Self::Floats) -> Lanes {
            bytemuck::cast(vector)
        }

        #[inline(always)]
        fn load_words(self, bytes: &[u8; 4 * LANES]) -> Self::Words {
            bytemuck::cast(*bytes)
        }

        #[inline(always)]
        fn store_words(self, vector: Self::Words) -> [u8; 4 * LANES] {
            bytemuck::cast(vector)
        }
    };
}
pub(super) use plain_loads_and_stores;
