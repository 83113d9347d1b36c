"""The crates depend on each other as the table in docs/architecture.md says."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent


def dependencies():
    """What each crate needs outside its tests, on any platform."""
    found = {}
    for path in ROOT.glob("crates/*/Cargo.toml"):
        manifest = tomllib.loads(path.read_text())
        tables = [manifest, *manifest.get("target", {}).values()]
        found[path.parent.name] = {name for table in tables for name in table.get("dependencies", {})}
    del found["suite"]  # It is only tests.
    return found


def test_a_crate_depends_only_on_those_before_it():
    table = (ROOT / "docs/architecture.md").read_text().split("| Crate |")[1].split("\n\n")[0]
    order = [name for row in table.splitlines()[2:] for name in re.findall(r"`(\w+)`", row.split("|")[1])]
    assert sorted(order) == sorted(dependencies())
    for crate, names in dependencies().items():
        ours = {name.removeprefix("hotshoe-") for name in names if name.startswith("hotshoe")}
        assert ours <= set(order[: order.index(crate)]), crate


def test_back_ends_and_the_async_runtime_each_have_one_user():
    def users(name):
        return {crate for crate, names in dependencies().items() if name in names}

    assert users("hotshoe-cpu") == users("hotshoe-gpu") == users("hotshoe-cuda") == {"hotshoe"}
    assert users("tokio") == {"server"}


def test_the_fronts_use_only_the_public_crate():
    for front in ["server", "cli", "python"]:
        assert {name for name in dependencies()[front] if name.startswith("hotshoe-")} <= {
            "hotshoe-server",
            "hotshoe-cli",
        }
