//! How long and how many a language model's sequences can be, within the memory that its weights leave.

use hotshoe_graph::{PAGE_TOKENS, Pool};
use hotshoe_tensor::{Result, ensure};

use crate::{EncoderFacts, LanguageFacts, Machine, Settings};

/// Enough tokens to amortize unpacking the weights, and few enough to keep the arena small.
const DEFAULT_PREFILL_CHUNK: usize = 512;
/// By default the KV cache has room for two whole contexts, and for at least this many tokens.
const DEFAULT_CACHE_TOKENS: usize = 1 << 16;
/// Past this many, a step is bound by arithmetic, and more sequences only wait longer for each token.
const DEFAULT_MAX_SEQUENCES: usize = 64;
/// Unless `memory_limit` is given, no pool grows for the sake of more reusable prefixes than this.
const DEFAULT_SPARE_BYTES: u64 = 1 << 30;
/// Positions and page ids reach the graph as int32.
const MOST_PAGES: usize = (i32::MAX as usize).div_ceil(PAGE_TOKENS);
/// More would never be filled by the prefixes that an engine keeps.
const MOST_SPARE_SLOTS: usize = 256;

/// The room for *trails*: the state of sliding and recurrent layers, which a sequence has for its latest position only.
///
/// Every sequence of a step always has room for its own, so none ever waits for another's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TrailRoom {
    /// The pages of the sliding layers.
    pub window_pages: usize,
    /// The slots of the recurrent layers.
    pub slots: usize,
    /// How many of those pages may hold only prefixes for reuse.
    pub spare_window_pages: usize,
    /// Likewise.
    pub spare_slots: usize,
}

impl TrailRoom {
    /// The least for steps of `chunk` tokens from `sequences` of up to `context` tokens.
    pub fn least(window: Option<usize>, is_recurrent: bool, [sequences, context, chunk]: [usize; 3]) -> Self {
        // A window starts and ends within a page, and a step reads one slot and writes another.
        let sliding = |window: usize| {
            let whole = context.div_ceil(PAGE_TOKENS).saturating_mul(sequences);
            (window.div_ceil(PAGE_TOKENS) + 2).saturating_mul(sequences).saturating_add(chunk / PAGE_TOKENS).min(whole)
        };
        Self {
            window_pages: window.map_or(0, sliding),
            slots: 2 * sequences * usize::from(is_recurrent),
            ..Self::default()
        }
    }
}

pub(crate) struct Bounds {
    pub context: usize,
    pub max_sequences: usize,
    pub prefill_chunk: usize,
    pub kv_pages: usize,
    pub spare_pages: usize,
    pub trails: TrailRoom,
}

/// One kind of page or slot on a device.
#[derive(Clone, Copy)]
struct Unit {
    bytes: u64,
    /// How many of them ids and buffers allow.
    most: usize,
}

impl Unit {
    fn page(pool: Pool, settings: &Settings, model: &LanguageFacts, machine: &Machine) -> Self {
        let (dtype, layers) = (settings.kv_cache.dtype(), || model.kv_layers.iter().filter(|layer| layer.pool == pool));
        let head_bytes = |head_dim: usize| head_dim.div_ceil(dtype.block_len()) * dtype.block_bytes();
        let token_bytes: usize = layers().map(|layer| 2 * layer.kv_heads * head_bytes(layer.head_dim)).sum();
        // One head of one layer is a single value. A GPU pads it to whole quads, and keeps block scales as float32.
        let widest = layers().map(|layer| layer.head_dim.next_multiple_of(4)).max().unwrap_or(1);
        let scales = if dtype.is_quantized() { 2 * widest.div_ceil(dtype.block_len()) } else { 0 };
        let most =
            machine.largest_value.map_or(usize::MAX, |bytes| bytes / (2 * PAGE_TOKENS * (head_bytes(widest) + scales)));
        Self { bytes: (token_bytes * PAGE_TOKENS) as u64, most: most.min(MOST_PAGES) }
    }

    fn slot(model: &LanguageFacts, machine: &Machine) -> Self {
        let sizes = || model.recurrent_layers.iter().map(|layer| layer.floats() * size_of::<f32>());
        let most = machine.largest_value.map_or(usize::MAX, |bytes| bytes / sizes().max().unwrap_or(1).max(1));
        Self { bytes: sizes().sum::<usize>() as u64, most }
    }

    fn times(self, count: usize) -> u64 {
        self.bytes.saturating_mul(count as u64)
    }

    /// How many fit into `bytes`.
    fn within(self, bytes: u64) -> usize {
        bytes.checked_div(self.bytes).unwrap_or(u64::MAX).min(self.most as u64) as usize
    }
}

