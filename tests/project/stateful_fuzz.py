"""A stateful fuzzer: seeded sequences of user actions on a project, with the guarantees checked after every build.

`python -m tests.project.stateful_fuzz FIRST_SEED LAST_SEED [STEPS]` tries many; every tenth also trains and renders.
"""

import random
import re
import shutil
import sys
import tempfile
import traceback
import zlib
from collections import Counter
from contextlib import contextmanager, nullcontext, suppress
from itertools import count
from pathlib import Path
from pprint import pformat
from unittest.mock import patch

import polars as pl
import tomlkit

from ko_edu_dagster.classifier.training import TooFewLabelsError
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.judgement_cache import MAX_ATTEMPTS
from ko_edu_dagster.lineage.trace import trace_documents
from ko_edu_dagster.project.cost_estimate import estimate_workload
from ko_edu_dagster.project.document_counts import collect_warnings, count_documents
from ko_edu_dagster.project.preflight import run_preflight
from ko_edu_dagster.project.status import get_status
from ko_edu_dagster.utils import atomic_write
from ko_edu_dagster.utils.progress import log
from tests.fakes.generated_text import generate_document
from tests.fakes.judge import serve_fake_judge
from tests.fakes.judge_tokenizer import write_tiny_tokenizer
from tests.projects import build_all, read_asset_table, read_filtered, read_split, take_snapshot, write_rows

SOURCE_KEYS = {
    "take": [None, 15, 30, 100],
    "annotate": [None, 0, 10, 20, 100],
    "parts": [None, 2, 3],
    "seed": [None, 1],
    "min_similarity": [None, 0.9, 1],
    "select": [None, "balanced", "uncertain"],
}
TABLE_KEYS = {
    ("judge", "shard_size"): [12, 25, None],
    ("judge", "document_tokens"): [None, 40, 4000],
    ("judge", "rubric"): [None, "three-axis"],
    ("judge", "model"): ["stand-in", "other"],
    ("documents", "mask"): [None, False],
    ("dedup", "fold_numbers"): [None, True],
}
FILTERS = [{"min_score": 1}, {"min_score": 3.9}, {"min_score": 4}, {"top": 0.3}]
OUTPUTS = ("build", "dataset", "filtered", "models", "report.html", ".cache")


class Interruption(BaseException):
    pass


def _set_or_remove(table, key, value):
    table.pop(key, None)
    if value is not None:
        table[key] = value


def _read_split_ids(root, name):
    return set(read_split(root, name)["id"]) if any(root.glob(f"dataset/data/{name}-*")) else set()


def _read_text(path):
    """Omit the build time and the judge's measured rate, which differ between equal builds."""
    return re.sub(
        r'<p id="freshness".*?</p>|and take .*? rate\.|hours=[^,]*,\s*is_rate_measured=\w+',
        "",
        path.read_text(),
        flags=re.DOTALL,
    )


def _read_results(root):
    """Return every output that users read. Files are compared by their rows, since row groups may differ."""
    paths = [path for name in ("dataset", "filtered") for path in (root / name).rglob("*")] + [root / "report.html"]
    result = {
        str(path.relative_to(root)): pl.read_parquet(path).rows() if path.suffix == ".parquet" else _read_text(path)
        for path in paths
        if path.is_file()
    }
    result["directories"] = sorted(path.name for path in (root / "filtered").iterdir())
    for asset, name in (("documents", None), ("deduplicated", None), ("deduplicated", "dropped")):
        result[f"{asset} {name}"] = read_asset_table(root, asset, name).rows()
    return result | {"notes": collect_warnings(take_snapshot(root)), "counts": count_documents(take_snapshot(root))}


