// The matrix `$` of blocks, in two planes: first the *wide* part of each block, which is its codes, in whole vectors;
// then the *narrow* rest of each. The file of its type gives `$_codes`, and these constants:
//   $_RUNS      in a piece
//   $_SPACING   from the first run of a piece to its second
//   $_ZERO      the code that stands for zero

fn $_wide(block: u32, i: u32) -> vec4u { return $[block * $_WIDE_VECTORS + i]; }

// The narrow part from byte `i` to the end of its word.
fn $_narrow(block: u32, i: u32) -> u32 {
    let byte = p.$_narrow_start + block * $_NARROW_BYTES + i;
    return $[byte / 16][byte / 4 % 4] >> (byte % 4 * 8);
}

fn $_half(block: u32, i: u32) -> f32 { return exact_half($_narrow(block, i)); }

fn $_run_of(piece: u32, half: u32) -> u32 {
    return (piece / $_SPACING * $_RUNS + half) * $_SPACING + piece % $_SPACING;
}

fn $_piece(row: u32, piece: u32, half: u32) -> Run {
    const PIECES = $_BLOCK_LEN / 16 / $_RUNS;
    let codes = $_codes(row * (p.columns / $_BLOCK_LEN) + piece / PIECES, piece % PIECES, half);
    let bytes = codes.bytes;
    let values = mat4x4f(
        floats_of(bytes.x, $_ZERO), floats_of(bytes.y, $_ZERO), floats_of(bytes.z, $_ZERO), floats_of(bytes.w, $_ZERO),
    );
    return Run(values, codes.scale, codes.minimum);
}

fn $_weights(row: u32, run: u32) -> mat4x4f {
    let piece = run / ($_RUNS * $_SPACING) * $_SPACING + run % $_SPACING;
    return dequantized($_piece(row, piece, run / $_SPACING % $_RUNS));
}
