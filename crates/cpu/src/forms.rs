//! The forms in which kernels read their operands, and how a tensor is put into each.

use std::ops::Range;

use hotshoe_graph::{Conv, Dim, Graph, Op, ValueId};
use hotshoe_kernels::{
    matmul::{Layout, Matrix, PANEL_ROWS, bytes},
    winograd::POINTS,
};
use hotshoe_runtime::Encoding;
use hotshoe_tensor::{Result, Storage, Tensor, TensorView, convert};

use crate::{ops::winograd, pool::Team};

/// About how many bytes of a weight are packed before their pages are let go.
const SLAB: usize = 16 << 20;
/// The packed bytes that a further thread must have to write, to be worth waking.
const PACKING_GRAIN: usize = 16 << 10;

/// How an op reads one of its inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// Row-major and aligned, in the dtype that the graph declares.
    Dense,
    /// A matrix in panels of 16 rows.
    Panels,
    /// Float32 panels, where each of this many groups of rows starts a panel.
    Filters(usize),
    /// 3 × 3 filters as the panels of their 16 points.
    Winograd,
    /// An int8 matrix in panels.
    Bytes,
}

impl Form {
    /// Each input of `op`, in the form that its kernel wants.
    pub fn wanted_by(graph: &Graph, op: &Op) -> Vec<(ValueId, Self)> {
        let mut packed = match op {
            Op::Conv(op) => vec![(op.weight, Self::of_filters(graph, op))],
            Op::IntegerMatMul(op) => vec![(op.weight, Self::Bytes)],
            _ => op.matrices().into_iter().map(|id| (id, Self::Panels)).collect(),
        };
        // An op may read one value in both ways, and then lists it twice.
        let form_of = |id| match packed.iter().position(|&(other, _)| other == id) {
            Some(place) => packed.remove(place),
            None => (id, Self::Dense),
        };
        op.inputs().into_iter().map(form_of).collect()
    }

    pub fn of_filters(graph: &Graph, op: &Conv) -> Self {
        if winograd::suits(graph, op) {
            return Self::Winograd;
        }
        Self::Filters(if Self::is_depthwise(graph, op) { 1 } else { op.groups })
    }

    /// Whether each channel has one filter of its own, so that a panel serves 16 channels at once.
    pub fn is_depthwise(graph: &Graph, op: &Conv) -> bool {
        op.groups > 1
            && graph.width(op.input) == op.groups
            && graph.value(op.weight).ty.shape[0] == Dim::Fixed(op.groups)
    }
}

/// All that decides the bytes of a packed tensor, apart from its elements.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Packing {
    pub form: Form,
    pub shape: Vec<usize>,
    /// Of the rows of a matrix; the declared dtype otherwise.
    pub encoding: Encoding,
}

/// A tensor in one form.
pub(crate) struct Packed {
    pub packing: Packing,
    pub storage: Storage,
    /// Whether it is a matrix of bytes that the quicker method can multiply.
    pub is_narrow: bool,
}

impl Packing {
    pub fn byte_len(&self) -> Result<usize> {
        match self.form {
            Form::Dense => self.encoding.dtype().byte_len(&self.shape),
            Form::Winograd => Ok(POINTS * self.shape[0] / PANEL_ROWS * self.panel_bytes()?),
            _ => Ok(self.groups() * (self.shape[0] / self.groups()).div_ceil(PANEL_ROWS) * self.panel_bytes()?),
        }
    }

    /// Fills `out`, which is [`byte_len`](Self::byte_len) long and aligned to 64.
    pub fn pack(&self, tensor: TensorView, team: Team, out: &mut [u8]) -> Result<()> {
        match self.form {
            Form::Dense => convert::convert(tensor.dtype(), tensor.bytes(), self.encoding.dtype(), out),
            _ => self.pack_panels(tensor, 0, team, out),
        }
    }