class ProjectFuzzer:
    def __init__(self, directory, server, seed):
        self.directory, self.server, self.random = directory, server, random.Random(seed)
        self.root, self.counter, self.action_log = directory / "0" / "project", count(1), []
        self.request_counts, self.test_texts, self.chosen = Counter(), set(), {}
        server.name, server.fault, self.should_refuse = "stand-in", self._record_request, lambda text: False
        judge = server.config | {"retry_seconds": 0, "audit": False, "agreement_sample": 0, "max_failed_share": 0.2}
        self.config = {"judge": judge, "filter": {"model": "builtin"}, "source": []}
        self.append_source()
        self.append_source()

    def _record_request(self, request):
        if request.document and self.should_refuse(request.document):
            return 400
        if request.key in ("content_value", "content") and request.document:
            self.request_counts[self.server.name, request.key, request.document] += 1

    def _generate_records(self):
        """Sample from a small pool, so that sources share duplicates. Ids repeat, and some are missing."""
        records = []
        for number in self.random.sample(range(150), self.random.randint(30, 45)):
            text = generate_document(number, 3 + number % 4) + (" 문의 010-1234-5678" if number % 50 == 0 else "")
            text = self.random.choices([text, f"{text} {self.random.randrange(99)}쪽", " "], [20, 3, 1])[0]
            records.append({"text": text} | ({"id": number % 140} if number % 7 else {}))
        return records

    def _choose_source(self):
        return self.random.choice(self.config["source"])

    def append_source(self):
        name = f"s{next(self.counter)}"
        while any(source["name"] == name for source in self.config["source"]):
            name = f"s{next(self.counter)}"
        write_rows(self.root / "inputs" / f"{name}.jsonl", self._generate_records())
        self.config["source"].append({"name": name, "path": f"inputs/{name}.jsonl"})

    def remove_source(self):
        if len(self.config["source"]) > 1:
            self.config["source"].remove(self._choose_source())

    def rename_source(self):
        """Perhaps to a name that another source once had."""
        unused_names = {f"s{number}" for number in range(1, 5)} - {source["name"] for source in self.config["source"]}
        self._choose_source()["name"] = self.random.choice([*sorted(unused_names), f"r{next(self.counter)}"])

    def reorder_sources(self):
        self.random.shuffle(self.config["source"])

    def edit_input(self):
        path = self.root / self._choose_source()["path"]
        kept = [line for line in path.read_text().splitlines(keepends=True) if self.random.random() < 0.9]
        path.write_text(write_rows(path, self._generate_records()[:5]).read_text() + "".join(kept))

    def set_source_key(self):
        key, source = self.random.choice(list(SOURCE_KEYS)), self._choose_source()
        _set_or_remove(source, key, self.random.choice(SOURCE_KEYS[key]))
        return dict(source)

    def set_table_key(self):
        table, key = self.random.choice(list(TABLE_KEYS))
        _set_or_remove(self.config.setdefault(table, {}), key, self.random.choice(TABLE_KEYS[table, key]))
        return key, self.config[table].get(key)

    def set_filter(self):
        self.config["filter"] = {"model": "builtin"} | self.random.choice(FILTERS)
        return self.config["filter"]

    def _choose_output(self):
        paths = [path for name in OUTPUTS[:-1] for path in (self.root / name, *sorted((self.root / name).rglob("*")))]
        return self.random.choice([path for path in paths if path.exists()] or [self.root / "build"])

    def delete_output(self):
        path = self.random.choice([self._choose_output(), self.root / self.random.choice(OUTPUTS)])
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        return path.relative_to(self.root)

    def corrupt_output(self):
        if (path := self._choose_output()).is_file():
            path.write_bytes(path.read_bytes()[:-9])
        return path.relative_to(self.root)

    def move_project(self):
        (self.directory / str(number := next(self.counter))).mkdir()
        self.root = self.root.rename(self.directory / str(number) / "project")

    def redraw_test(self):
        self._write_config()
        take_snapshot(self.root).project.pins.reset_test_split()
        self.test_texts = set()

    def refuse_documents(self):
        modulus = self.random.choice([2, 25, 25, 10**9])
        self.should_refuse = lambda text: zlib.crc32(text.encode()) % modulus == 0
        return modulus

    def interrupt_build(self):
        """Stops before or after a random rename."""
        remaining_syncs, sync = (
            iter(range(self.random.choice([5, 30, 90]) + self.random.randrange(30))),
            atomic_write.fsync_path,
        )

        def sync_or_stop(path):
            if next(remaining_syncs, None) is None:
                raise Interruption
            sync(path)

        self._write_config()
        with patch.object(atomic_write, "fsync_path", sync_or_stop), suppress(Interruption, KoEduError):
            build_all(self.root, "report")
        # A corrupt file may not have been rebuilt yet.
        with suppress(pl.exceptions.PolarsError):
            assert not _read_split_ids(self.root, "train") & _read_split_ids(self.root, "test")

    def _write_config(self):
        if all(source.get("annotate") == 0 for source in self.config["source"]):
            del self.config["source"][0]["annotate"]
        self.server.name = self.config["judge"]["model"]
        (self.root / "ko-edu.toml").write_text(tomlkit.dumps(self.config))

    def apply_random_changes(self):
        changes = [
            self.append_source,
            self.remove_source,
            self.reorder_sources,
            self.edit_input,
            self.set_filter,
            self.move_project,
        ]
        changes += [self.corrupt_output, self.refuse_documents, self.redraw_test]
        changes += 2 * [self.rename_source, self.delete_output, self.interrupt_build]
        changes += 3 * [self.set_table_key] + 6 * [self.set_source_key]
        for apply_change in self.random.choices(changes, k=self.random.randint(1, 3)):
            self.action_log.append(apply_change.__name__)
            self.action_log[-1] += f" {apply_change() or ''}"

    def build(self):
        self._write_config()
        self.action_log.append("build")
        cost, before = get_status(self.root)["judge"], self.request_counts.total()
        assert all(result.steps for result in trace_documents(text="한다", project=self.root, limit=2).traces)
        try:
            build_all(self.root, "report")
        except KoEduError as error:
            assert "could not be judged" in str(error) or "injected" in str(error)
            self.should_refuse = lambda text: False
            build_all(self.root, "report")
        assert self.request_counts.total() - before <= cost["documents"], cost
        for _ in range(MAX_ATTEMPTS - 1):
            if any(counts.failed for counts in count_documents(take_snapshot(self.root))):
                with suppress(KoEduError):
                    build_all(self.root, "report")
        if take_snapshot(self.root).get_pending():
            self.should_refuse = lambda text: False
            build_all(self.root, "report")
        assert build_all(self.root, "report") == []
        assert not estimate_workload(take_snapshot(self.root)).document_count

    def check_against_clean_build(self):
        """It has the pins and the judgements, and so needs no judge."""
        copy = self.directory / f"copy{next(self.counter)}" / "project"
        shutil.copytree(self.root, copy, ignore=lambda directory, _: OUTPUTS if Path(directory) == self.root else ())
        self.server.name, request_count = "gone", self.server.counts["requests"]
        snapshot = take_snapshot(copy)
        run_preflight(snapshot.project, list(snapshot.graph.edges))
        build_all(copy, "report")
        self.server.name = self.config["judge"]["model"]
        assert self.server.counts["requests"] == request_count
        incremental, from_scratch = _read_results(self.root), _read_results(copy)
        assert not (
            differing := [
                name for name in incremental | from_scratch if incremental.get(name) != from_scratch.get(name)
            ]
        ), differing

    def check_counts_and_splits(self):
        snapshot = take_snapshot(self.root)
        assert max(self.request_counts.values()) == 1
        for source, counts in zip(self.config["source"], count_documents(snapshot), strict=True):
            assert counts.read == counts.rejected + counts.dropped + counts.kept
            assert counts.judged + counts.failed == min(counts.kept, source.get("annotate", counts.kept))
            assert "take" in source or counts.read == len((self.root / source["path"]).read_text().splitlines())
        test = set(read_split(self.root, "test")["text"]) if _read_split_ids(self.root, "test") else set()
        self.test_texts |= test
        assert not _read_split_ids(self.root, "train") or not self.test_texts & set(
            read_split(self.root, "train")["text"]
        )

    def check_samples(self):
        """A sampled document that still exists stays sampled, up to the quota."""
        chosen, kept = (
            read_asset_table(self.root, "annotations")["id"],
            read_asset_table(self.root, "deduplicated")["id"],
        )
        earlier, self.chosen = self.chosen, {}
        for source in self.config["source"]:
            prefix, key = f"{source['name']}:", (source["path"], source.get("select"))
            current, candidates = (
                {name.removeprefix(prefix) for name in ids if name.startswith(prefix)} for ids in (chosen, kept)
            )
            self.chosen[key] = earlier.get(key, set()) | current
            if len(retained := earlier.get(key, set()) & candidates) <= len(current):
                assert retained <= current

    def check_traces(self):
        splits = {name: split for split in ("train", "test") for name in _read_split_ids(self.root, split)}
        dropped, passed = (
            set(read_asset_table(self.root, "deduplicated", "dropped")["id"]),
            set(read_filtered(self.root)["id"]),
        )
        for name in self.random.sample(sorted({*read_asset_table(self.root, "deduplicated")["id"], *dropped}), 3):
            (result,) = trace_documents(name, project=self.root).traces
            values = {key: value for step in result.steps for key, value in step.facts.items()}
            assert (result.id, result.outcome) == (name, "dropped" if name in dropped else "kept")
            assert (values.get("split"), values.get("passed", False)) == (splits.get(name), name in passed)

    def run_steps(self, steps):
        try:
            self.build()
            for _ in range(steps):
                self.check_counts_and_splits()
                self.check_samples()
                self.apply_random_changes()
                self.build()
                self.check_traces()
                self.check_against_clean_build()
            self.check_counts_and_splits()
            self.check_samples()
        except Exception as error:
            error.add_note("\n".join(self.action_log))
            raise


@contextmanager
def skip_slow_steps():
    """Skip training, chart rendering and fsync, which take most of the time. The report is its data as text."""
    with (
        patch("os.fsync"),
        patch("ko_edu_dagster.classifier.training.train_classifier", side_effect=TooFewLabelsError("Left out.")),
        patch("ko_edu_dagster.report.html.render_report", pformat),
    ):
        yield


def run_seeds(first, last, steps=8):
    log.setLevel("ERROR")
    with (
        tempfile.TemporaryDirectory() as root,
        serve_fake_judge(write_tiny_tokenizer(Path(root, "tokenizer"))) as server,
    ):
        for seed in range(first, last + 1):
            with tempfile.TemporaryDirectory() as directory, skip_slow_steps() if seed % 10 else nullcontext():
                try:
                    ProjectFuzzer(Path(directory), server, seed).run_steps(steps)
                    print(f"Seed {seed} passed.", flush=True)
                except Exception:
                    print(f"Seed {seed} failed.\n{traceback.format_exc(-3)}", flush=True)


if __name__ == "__main__":
    run_seeds(*map(int, sys.argv[1:]))
