"""`ko-edu decontaminate` beside datatrove: recall on planted items, drops of clean documents, and speed."""

import argparse
import random
import re
import shutil
import tempfile
from pathlib import Path

import polars as pl

from benchmarks.measure import KO_EDU, ProcessCost, measure_command
from ko_edu_dagster.decontamination.definitions import EvaluationSet
from ko_edu_dagster.decontamination.evaluation_sets import read_evaluation_items
from ko_edu_dagster.decontamination.items import segment_items
from ko_edu_dagster.sources.input_names import get_input_names
from ko_edu_dagster.sources.source import Source

PEER_SCRIPT = Path(__file__).with_name("decontamination_datatrove.py")
OPTION_MARKS = (
    "①②③④⑤",
    ["A.", "B.", "C.", "D.", "E."],
    ["(1)", "(2)", "(3)", "(4)", "(5)"],
    ["가.", "나.", "다.", "라.", "마."],
)
QUESTION_ENDINGS = (
    "에 대한 설명으로 옳은 것은?",
    "에 관한 설명으로 옳지 않은 것은?",
    "에 해당하는 것은?",
    "을 모두 고른 것은?",
)


def change_spacing(text: str, rng: random.Random) -> str:
    """Delete half of the spaces and of the punctuation, and insert a space after one character in ten."""
    text = re.sub(r"[ ,.?·]", lambda match: match[0] * rng.randint(0, 1), text)
    return "".join(character + " " * (rng.random() < 0.1) for character in text)


def plant_item(item: str, page: str, rng: random.Random) -> str:
    """Return `page` with `item` in it, under other spacing, and with its options shuffled and marked."""
    question, *options = (change_spacing(line, rng) for line in item.split("\n"))
    rng.shuffle(options)
    marks = rng.choice(OPTION_MARKS)
    lines = [question, *(f"{marks[index % 5]} {option}" for index, option in enumerate(options))]
    position = rng.randint(0, len(page))
    return f"{page[:position]}\n{rng.choice([' ', chr(10)]).join(lines)}\n{page[position:]}"


def generate_items(texts: list[str], item_count: int, rng: random.Random) -> list[str]:
    """Return questions with four options, of random words of `texts`, about as long as KMMLU's."""
    words = [word for text in texts for word in text[:1000].split() if len(word) < 12]

    def make_phrase(max_word_count: int) -> str:
        return " ".join(rng.choices(words, k=rng.randint(1, max_word_count)))

    return [
        "\n".join([make_phrase(25) + rng.choice(QUESTION_ENDINGS), *(make_phrase(12) for _ in range(4))])
        for _ in range(item_count)
    ]


def run_tool(
    peer_python: Path | None, documents: pl.DataFrame, items: list[str], work: Path
) -> tuple[ProcessCost, set[str]]:
    """Return the cost of ko-edu, or of datatrove in `peer_python`, and the ids that it dropped."""
    corpus, item_path, output = work / "corpus", work / "items.parquet", work / "output"
    shutil.rmtree(output, ignore_errors=True)
    corpus.mkdir(exist_ok=True)
    documents.write_parquet(corpus / "documents.parquet", row_group_size=1000)
    pl.DataFrame({"text": items}).write_parquet(item_path)
    ours = [*KO_EDU, "decontaminate", corpus, "--against", item_path, "-o", output]
    cost = measure_command([peer_python, PEER_SCRIPT, corpus, item_path, output] if peer_python else ours)
    kept = {value for path in output.glob("*kept.parquet") for value in pl.read_parquet(path)["id"]}
    return cost, set(documents["id"]) - kept


def main(options: argparse.Namespace, work: Path) -> None:
    rng = random.Random(0)
    pages = pl.read_parquet(options.pages, columns=["id", "text"])
    corpus = pl.concat(
        pl.read_parquet(path, columns=["id", "text"]) for path in sorted(options.corpus.glob("*.parquet"))
    )
    paths = list(map(str, options.evaluation_set))
    sets = [EvaluationSet(name, Source(path)) for name, path in zip(get_input_names(paths), paths, strict=True)]
    items = read_evaluation_items(sets)

    print("Planted items found, and dropped documents by the prefix of their id")
    for (name,), rows in items.group_by("evaluation_set", maintain_order=True):
        texts = rows["text"].to_list()
        sample = rng.sample(texts, min(len(texts), len(pages)))
        planted = pages.head(len(sample)).with_columns(
            text=pl.Series([plant_item(item, page, rng) for item, page in zip(sample, pages["text"], strict=False)])
        )
        documents = pl.concat([planted.with_columns(id="planted-" + pl.col("id")), pages, corpus])
        dropped = run_tool(None, documents, texts, work)[1]
        prefixes = pl.Series("prefix", sorted(dropped)).str.extract("^([^-]*)")
        others = dict(prefixes.filter(prefixes != "planted").value_counts(sort=True).rows())
        too_short = (segment_items(pl.DataFrame({"evaluation_set": name, "text": sample})).lengths == 0).sum()
        line = f"{name}: {(prefixes == 'planted').sum():,} of {len(sample):,}, with {too_short} too short; "
        line += f"clean pages dropped {len(dropped & set(pages['id']))}; corpus {others}"
        if options.peer_python and len(texts) <= 2000:
            line += f"; datatrove finds {len(run_tool(options.peer_python, planted.head(100), texts, work)[1])} of 100"
        print(line, flush=True)

    all_items = items["text"].to_list()
    all_items += generate_items(corpus["text"].to_list(), options.items - len(all_items), rng)
    corpus_bytes, item_bytes = corpus["text"].str.len_bytes().sum(), pl.Series(all_items).str.len_bytes().sum()
    print(f"\n{corpus_bytes / 1e6:.1f} MB of documents against {len(all_items):,} items of {item_bytes / 1e6:.1f} MB")
    cost = min((run_tool(None, corpus, all_items, work)[0] for _ in range(3)), key=lambda each: each.cpu)
    print(f"ko-edu: {cost.cpu:.2f} CPU s, {cost.wall:.2f} s, {cost.peak_mb:.0f} MB")
    if options.peer_python:
        every = options.peer_every
        sample = corpus.gather_every(every)
        start_up = run_tool(options.peer_python, sample.head(1), all_items[:1], work)[0].cpu
        sample_seconds = run_tool(options.peer_python, sample, all_items[::every], work)[0].cpu
        sample_bytes = sample["text"].str.len_bytes().sum() + pl.Series(all_items[::every]).str.len_bytes().sum()
        seconds = start_up + (sample_seconds - start_up) * (corpus_bytes + item_bytes) / sample_bytes
        print(f"datatrove: {sample_seconds:.1f} CPU s on 1 in {every}; {seconds:.0f} with its start-up counted once")
        print(f"ko-edu is {seconds / cost.cpu:.0f} times as fast per CPU second")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, required=True, help="a directory of Parquet files with id and text")
    parser.add_argument("--pages", type=Path, required=True, help="a Parquet file of clean web pages with id and text")
    parser.add_argument("--evaluation-set", type=Path, nargs="+", required=True, help="files in known layouts")
    parser.add_argument("--items", type=int, default=100_000, help="the real items are filled up with generated ones")
    parser.add_argument("--peer-python", type=Path, help="a Python with the packages of benchmarks.dedup.PEER_PACKAGES")
    parser.add_argument(
        "--peer-every", type=int, default=1, metavar="N", help="time datatrove on 1 in N of both inputs"
    )
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args(), Path(scratch))