impl Bounds {
    /// `room` is what the weights leave, and `too_little` starts the error if that will not do.
    pub fn new(
        settings: &Settings,
        model: &LanguageFacts,
        machine: &Machine,
        (room, too_little): (u64, &str),
    ) -> Result<Self> {
        let [page, window_page] = [Pool::Full, Pool::Window].map(|pool| Unit::page(pool, settings, model, machine));
        let (slot, supported) = (Unit::slot(model, machine), model.context);
        let chunk = settings.prefill_chunk.unwrap_or(DEFAULT_PREFILL_CHUNK).min(most_rows(machine, model.widest_row));
        let least = |sequences, context: usize| {
            TrailRoom::least(model.window, !model.recurrent_layers.is_empty(), [sequences, context, chunk.min(context)])
        };
        let bytes_of =
            |trails: TrailRoom| window_page.times(trails.window_pages).saturating_add(slot.times(trails.slots));
        let can_bind = |trails: TrailRoom| trails.window_pages <= window_page.most && trails.slots <= slot.most;

        // First one sequence gets all that it needs.
        let pages_of = |context: usize| context.div_ceil(PAGE_TOKENS) + model.source_context.div_ceil(PAGE_TOKENS);
        let needed = |context: usize| page.times(pages_of(context)).saturating_add(bytes_of(least(1, context)));
        let binds = |context: usize| pages_of(context) <= page.most && can_bind(least(1, context));
        let context_of = |pages: usize| supported.min(pages * PAGE_TOKENS);
        let longest = |fits: &dyn Fn(usize) -> bool| {
            context_of(most(supported.div_ceil(PAGE_TOKENS), |pages| fits(context_of(pages))))
        };
        let context = settings.context.unwrap_or_else(|| longest(&|context| needed(context) <= room && binds(context)));
        ensure!(context <= supported, InvalidArgument, "context is {context}, but the model supports {supported}");
        let (bytes, device) = (needed(context), &machine.device);
        ensure!(
            bytes <= room,
            OutOfMemory,
            "{too_little}, and a context of {context} takes {bytes} more; raise it, or lower context"
        );
        ensure!(
            binds(context),
            OutOfMemory,
            "context is {context}, but a buffer of {device} holds {} positions",
            longest(&binds)
        );

        // Then trails get half of the rest, or all if no layer needs full pages: for more sequences, and then for reuse.
        let budget = bytes_of(least(1, context)) + (room - bytes) / if page.bytes == 0 { 1 } else { 2 };
        let prefill_chunk = chunk.min(context);
        let wanted = settings.max_sequences.unwrap_or(DEFAULT_MAX_SEQUENCES).min(prefill_chunk);
        let max_sequences =
            most(wanted, |count| bytes_of(least(count, context)) <= budget && can_bind(least(count, context)));
        let (mut trails, spare_bytes) =
            (least(max_sequences, context), settings.memory_limit.unwrap_or(DEFAULT_SPARE_BYTES));
        let pages = pages_of(context);
        let all_pages =
            pages.saturating_mul(settings.max_sequences.unwrap_or(DEFAULT_CACHE_TOKENS.div_ceil(context).max(2)));
        if trails.slots > 0 {
            trails.spare_slots = slot.within(spare_bytes).min(MOST_SPARE_SLOTS);
            trails.slots =
                (trails.slots + slot.within(budget - bytes_of(trails)).min(trails.spare_slots)).min(slot.most);
        }
        if trails.window_pages > 0 {
            trails.spare_window_pages = window_page.within(spare_bytes).min(all_pages);
            let more = window_page.within(budget - bytes_of(trails)).min(trails.spare_window_pages);
            trails.window_pages = (trails.window_pages + more).min(window_page.most);
        }

        let kv_pages = all_pages.min(page.within(room - bytes_of(trails)));
        let spare_pages = page.within(spare_bytes).min(kv_pages);
        Ok(Self { context, max_sequences, prefill_chunk, kv_pages, spare_pages, trails })
    }
}

/// An encoder's `context`, and its `prefill_chunk`: how many tokens of several texts run together.
pub(crate) fn of_encoder(settings: &Settings, model: EncoderFacts, machine: &Machine) -> Result<[usize; 2]> {
    let rows = most_rows(machine, model.widest_row);
    let (context, supported) = (settings.context.unwrap_or(model.usual_context.min(rows)), model.context.min(rows));
    ensure!(context <= supported, InvalidArgument, "context is {context}, but the model supports {supported}");
    Ok([context, settings.prefill_chunk.unwrap_or(DEFAULT_PREFILL_CHUNK).min(rows)])
}

/// The tokens whose values of this `width` an op can read or write.
fn most_rows(machine: &Machine, width: usize) -> usize {
    machine.largest_value.map_or(usize::MAX, |bytes| (bytes / size_of::<f32>() / width.max(1)).max(1))
}

/// The largest count up to `limit` that `fits`, as all smaller ones do; or else 1.
fn most(limit: usize, fits: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high) = (1, limit);
    while low < high {
        let middle = high - (high - low) / 2;
        (low, high) = if fits(middle) { (middle, high) } else { (low, middle - 1) };
    }
    low
}
