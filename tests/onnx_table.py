"""Sums up the node suite by operator, for scripts/onnx-operators and for the table in the docs."""

import collections
import re
import sys

import onnx
import onnx_suite

PAGE = onnx_suite.ROOT / "docs" / "onnx-operators.md"
MARK = "<!-- scripts/onnx-operators writes the rest of this page. -->\n"


def operator(name):
    """The operator that a case tests. An expanded case spells out the function of the case that it is named after."""
    cases = onnx_suite.cases()
    nodes = cases.get(re.sub(r"_expanded(_ver\d+)?$", "", name), cases[name]).model.graph.node
    tested = [node for node in nodes if node.op_type != "Constant"] or nodes
    node = next((node for node in tested if node.op_type.startswith("Sequence")), tested[-1])
    return f"{node.domain}.{node.op_type}".lstrip(".")


def by_operator(names):
    groups = collections.defaultdict(list)
    for name in names:
        groups[operator(name)].append(name)
    return sorted(groups.items(), key=lambda group: group[0].lower())


def causes(reason):
    """A refusal's message without the names of nodes and values."""
    if "these operators are not supported: " in reason:
        return reason.rpartition(": ")[2].split(", ")
    found = re.search(r"element type (\w+) is not|(\w+) types are not|is (u?int[24]), which", reason)
    return [found[found.lastindex] if found else reason.rpartition(": ")[2].replace(" is not supported", "")]


def table():
    rows, total = [], 0
    for name, cases in by_operator(onnx_suite.cases()):
        reasons = [reason for case in cases if (reason := onnx_suite.refusal(case))]
        missing = sorted({"the operator" if it == name else it for reason in reasons for it in causes(reason)})
        total += len(cases) - len(reasons)
        rows.append(f"| {name} | {len(cases) - len(reasons)} | {len(reasons) or ''} | {', '.join(missing)} |")
    version = ".".join(onnx.__version__.split(".")[:2])
    summary = f"Of the {len(onnx_suite.cases()):,} cases in onnx {version}, {total:,} pass. The others are refused."
    return "\n".join(
        [
            "",
            "## The node suite",
            "",
            summary,
            "",
            "| Operator | Pass | Refused | For lack of |",
            "|---|--:|--:|---|",
            *rows,
            "",
        ]
    )


def untested():
    """The operators in the importer's tables that no case uses, by domain."""
    source = "".join(path.read_text() for path in (onnx_suite.ROOT / "crates/onnx/src/operators").rglob("*.rs"))
    names = set(re.findall(r'Operator::\w+\(\s*"([\w.]+)"', source))
    names -= {name for name, _ in by_operator(onnx_suite.cases())}
    domains = collections.defaultdict(list)
    for domain, _, name in (name.rpartition(".") for name in sorted(names)):
        domains[domain or "ai.onnx"].append(name)
    rows = [f"| {domain} | {', '.join(names)} |" for domain, names in sorted(domains.items())]
    return "\n".join(
        ["", "## Supported, with no case of their own", "", "| Domain | Operators |", "|---|---|", *rows, ""]
    )


def page():
    """What the page should hold."""
    return PAGE.read_text().partition(MARK)[0] + MARK + untested() + table()


def main(words):
    totals = collections.Counter()
    selected = [name for name in onnx_suite.cases() if not words or any(word in name for word in words)]
    for name, cases in by_operator(selected):
        counts, notes = collections.Counter(), collections.defaultdict(list)
        for case in cases:
            try:
                reason = onnx_suite.refusal(case)
                outcome, note = ("refused", ", ".join(causes(reason))) if reason else ("pass", None)
            except Exception as error:
                outcome, note = "FAIL", f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
            counts[outcome] += 1
            if note:
                notes[f"{outcome}: {note}"].append(case)
        print(f"{name}: {tally(counts)}")
        for note, names in notes.items():
            print(f"    {note} ({names[0]}{f' and {len(names) - 1} more' if names[1:] else ''})")
        totals += counts
    print(f"in all: {tally(totals)}")
    if not words and not totals["FAIL"]:
        PAGE.write_text(page())
    return 1 if totals["FAIL"] else 0


def tally(counts):
    return ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
