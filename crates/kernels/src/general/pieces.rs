//! Moves rows of `width` bytes, which is not zero.

/// Makes the widths of single elements constants, so that their copies are one move each.
#[inline(always)]
fn with_width(width: usize, mut body: impl FnMut(usize)) {
    match width {
        1 => body(1),
        2 => body(2),
        4 => body(4),
        8 => body(8),
        12 => body(12),
        16 => body(16),
        _ => body(width),
    }
}

/// Row `i` of `out` becomes row `places[i]` of `input`.
pub fn pick_rows(input: &[u8], width: usize, places: &[usize], out: &mut [u8]) {
    with_width(
        width,
        #[inline(always)]
        |width| {
            for (out, place) in out.chunks_exact_mut(width).zip(places) {
                out.copy_from_slice(&input[place * width..][..width]);
            }
        },
    );
}

/// Row `places[i]` of `out` becomes row `i` of `input`, in order.
pub fn put_rows(input: &[u8], width: usize, places: &[usize], out: &mut [u8]) {
    with_width(
        width,
        #[inline(always)]
        |width| {
            for (row, place) in input.chunks_exact(width).zip(places) {
                out[place * width..][..width].copy_from_slice(row);
            }
        },
    );
}

/// Writes the rows of `input` to `out`, with their starts `stride` bytes apart.
pub fn spread_rows(input: &[u8], width: usize, stride: usize, out: &mut [u8]) {
    with_width(
        width,
        #[inline(always)]
        |width| {
            for (index, row) in input.chunks_exact(width).enumerate() {
                out[index * stride..][..width].copy_from_slice(row);
            }
        },
    );
}
