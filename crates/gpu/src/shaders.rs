//! The WGSL sources. A kernel joins several; in one that serves an operand, `$` stands for that operand's name.

use xxhash_rust::const_xxh3::xxh3_64;

macro_rules! sources {
    ($($name:ident = $path:literal,)+) => {
        $(pub(crate) const $name: &str = include_str!(concat!("../shaders/", $path, ".wgsl"));)+

        /// Changes with any of them, and with any release, which covers the text that kernels add.
        pub(crate) const DIGEST: u64 = {
            let mut digest = xxh3_64(env!("CARGO_PKG_VERSION").as_bytes());
            $(digest = digest.rotate_left(1) ^ xxh3_64($name.as_bytes());)+
            digest
        };
    };
}

sources! {
    ACCESS_ABSENT = "access/absent",
    ACCESS_BITS = "access/bits",
    ACCESS_FLOAT16 = "access/float16",
    ACCESS_FLOAT32 = "access/float32",
    ACCESS_ROTATED = "access/rotated",
    ACCESS_ROWS = "access/rows",
    ACCESS_STRIDED = "access/strided",
    ACCESS_VIEW = "access/view",
    CAUSAL_CONV = "causal_conv",
    CHECK_INDICES = "check_indices",
    DELTA_RULE = "delta_rule",
    DENSE = "dense",
    EMBEDDING = "embedding",
    EXPERTS_CLAMPED = "experts/clamped",
    EXPERTS_COMBINE = "experts/combine",
    EXPERTS_FINISH_GATED = "experts/finish_gated",
    EXPERTS_FINISH_SUM = "experts/finish_sum",
    EXPERTS_GROUPS = "experts/groups",
    EXPERTS_MATVEC_GATED = "experts/matvec_gated",
    EXPERTS_MATVEC_SUM = "experts/matvec_sum",
    EXPERTS_ROUTE = "experts/route",
    EXPERTS_SORT = "experts/sort",
    EXPERTS_STACK = "experts/stack",
    EXPERTS_TILE_GATED = "experts/tile_gated",
    EXPERTS_TILE_GRID = "experts/tile_grid",
    EXPERTS_TILE_PLAIN = "experts/tile_plain",
    FINISH_GATED = "finish_gated",
    FINISH_PLAIN = "finish_plain",
    FLASH = "flash",
    FOLD = "fold",
    FORMATS_BLOCKS = "formats/blocks",
    FORMATS_FLOATS = "formats/floats",
    FORMATS_IQ4 = "formats/iq4",
    FORMATS_MXFP4 = "formats/mxfp4",
    FORMATS_Q2_K = "formats/q2_k",
    FORMATS_Q3_K = "formats/q3_k",
    FORMATS_Q4 = "formats/q4",
    FORMATS_Q4_K = "formats/q4_k",
    FORMATS_Q5 = "formats/q5",
    FORMATS_Q5_K = "formats/q5_k",
    FORMATS_Q6_K = "formats/q6_k",
    FORMATS_Q8_0 = "formats/q8_0",
    FUNCTIONS = "functions",
    GATHER = "gather",
    KV_FLOAT16 = "kv/float16",
    KV_FLOAT32 = "kv/float32",
    KV_Q8_0 = "kv/q8_0",
    LAYER_NORM = "layer_norm",
    LOW_RANK_DOWN = "low_rank_down",
    LOW_RANK_UP = "low_rank_up",
    MAP = "map",
    MAP_PACKED = "map_packed",
    MATRIX = "matrix",
    MATVEC = "matvec",
    MATVEC_GATED = "matvec_gated",
    MATVEC_PLAIN = "matvec_plain",
    MATVEC_ROWS = "matvec_rows",
    MERGE = "merge",
    NUMBERS = "numbers",
    PAGED = "paged",
    PAGES = "pages",
    REDUCE_PLAIN = "reduce_plain",
    REDUCE_SUBGROUPS = "reduce_subgroups",
    REPACK = "repack",
    RMS_NORM = "rms_norm",
    ROPE_TABLE = "rope_table",
    SAMPLE = "sample",
    SCORES_CAPPED = "scores_capped",
    SOFTMAX = "softmax",
    STATES = "states",
    STORE = "store",
    TILE = "tile",
    TILE_BATCHED = "tile_batched",
    TILE_CONV = "tile_conv",
    TILE_GATED = "tile_gated",
    TILE_GRID = "tile_grid",
    TILE_PLAIN = "tile_plain",
    WAVES = "waves",
    WIDE = "wide",
}
