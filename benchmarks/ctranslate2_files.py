"""Makes the CTranslate2 models that the comparisons run on, with its own converter."""

import os
import sys
import tempfile
from pathlib import Path

FOLDER = Path(os.environ.get("HOTSHOE_PEERS", Path.home() / ".cache" / "hotshoe-peers")) / "ctranslate2"


def ctranslate2_folder(model: str) -> str:
    """The conversion of a hub model, made on first use. It is in float32, and is quantized as it loads."""
    path = FOLDER / model.replace("/", "--")
    if not path.exists():
        import ctranslate2

        print(f"making {path}", file=sys.stderr)
        FOLDER.mkdir(parents=True, exist_ok=True)
        copied = ["tokenizer.json", *(["preprocessor_config.json"] if "whisper" in model else [])]
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            partial = Path(scratch) / path.name
            ctranslate2.converters.TransformersConverter(model, copy_files=copied).convert(str(partial))
            partial.rename(path)
    return str(path)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        print(ctranslate2_folder(name))