    /// [`pack`](Self::pack) for a contiguous weight, which lets go of its file's pages as it goes, so that loading
    /// holds one copy. `progress` is told the bytes of `out` that are done.
    pub fn pack_weight(
        &self,
        weight: &Tensor,
        team: Team,
        out: &mut [u8],
        progress: &dyn Fn(usize) -> Result<()>,
    ) -> Result<()> {
        if matches!(self.form, Form::Panels | Form::Bytes) && weight.byte_len() > SLAB {
            let (source, panel_bytes) = (weight.storage()?, self.panel_bytes()?);
            let source_panel = source.len() / self.shape[0] * PANEL_ROWS;
            let panels = SLAB.div_ceil(source_panel);
            let source_of =
                |panels: Range<usize>| panels.start * source_panel..source.len().min(panels.end * source_panel);
            for (first, slab) in (0..).step_by(panels).zip(out.chunks_mut(panels * panel_bytes)) {
                progress(first * panel_bytes)?;
                self.pack_panels(weight.view()?, first, team, slab)?;
                source.slice(source_of(first..first + panels))?.release_pages();
            }
        } else {
            self.pack(weight.view()?, team, out)?;
        }
        weight.release_pages();
        Ok(())
    }

    /// Converts and packs one panel at a time, from panel `start` on, so that no second copy of the matrix exists.
    fn pack_panels(&self, matrix: TensorView, start: usize, team: Team, out: &mut [u8]) -> Result<()> {
        let (group_rows, columns, panel_bytes) = (self.shape[0] / self.groups(), self.columns(), self.panel_bytes()?);
        let group_panels = group_rows.div_ceil(PANEL_ROWS);
        team.limited(out.len(), PACKING_GRAIN).try_run_chunks(out, panel_bytes, |first, panels| {
            (start + first..).zip(panels.chunks_exact_mut(panel_bytes)).try_for_each(|(index, panel)| {
                let (group, within) = (index / group_panels * group_rows, index % group_panels * PANEL_ROWS);
                let rows = match self.form {
                    Form::Winograd => winograd::panel_rows(matrix, index).into(),
                    _ => self.encoding.rows(matrix, group + within..group + group_rows.min(within + PANEL_ROWS))?,
                };
                match self.form {
                    Form::Bytes => bytes::pack(&rows, columns, panel),
                    _ => self.layout()?.pack(&rows, columns, panel)?,
                }
                Ok(())
            })
        })
    }

    /// Those of a panel.
    fn columns(&self) -> usize {
        if self.form == Form::Winograd { self.shape[1] / 9 } else { self.shape[1] }
    }

    fn groups(&self) -> usize {
        if let Form::Filters(groups) = self.form { groups } else { 1 }
    }

    fn panel_bytes(&self) -> Result<usize> {
        Ok(if self.form == Form::Bytes {
            bytes::panel_bytes(self.columns())
        } else {
            self.layout()?.panel_bytes(self.columns())
        })
    }

    fn layout(&self) -> Result<Layout> {
        match self.encoding {
            Encoding::Plain(dtype) => Layout::of(dtype),
            Encoding::Int8Rows => Ok(Layout::INT8_ROWS),
        }
    }
}

impl Packed {
    /// `storage` was filled by [`Packing::pack`].
    pub fn new(packing: Packing, storage: Storage) -> Self {
        let is_narrow = packing.form == Form::Bytes && bytes::is_narrow(storage.bytes(), packing.shape[1]);
        Self { packing, storage, is_narrow }
    }

    /// Packs a value that is no weight, for one run of one op.
    pub fn of(tensor: TensorView, form: Form, team: Team) -> Result<Self> {
        let packing = Packing { form, shape: tensor.shape().to_vec(), encoding: Encoding::Plain(tensor.dtype()) };
        let storage = Storage::filled(packing.byte_len()?, |out| packing.pack(tensor, team, out))?;
        Ok(Self::new(packing, storage))
    }

    /// The panels, and their rows before padding.
    pub fn matrix(&self) -> Result<(Matrix<'_>, usize)> {
        let (layout, columns) = (self.packing.layout()?, self.packing.columns());
        Ok((Matrix { layout, columns, bytes: self.storage.bytes() }, self.packing.shape[0]))
    }
}
