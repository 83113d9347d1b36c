//! One dispatch: its WGSL, the numbers that it is given, and where its operands lie.

use std::{fmt::Display, ops::Range};

use hotshoe_graph::{Activation, View};
use hotshoe_tensor::DType;

use crate::{adapters::Abilities, shaders};

/// The words in a kernel's block of numbers.
pub(crate) const MOST_NUMBERS: usize = 64;

/// Where an operand lies. The buffers are found when the kernel is bound.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Slot {
    /// A bank of the program's weight at this place.
    Weight(usize, usize),
    Arena(Range<usize>),
    Argument(usize),
    Result(usize),
    /// A bank of this layer of the stores.
    Store(usize, usize),
    /// For what the dispatches of one op hand to each other.
    Scratch,
    /// Where the first index that is out of range is reported.
    Fault,
}

impl Slot {
    /// A buffer that one binding of a dispatch writes must be writable in all of them.
    pub fn is_writable(&self) -> bool {
        !matches!(self, Self::Weight(..) | Self::Argument(_))
    }
}

/// A dense value on the device.
#[derive(Clone, Debug)]
pub(crate) struct Operand {
    pub slot: Slot,
    /// The graph's. Shaders see float32 as `f32`, and any other as its bits in a `vec2u`.
    pub dtype: DType,
    /// That of its bytes, which for float32 may be a narrower float.
    pub stored: DType,
}

/// A finished kernel.
pub(crate) struct Dispatch {
    pub source: String,
    pub slots: Vec<Slot>,
    pub numbers: Vec<u32>,
    pub groups: usize,
    /// Whether its time grows with the tokens, so that a call is worth submitting in pieces.
    pub is_heavy: bool,
    /// Names the choice of threads that timing can make for it.
    pub tuning_key: Option<String>,
}

/// Gathers a shader. Its parts must define `run(group)`, which each of `THREADS` threads calls with `thread` set and
/// its numbers in `p`.
pub(crate) struct Kernel {
    abilities: Abilities,
    specializes: bool,
    text: String,
    /// Of `p`, each with its type and the expression that fills it.
    fields: Vec<(String, String, String)>,
    slots: Vec<Slot>,
    numbers: Vec<u32>,
    uses_float16: bool,
    uses_subgroups: bool,
}

impl Kernel {
    /// With `specializes`, the sizes of a model are compiled in.
    pub fn new(abilities: Abilities, specializes: bool, threads: usize) -> Self {
        let (text, fields, slots, numbers) = Default::default();
        let mut kernel =
            Self { abilities, specializes, text, fields, slots, numbers, uses_float16: false, uses_subgroups: false };
        kernel.integer("THREADS", threads).add(shaders::NUMBERS);
        kernel
    }

    pub fn add(&mut self, text: impl AsRef<str>) -> &mut Self {
        self.text += text.as_ref();
        self.text.push('\n');
        self
    }

    /// Adds `template` for the operand `name`.
    pub fn add_for(&mut self, name: &str, template: impl AsRef<str>) -> &mut Self {
        self.add(template.as_ref().replace('$', name))
    }

    pub fn constant(&mut self, name: impl Display, value: impl Display) -> &mut Self {
        self.add(format!("const {name} = {value};"))
    }

    pub fn integer(&mut self, name: impl Display, value: usize) -> &mut Self {
        self.constant(name, format_args!("{value}u"))
    }

    /// A field of `p` that differs from call to call or from op to op.
    pub fn given(&mut self, name: impl Display, value: usize) -> &mut Self {
        let word = self.word(value as u32);
        self.field(name, "u32", word)
    }

    /// A field of `p` that is one of the few sizes of a model, and so is worth a pipeline of its own.
    pub fn size(&mut self, name: impl Display, value: usize) -> &mut Self {
        if self.specializes { self.field(name, "u32", format!("{value}u")) } else { self.given(name, value) }
    }

    pub fn float(&mut self, name: impl Display, value: f32) -> &mut Self {
        let word = self.word(value.to_bits());
        self.field(name, "f32", format!("bitcast<f32>({word})"))
    }

    /// An array in `p`. Negative numbers wrap around.
    pub fn list(&mut self, name: impl Display, values: impl IntoIterator<Item = isize>) -> &mut Self {
        let words: Vec<_> = values.into_iter().map(|value| self.word(value as u32)).collect();
        self.field(name, format!("array<u32, {}>", words.len()), format!("array({})", words.join(", ")))
    }

    /// Binds `slot` as `name`, an array of `element`.
    pub fn bind(&mut self, name: &str, slot: Slot, element: &str) -> &mut Self {
        let access = if slot.is_writable() { "read_write" } else { "read" };
        self.slots.push(slot);
        self.add(format!("@group(0) @binding({}) var<storage, {access}> {name}: array<{element}>;", self.slots.len()))
    }

    /// Gives `name_at`, and for floats also `name_quad` and `name_run`.
    pub fn read(&mut self, name: &str, operand: Operand) -> &mut Self {
        self.bind(name, operand.slot, "vec4u");
        match (operand.dtype, operand.stored) {
            (DType::F32, DType::F32) => self.add_for(name, shaders::ACCESS_FLOAT32),
            (DType::F32, stored) => self
                .constant(format_args!("{name}_IS_BRAIN_FLOAT"), stored == DType::BF16)
                .add_for(name, shaders::ACCESS_FLOAT16),
            (dtype, _) => self
                .integer(format_args!("{name}_BITS"), 8 * dtype.block_bytes())
                .constant(format_args!("{name}_IS_SIGNED"), is_signed(dtype))
                .add_for(name, shaders::ACCESS_BITS),
        }
    }

