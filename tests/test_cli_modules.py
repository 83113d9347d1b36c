"""`hotshoe call` and `hotshoe explain`."""

import json
import os
import subprocess

import numpy as np
import onnx
import onnx.parser
import pytest
import safetensors.numpy
from mock_hub import MockHub
from tiny_models import make_model, reference_logits, relative_error, save_folder, token_ids

RANDOM = np.random.default_rng(0)
X, MASK, W = (RANDOM.standard_normal(shape, np.float32) for shape in [(5, 4), (5, 1), (4, 3)])
GRAPH = """
<ir_version: 9, opset_import: ["" : 18]>
layer (float[rows, 4] x, float[rows, 1] mask) => (float[rows, 3] y, float[rows, 3] z) {
    y = MatMul(x, w)
    z = Mul(y, mask)
}"""


def save_layer(path, **options):
    model = onnx.parser.parse_model(GRAPH)
    model.graph.initializer.append(onnx.numpy_helper.from_array(W, "w"))
    model.graph.output[1].name = model.graph.node[1].output[0] = "../masked/y:0"
    onnx.save(model, path, **options)


@pytest.fixture
def hotshoe(hotshoe_command, tmp_path):
    """Runs a command line beside layer.onnx and its arguments. Gives its output, or its error if `status` is not 0."""
    save_layer(tmp_path / "layer.onnx")
    np.save(tmp_path / "x.npy", np.asfortranarray(X))
    np.save(tmp_path / "mask.npy", MASK)
    safetensors.numpy.save_file({"w": 2 * W}, tmp_path / "double.safetensors")
    safetensors.numpy.save_file({"v": W}, tmp_path / "other.safetensors")

    def run(line, status=0, **environment):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("HF_") and "proxy" not in k.lower()}
        environment = inherited | {"HF_HOME": str(tmp_path / "home")} | (environment or {"HF_HUB_OFFLINE": "1"})
        done = subprocess.run([hotshoe_command, *line.split()], cwd=tmp_path, env=environment, capture_output=True)
        output, other = (done.stderr, done.stdout) if status else (done.stdout, done.stderr)
        assert (done.returncode, other) == (status, b""), done
        return output.decode()

    return run


INPUTS = "--input mask=mask.npy --input x=x.npy"


@pytest.mark.parametrize(
    "flags, factor",
    [
        ("", 1),
        ("--fuse false --mmap false", 1),
        ("--driver reference", 1),
        ("--parameters layer=double.safetensors", 2),
        ("--parameters other.safetensors --parameters double.safetensors", 2),
    ],
)
def test_call_writes_each_result_inside_the_folder(hotshoe, tmp_path, flags, factor):
    listed = json.loads(hotshoe(f"call layer.onnx {INPUTS} --output new/out --json {flags}"))
    assert [(item["name"], item["dtype"], item["shape"]) for item in listed] == [
        ("y", "float32", [5, 3]),
        ("../masked/y:0", "float32", [5, 3]),
    ]
    assert sorted(os.listdir(tmp_path / "new/out")) == ["_._masked_y_0.npy", "y.npy"]
    for item, wanted in zip(listed, [X @ W, X @ W * MASK], strict=True):
        np.testing.assert_allclose(np.load(tmp_path / item["path"]), factor * wanted, atol=1e-5)


def test_call_prints_a_table_or_else_the_values(hotshoe, tmp_path):
    assert " ".join(hotshoe(f"call layer.onnx {INPUTS} -o out").splitlines()[1].split()) == "y float32 [5, 3] out/y.npy"
    (tmp_path / "layer.onnx").rename(tmp_path / "no_extension")
    assert hotshoe(f"call no_extension {INPUTS}").startswith(f"y:\nTensor([[{str((X @ W)[0, 0])[:5]}")


