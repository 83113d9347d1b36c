//! The typing rules of attention.

use hotshoe_tensor::{DType, Result, ensure, error};

use super::{Checker, matrix};
use crate::{Attention, Dim, KvLayer, PackedAttention, PagedAttention, StateId, Store, ValueId, ValueType};

impl Checker<'_> {
    pub(super) fn paged_attention(&self, op: &PagedAttention) -> Result<ValueType> {
        let (rows, width) = self.matrix(op.query)?;
        let KvLayer { kv_heads, head_dim, .. } =
            self.pages(op.state, [op.positions, op.page_starts, op.page_table], rows)?;
        op.store().map_or(Ok(()), |store| self.store(&store))?;
        let heads = heads(width, kv_heads, head_dim)?;
        ensure!(op.window != Some(0), InvalidArgument, "a window must hold at least one position");
        ensure!(op.cap.is_none_or(|cap| cap > 0.0 && cap.is_normal()), InvalidArgument, "a cap must be above 0");
        op.sinks.map_or(Ok(()), |sinks| self.vector(sinks, DType::F32, heads))?;
        self.bias(op.bias, heads).map(|()| matrix(rows, width))
    }

    pub(super) fn store(&self, op: &Store) -> Result<()> {
        let rows = self.indices(op.positions)?;
        let layer = self.pages(op.state, [op.positions, op.page_starts, op.page_table], rows)?;
        self.entries(op.entries, rows, layer.kv_heads.saturating_mul(layer.head_dim))
    }

    pub(super) fn packed_attention(&self, op: &PackedAttention) -> Result<ValueType> {
        let ((rows, width), (keys, kv_width), head_dim) =
            (self.matrix(op.query)?, self.matrix(op.entries[0])?, op.head_dim);
        ensure!(
            kv_width.is_multiple_of(head_dim),
            InvalidArgument,
            "{kv_width} values are no whole heads of {head_dim}"
        );
        self.entries(op.entries, if op.bias.is_some() || op.reach != [None; 2] { rows } else { keys }, kv_width)?;
        self.same(self.ty(op.spans).clone(), &ValueType { dtype: DType::I32, ..matrix(rows, 2) }, "the spans")?;
        self.bias(op.bias, heads(width, kv_width / head_dim, head_dim)?).map(|()| matrix(rows, width))
    }

    pub(super) fn attention(&self, op: &Attention) -> Result<ValueType> {
        for view in [&op.query, &op.key, &op.value].into_iter().chain(&op.mask) {
            let sound = self.view(view)? == DType::F32 && view.shape.len() == 4 && !view.is_empty();
            ensure!(sound, InvalidArgument, "{view} must be float32, of rank 4 and not empty");
        }
        let (query, key, value) = (&op.query.shape, &op.key.shape, &op.value.shape);
        let fits =
            (query[0], query[3]) == (key[0], key[3]) && query[1].is_multiple_of(key[1]) && key[..3] == value[..3];
        ensure!(fits, InvalidArgument, "the query {query:?}, the key {key:?} and the value {value:?} do not fit");
        let scores = [query[0], query[1], query[2], key[2]];
        if let Some(mask) = &op.mask {
            ensure!(mask.shape == scores, InvalidArgument, "the mask is {:?}, but must be {scores:?}", mask.shape);
        }
        Ok(ValueType::fixed(DType::F32, &[query[0], query[2], query[1], value[3]]))
    }

    /// The layer of `state`, which these lists address for this many `rows`.
    fn pages(&self, state: StateId, [positions, starts, table]: [ValueId; 3], rows: Dim) -> Result<KvLayer> {
        for per_token in [positions, starts] {
            if self.indices(per_token)? != rows {
                return self.refuse(per_token, "as long as the query");
            }
        }
        self.indices(table)?;
        let layer = self.0.kv_layers.get(state.0).copied();
        layer.ok_or_else(|| error!(InvalidArgument, "the state belongs to another graph"))
    }

    fn entries(&self, entries: [ValueId; 2], rows: Dim, width: usize) -> Result<()> {
        let mut named = entries.into_iter().zip(["the key", "the value"]);
        named.try_for_each(|(entry, what)| self.same(self.ty(entry).clone(), &matrix(rows, width), what).map(drop))
    }

    fn bias(&self, bias: Option<ValueId>, heads: usize) -> Result<()> {
        let Some(bias) = bias else { return Ok(()) };
        match self.parameter(bias)? {
            [rows, columns] if rows == heads && columns % 2 == 1 => Ok(()),
            _ => self.refuse(bias, &format!("{heads} rows of an odd width")),
        }
    }
}

/// The heads of a query of this `width`.
fn heads(width: usize, kv_heads: usize, head_dim: usize) -> Result<usize> {
    ensure!(
        width.is_multiple_of(kv_heads.saturating_mul(head_dim)),
        InvalidArgument,
        "a query of width {width} does not divide among {kv_heads} KV heads of {head_dim}"
    );
    Ok(width / head_dim)
}
