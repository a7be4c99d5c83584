"""The layouts of the ten sources of the `ko-edu-500k` preset, filled with generated text."""

import json

import pyarrow as pa
import pyarrow.parquet as pq

from tests.fakes.generated_text import generate_document


def encode_json_lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()


def encode_parquet(rows, row_group_size=10):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(rows), sink, row_group_size=row_group_size)
    return sink.getvalue().to_pybytes()


def encode_arrow(rows, batch_rows=10):
    """The stream format, which `save_to_disk` writes and which has no index of its batches."""
    sink, table = pa.BufferOutputStream(), pa.Table.from_pylist(rows)
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table, max_chunksize=batch_rows)
    return sink.getvalue().to_pybytes()


def make_state_file(names):
    return json.dumps({"_data_files": [{"filename": name} for name in names], "_split": "train"}).encode()


def make_card(**configs):
    """A card whose header declares, for each config, a glob for each split."""
    declared = [
        {"config_name": name, "data_files": [{"split": split, "path": glob} for split, glob in splits.items()]}
        for name, splits in configs.items()
    ]
    return f"---\nlanguage: [ko]\nconfigs: {json.dumps(declared)}\n---\n# A data set\n".encode()


def add_preset_sources(hub, row_count=200, fineweb_shard_count=12):
    """Add about `row_count` rows to each source. The FineWeb-2 shard names keep the real total of 502."""

    def make_shards(names, encode, make_row):
        shard_size = -(-row_count // len(names))
        return {
            name: encode(
                [
                    make_row(row_index, generate_document(f"{names[0]}:{make_row.__name__}:{row_index}"))
                    for row_index in range(shard_index * shard_size, (shard_index + 1) * shard_size)
                ]
            )
            for shard_index, name in enumerate(names)
        }

    def make_shard_names(count, split="train"):
        return [f"data/{split}-{shard_index:05}-of-{count:05}.parquet" for shard_index in range(count)]

    def make_title(text):
        return " ".join(text.split()[-4:])

    def make_fineweb_row(row_index, text):
        return {
            "text": text,
            "id": f"<urn:uuid:{row_index:032x}>",
            "dump": "CC-MAIN-2013-20",
            "url": f"http://example.com/{row_index}",
        }

    def make_webtext_row(row_index, text):
        return {"text": text, "source": "oscar2201", "token_count": len(text), "__index_level_0__": row_index}

    def make_crawl_row(row_index, text):
        return {"url": f"https://example.org/{row_index}", "text": text}

    def make_abstract_row(row_index, text):
        row = {
            "id": f"ART{row_index:09}",
            "title_ko": make_title(text),
            "abstract_ko": "" if row_index % 7 == 3 else text,
        }
        nested = {
            "authors": [{"name": "저자", "affiliation": None if row_index % 2 else "대학"}],
            "year": (2020, "2020")[row_index % 2],
        }
        return (
            {"id": row["id"], "title_en": "No Korean text"}
            if row_index % 20 == 9
            else row | (nested if row_index % 3 else {})
        )

    def make_review_row(row_index, text):
        return {"label": row_index % 2, "title": make_title(text), "content": text, "data_index_by_user": row_index}

    def make_filing_row(row_index, text):
        return {
            "rcept_no": f"2024031500{row_index // 4:04}",
            "file": "main.xml",
            "section": "개요",
            "chunk": row_index % 4,
            "text": text,
        }

    def make_article_row(row_index, text):
        return {
            "mst": str(250000 + row_index // 10),
            "조문번호": str(row_index % 10 + 1),
            "text": f"제{row_index % 10 + 1}조 {text}",
        }

    def make_search_row(row_index, text):
        return {"text": text}

    def make_post_row(row_index, text):
        return {"text": text, "license": "by" if row_index < row_count * 0.18 else "by-nc-nd"}

    def make_petition_row(row_index, text):
        return {
            "category": "기타",
            "content": text,
            "num_agree": row_index,
            "petition_idx": str(21 + row_index),
            "title": make_title(text),
        }

    plain_card = {"README.md": b"---\nlanguage:\n- ko\n---\n# A data set\n"}
    train_card = {"README.md": make_card(default={"train": "data/train-*"})}
    arrow_shard_names = [f"data-{shard_index:05}-of-00502.arrow" for shard_index in range(fineweb_shard_count)]
    petition_file_names = [f"data/petitions_2018-{month:02}.jsonl" for month in range(1, 13)]
    repos = {
        "minpeter/fineweb-2-edu-korean-raw": {
            **make_shards(arrow_shard_names, encode_arrow, make_fineweb_row),
            "data-00000-of-00001.arrow": encode_arrow([make_fineweb_row(-1, "이 파일은 읽으면 안 됩니다.")]),
            "state.json": make_state_file(arrow_shard_names),
            "dataset_info.json": b'{"features": {}}',
        },
        "HAERAE-HUB/KOREAN-WEBTEXT": train_card | make_shards(make_shard_names(18), encode_parquet, make_webtext_row),
        "ddokbaro/KCI_data": make_shards(["kci_articles.jsonl"], encode_json_lines, make_abstract_row),
        "KETI-NLP/kor_amazon_polarity": {
            "README.md": make_card(default={"train": "data/train-*", "test": "data/test-*"}),
            **make_shards(make_shard_names(4), encode_parquet, make_review_row),
            **make_shards(make_shard_names(1, "test"), encode_parquet, make_review_row),
        },
        "chaannwooff/Dartdoc": make_shards(
            [f"data/dart_{shard_index:04}.jsonl" for shard_index in range(3)], encode_json_lines, make_filing_row
        ),
        "minpeter/geulgyeol-blog-korean": train_card | make_shards(make_shard_names(5), encode_parquet, make_post_row),
        "heegyu/korean-petitions": make_shards(petition_file_names, encode_json_lines, make_petition_row),
        # The file names or extensions of these three are unverified.
        "chaannwooff/CC-korean": make_shards(
            [f"CC-MAIN-{dump}/0.jsonl" for dump in ("2025-05", "2026-12")], encode_json_lines, make_crawl_row
        ),
        "chaannwooff/Korean_law": make_shards(
            [f"law_ko_{shard_index:04}.jsonl" for shard_index in range(9)], encode_json_lines, make_article_row
        ),
        "chaannwooff/korean-web2": make_shards(
            ["web_0000.jsonl", "web_0001.jsonl"], encode_json_lines, make_search_row
        ),
    }
    for name, files in repos.items():
        hub.add(name, plain_card | files)
    hub.renamed["KETI-AIR/kor_amazon_polarity"] = "KETI-NLP/kor_amazon_polarity"