@pytest.mark.parametrize(
    "line, status, message",
    [
        ("call layer.onnx -i x=x.npy", 1, "no --input mask=FILE: layer.main takes (x: float32[rows, 4], mask"),
        (f"call layer.onnx {INPUTS} -i y=x.npy", 1, "--input names `y`, but layer.main takes"),
        (f"call layer.onnx {INPUTS} -i x=x.npy", 1, "--input names `x` twice"),
        ("call layer.onnx -i x=mask.npy -i mask=mask.npy", 1, "`x` is float32[5, 1], but must be float32[rows, 4]"),
        ("call layer.onnx -i x=absent.npy", 1, "argument `x`: absent.npy"),
        ("call layer.onnx -i x.npy", 2, "name of an argument"),
        ("call layer.onnx --function step", 1, "must be one of: main"),
        (f"call layer.onnx {INPUTS} --json", 2, "--output"),
        (f"call layer.onnx {INPUTS} -o x.npy", 1, "x.npy"),
        (f"call layer.onnx {INPUTS} --parameters layer=other.safetensors", 1, 'has the key "v"'),
        (f"call layer.onnx {INPUTS} --parameters model=double.safetensors", 1, 'but the module\'s is "layer"'),
        (f"call layer.onnx {INPUTS} --context 8", 1, "context is for language models"),
        ("call models/absent.onnx", 1, "is no file or folder"),
        ("run layer.onnx Hello", 1, "is an ONNX model"),
        ("explain layer.onnx --shape x=2by4", 2, "such as 1x16"),
        ("explain layer.onnx --shape x=2x5", 1, "`x` is float32[2, 5]"),
        ("explain layer.onnx --shape x=99999999999x4", 1, "a made-up argument has at most"),
        ("explain layer.onnx --shape x=5x4 -i x=x.npy", 1, "both --input and --shape"),
    ],
)
def test_mistakes_are_named(hotshoe, line, status, message):
    error = hotshoe(line, status)
    assert error.startswith("error: ") and message in error


@pytest.mark.parametrize(
    "flags, rows, values", [("", 1, "ones"), ("--shape x=7x4", 7, "ones"), ("-i x=x.npy", 5, "file")]
)
def test_explain_makes_up_what_is_not_given(hotshoe, flags, rows, values):
    report = json.loads(hotshoe(f"explain layer.onnx --json --threads 1 {flags}"))
    arguments = [(argument["shape"], argument["values"]) for argument in report["arguments"]]
    assert arguments == [([rows, 4], values), ([rows, 1], "ones")]
    assert report["options"].items() >= {"driver": "cpu", "threads": 1, "fuse": True, "weights": "as stored"}.items()
    (graph,) = report["graphs"]
    assert any(op["kind"] == "matmul" and f"float32[{rows}, 3]" in op["text"] for op in graph["ops"])
    assert sum(kind["ops"] for kind in report["kinds"]) == len(graph["ops"])
    assert sum(op["seconds"] for op in graph["ops"]) <= report["seconds"]


def test_a_language_model_is_called_and_explained(hotshoe, tmp_path):
    model, ids = make_model(), token_ids(40)
    save_folder(model, tmp_path / "tiny")
    np.save(tmp_path / "ids.npy", np.array(ids, np.int32))
    hotshoe("call tiny -i token_ids=ids.npy -o out --kv-cache float32 --prefill-chunk 16")
    assert relative_error(np.load(tmp_path / "out/logits.npy"), reference_logits(model, ids)) < 1e-4

    lines = [line.split() for line in hotshoe("explain tiny --shape token_ids=9 --weights q8_0").splitlines()]
    assert lines[0][0] == "tiny.main(token_ids:"
    assert ["weights", "q8_0"] in lines and ["token_ids", "int32", "[9]", "ones"] in lines
    assert ["paged_attention", str(model.config.num_hidden_layers)] in [line[:2] for line in lines]
    assert ["gated_matmul", "2"] in [line[:2] for line in lines]
    unfused = {kind["kind"]: kind["ops"] for kind in json.loads(hotshoe("explain tiny --fuse false --json"))["kinds"]}
    assert "gated_matmul" not in unfused and (unfused["matmul"], unfused["gate"]) == (2 * 7 + 1, 2)
    assert json.loads(hotshoe("explain tiny --function step --json"))["arguments"][0]["values"] == "zeros"


def test_one_onnx_file_is_fetched_with_its_external_data(hotshoe, tmp_path):
    (folder := tmp_path / "repository/onnx").mkdir(parents=True)
    save_layer(folder / "model.onnx", save_as_external_data=True, location="model.onnx_data", size_threshold=0)
    save_layer(folder / "model_int8.onnx")
    hub = MockHub()
    try:
        hub.publish("owner/layer", folder.parent)
        for name in ["owner/layer", "owner/layer:absent.onnx"]:
            assert "owner/layer:onnx/model.onnx, owner/layer:onnx/model_int8" in hotshoe(
                f"call {name}", 1, HF_ENDPOINT=hub.url
            )
        line = f"call owner/layer:onnx/model.onnx {INPUTS} -o out"
        hotshoe(line, HF_ENDPOINT=hub.url)
        assert hub.downloaded() == ["onnx/model.onnx", "onnx/model.onnx_data"]
    finally:
        hub.close()
    hotshoe(f"{line} --parameters model=double.safetensors")
    np.testing.assert_allclose(np.load(tmp_path / "out/y.npy"), 2 * X @ W, atol=1e-5)
