"""Small labelled corpora: each score draws its sentences from its own mix of shopping and science words."""

import json
from pathlib import Path
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq

import ko_edu_dagster

_SHOPPING_WORDS = (
    "할인 쿠폰 배송 이벤트 주문 후기 당첨 특가 세일 경품",
    "싸게 빨리 완전 진짜 그냥 엄청",
    "샀어요 좋아요 왔어요 받으세요",
)
_SCIENCE_WORDS = (
    "에너지 세포 분자 압력 온도 속도 질량 전류 효소 밀도",
    "점차 일정하게 비례하여 따라서 반대로 결국",
    "변한다 전달한다 보존한다 줄인다",
)


def make_document(label, random):
    def make_sentence():
        nouns, adverbs, verbs = (
            words.split() for words in (_SCIENCE_WORDS if random.random() < label / 4 else _SHOPPING_WORDS)
        )
        subject, owner, direct_object = random.sample(nouns, 3)
        return f"{subject}는 {owner}의 {direct_object}를 {random.choice(adverbs)} {random.choice(verbs)}."

    return " ".join(make_sentence() for _ in range(random.randint(8, 16)))


def make_labelled_rows(count, seed=0, labels=(0, 1, 2, 3, 4)):
    random = Random(seed)
    scores = [labels[row % len(labels)] for row in range(count)]
    return [
        {"id": f"d{row}", "text": make_document(score, random), "quality_score": score, "source": "ab"[row % 2]}
        for row, score in enumerate(scores)
    ]


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    else:
        path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")
    return path


def read_rows(path):
    if path.is_dir():
        return [row for part in sorted(path.glob("part-*.parquet")) for row in read_rows(part)]
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def get_column(rows, name):
    return [row[name] for row in rows]


def read_demo_texts(*intended_scores):
    directory = Path(ko_edu_dagster.__file__).parent / "project" / "presets" / "demo"
    rows = [row for path in sorted(directory.glob("*.jsonl")) for row in read_rows(path)]
    return [row["text"] for row in rows if row["intended_score"] in intended_scores]
