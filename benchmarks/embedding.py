"""Races Hotshoe against ONNX Runtime at embedding texts of mixed length with all-MiniLM-L6-v2, from text to vectors.

ONNX Runtime gets its texts sorted by length, in batches of the size that is quickest here. Exits with status 1 if
the vectors disagree, or if the time grows faster than the input.
"""

import os
from functools import partial

import hotshoe as hs
import huggingface_hub
import numpy as np
import onnxruntime
import tokenizers
from duel import PRECISIONS, Table, flags
from numpy.typing import NDArray
from onnx_files import onnx_file
from samples import passages
from timing import best_times

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
EXPORTS = {"float32": "minilm", "int8": "minilm-int8"}
LIMIT = 256
BATCH_SIZES = [1, 2, 4, 8, 16, 32, 64]
Vectors = NDArray[np.float32]


class OnnxRuntime:
    def __init__(self, precision: str, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        path = onnx_file(EXPORTS[precision])
        self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self.tokenizer = tokenizers.Tokenizer.from_file(huggingface_hub.hf_hub_download(MODEL, "tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(LIMIT)

    def embed(self, texts: list[str], batch_size: int) -> Vectors:
        rows = [encoding.ids for encoding in self.tokenizer.encode_batch_fast(texts)]
        order = np.argsort([len(row) for row in rows])
        batches = [[rows[index] for index in order[at : at + batch_size]] for at in range(0, len(rows), batch_size)]
        sums = np.concatenate([self._summed_states(batch) for batch in batches])[np.argsort(order)]
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))

    def best_batch_size(self, texts: list[str]) -> int:
        """Tries each size on the same three runs of texts, which are as alike in length as a real batch's."""
        ordered, run = sorted(texts, key=len), min(BATCH_SIZES[-1], len(texts) // 3)
        starts = [(len(texts) - run) * share // 100 for share in (20, 50, 80)]
        runs = [ordered[start : start + run] for start in starts]

        def trial(size: int) -> object:
            return [self.embed(run, size) for run in runs]

        times = best_times([partial(trial, size) for size in BATCH_SIZES], rounds=2)
        return BATCH_SIZES[times.index(min(times))]

    def _summed_states(self, rows: list[list[int]]) -> Vectors:
        ids = np.array([row + [0] * (len(rows[-1]) - len(row)) for row in rows])
        mask = (np.arange(ids.shape[1]) < np.array([[len(row)] for row in rows])).astype(np.int64)
        states = self.session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
        return np.asarray(mask[:, None].astype(np.float32) @ states)[:, 0]


def check_vectors(table: Table, precision: str, ours: Vectors, theirs: Vectors, exact: Vectors) -> None:
    if precision == "float32":
        difference = np.abs(ours - theirs).max()
        table.check(difference < 1e-3, f"float32: the vectors differ by at most {difference:.1e}")
    else:
        mine, peers = ((vectors * exact).sum(axis=1).mean() for vectors in (ours, theirs))
        table.check(mine > 0.99, f"{precision}: the mean cosine to float32 is {mine:.4f}, and the peer's {peers:.4f}")


def main() -> None:
    arguments = flags(__doc__).parse_args()
    os.environ["RAYON_NUM_THREADS"] = str(arguments.threads)  # The peer's tokenizer.
    texts = passages(200 if arguments.quick else 1000)
    tenth = sorted(texts, key=len)[5::10]
    exact = OnnxRuntime("float32", arguments.threads).embed(tenth, 1)

    table = Table("ONNX Runtime", onnxruntime.__version__, arguments.threads)
    for precision in arguments.precisions:
        peer = OnnxRuntime(precision, arguments.threads)
        size = peer.best_batch_size(texts)
        with hs.Encoder(MODEL, threads=arguments.threads, weights=PRECISIONS[precision]["weights"]) as encoder:
            ours = partial(encoder.embed, truncate=True)
            check_vectors(table, precision, np.asarray(ours(tenth)), peer.embed(tenth, size), exact)
            labels = [MODEL.split("/")[1], precision, f"{len(texts):,} texts; the peer's batches hold {size}"]
            table.race(labels, partial(ours, texts), partial(peer.embed, texts, size), arguments.rounds)
            if not arguments.quick:
                label = f"{precision}: {len(tenth)} and {len(texts):,} texts"
                table.check_scaling(label, partial(ours, tenth), partial(ours, texts), rounds=2)
    table.finish()


if __name__ == "__main__":
    main()
