//! The binary passes on its arguments and its exit status. The commands are tested in `tests/test_cli.py`.

use std::process::Command;

#[test]
fn each_outcome_has_its_status_and_its_stream() {
    let cases: [(&[&str], i32, &str); 3] = [
        (&["--version"], 0, concat!("hotshoe ", env!("CARGO_PKG_VERSION"))),
        (&["run", "/no/such/model", "Hi"], 1, "error: model \"/no/such/model\""),
        (&["run"], 2, "error: the following required arguments"),
    ];
    for (arguments, status, start) in cases {
        let output = Command::new(env!("CARGO_BIN_EXE_hotshoe")).args(arguments).output().unwrap();
        let (said, other) = if status == 0 { (output.stdout, output.stderr) } else { (output.stderr, output.stdout) };
        assert_eq!((output.status.code(), other), (Some(status), Vec::new()), "{arguments:?}");
        assert!(said.starts_with(start.as_bytes()), "{}", String::from_utf8_lossy(&said));
    }
}
