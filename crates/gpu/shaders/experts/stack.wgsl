// Experts of `p.outputs` rows, stacked. A dispatch's share of them may begin and end at any row.

// The place of an expert's row in the share. One before its start wraps around to far past its end.
fn in_share(expert: u32, row: u32) -> u32 { return expert * p.outputs + row - p.first_stacked; }

// Whether the share has any of the expert's `count` rows from `row`.
fn has_rows(expert: u32, row: u32, count: u32) -> bool {
    let own = min(count, p.outputs - min(row, p.outputs));
    return own > 0 && in_share(expert, row) + (own - 1) < p.stacked_rows + (own - 1);
}

// The row of the share to read for an expert's row. What it gives for one that it lacks must be dropped.
fn readable(expert: u32, row: u32) -> u32 { return min(in_share(expert, row), p.stacked_rows - 1); }