    /// [`read`](Self::read) for floats, which are all zero if there is no operand.
    pub fn read_or_zero(&mut self, name: &str, operand: Option<Operand>) -> &mut Self {
        match operand {
            Some(operand) => self.read(name, operand),
            None => self.add_for(name, shaders::ACCESS_ABSENT),
        }
    }

    /// Gives `name_element` and `name_view` for a view of four axes.
    pub fn view(&mut self, name: &str, view: &View) -> &mut Self {
        let outer = view.axes().take(3).all(|(size, stride)| size == 1 || stride % 4 == 0);
        let has_quads = outer && view.strides[3] == 1 && (view.offset | view.shape[3]).is_multiple_of(4);
        self.constant(format_args!("{name}_HAS_QUADS"), has_quads)
            .given(format_args!("{name}_offset"), view.offset)
            .given(format_args!("{name}_width"), view.shape[3])
            .list(format_args!("{name}_strides"), view.strides.iter().copied())
            .add_for(name, shaders::ACCESS_VIEW)
    }

    /// Gives `name_put`. Elements smaller than a word have none, and are stored as words.
    pub fn write(&mut self, name: &str, operand: Operand) -> &mut Self {
        let (element, item, value) = match (operand.dtype, operand.stored.block_bytes()) {
            (DType::F32, 4) => ("f32", "f32", "x"),
            (DType::F32, _) => ("f16", "f32", "f16(nearest_half(x))"),
            (_, 8) => ("vec2u", "vec2u", "x"),
            (_, 4) => ("u32", "vec2u", "x.x"),
            _ => return self.bind(name, operand.slot, "u32"),
        };
        self.uses_float16 |= element == "f16";
        self.bind(name, operand.slot, element)
            .add(format!("fn {name}_put(i: u32, x: {item}) {{ {name}[i] = {value}; }}"))
    }

    /// Gives `total` and `largest`.
    pub fn reductions(&mut self) -> &mut Self {
        self.uses_subgroups = self.abilities.subgroups;
        self.add(if self.uses_subgroups { shaders::REDUCE_SUBGROUPS } else { shaders::REDUCE_PLAIN })
    }

    /// Gives `activate`.
    pub fn activation(&mut self, activation: Option<Activation>) -> &mut Self {
        activation.inspect(|_| _ = self.add(shaders::FUNCTIONS));
        self.add(format!("fn activate(x: f32) -> f32 {{ return {}(x); }}", activation.map_or("", function_of)))
    }

    /// Adds the entry point. Groups lie on two axes, since one holds only 65,535.
    pub fn finish(&mut self, groups: usize) -> Dispatch {
        self.given("groups", groups);
        assert!(self.numbers.len() <= MOST_NUMBERS, "the ops bound the ranks of their operands");
        let builtins = [
            ("thread", "local_invocation_index"),
            ("subgroup", "subgroup_id"),
            ("subgroups", "num_subgroups"),
            ("subgroup_lane", "subgroup_invocation_id"),
        ];
        let (mut globals, mut arguments, mut copies) = (String::new(), String::new(), String::new());
        for (name, builtin) in &builtins[..if self.uses_subgroups { 4 } else { 1 }] {
            globals += &format!("var<private> {name}: u32;\n");
            arguments += &format!(", @builtin({builtin}) its_{name}: u32");
            copies += &format!("{name} = its_{name}; ");
        }
        let fields: Vec<_> = self.fields.iter().map(|(name, ty, _)| format!("{name}: {ty}")).collect();
        let values: Vec<_> = self.fields.iter().map(|(.., value)| value.as_str()).collect();
        let (fields, values, text) = (fields.join(", "), values.join(", "), &self.text);
        let (features, vectors) = (if self.uses_float16 { "enable f16;" } else { "" }, MOST_NUMBERS / 4);
        let source = format!(
            "{features}
{text}
struct Numbers {{ {fields} }}
@group(0) @binding(0) var<uniform> given: array<vec4u, {vectors}>;
var<private> p: Numbers;
{globals}
@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(num_workgroups) grid: vec3u{arguments}) {{
    p = Numbers({values});
    {copies}
    let group = id.y * grid.x + id.x;
    if group < p.groups {{ run(group); }}
}}"
        );
        let (slots, numbers) = (std::mem::take(&mut self.slots), std::mem::take(&mut self.numbers));
        Dispatch { source, slots, numbers, groups, is_heavy: false, tuning_key: None }
    }

    fn word(&mut self, value: u32) -> String {
        let index = self.numbers.len();
        self.numbers.push(value);
        format!("given[{}][{}]", index / 4, index % 4)
    }

    fn field(&mut self, name: impl Display, ty: impl Display, value: String) -> &mut Self {
        self.fields.push((name.to_string(), ty.to_string(), value));
        self
    }
}

/// Its name in `functions.wgsl`.
pub(crate) fn function_of(activation: Activation) -> &'static str {
    match activation {
        Activation::Relu => "relu",
        Activation::Silu => "silu",
        Activation::Gelu => "gelu",
        Activation::GeluTanh => "gelu_tanh",
    }
}

pub(crate) fn is_signed(dtype: DType) -> bool {
    matches!(dtype, DType::I8 | DType::I16 | DType::I32 | DType::I64)
}
