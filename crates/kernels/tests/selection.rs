//! The kernels themselves are checked against the reference evaluator by the CPU back end's op suite.

use hotshoe_kernels::Isa;

/// An emulated processor says through `HOTSHOE_EXPECT_ISA` what must be detected on it.
#[test]
fn the_fastest_instruction_set_comes_first_and_the_portable_one_last() {
    let names: Vec<_> = Isa::available().into_iter().map(Isa::name).collect();
    assert_eq!(names.last(), Some(&"portable"));
    if let Ok(expected) = std::env::var("HOTSHOE_EXPECT_ISA") {
        assert_eq!(names[0], expected);
    }
}
