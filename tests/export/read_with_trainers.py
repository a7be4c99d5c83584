"""Write the documents of ROOT/FORMAT as JSON, as each trainer's own reader sees them: `python THIS ROOT OUTPUT`.

It runs in the environment that `.ci/install-trainer-readers` builds, so it imports nothing of ours.
"""

import json
import sys
from pathlib import Path


def read_megatron(directory):
    from megatron.core.datasets.indexed_dataset import IndexedDataset

    for path in sorted(directory.glob("*.idx")):
        dataset = IndexedDataset(str(path.with_suffix("")))
        assert dataset.document_indices.tolist() == list(range(len(dataset) + 1))
        yield from (dataset[index].tolist() for index in range(len(dataset)))


def read_nanotron(directory):
    from datatrove.pipeline.tokens.merger import load_doc_ends
    from datatrove.utils.dataset import DatatroveFileDataset, DatatroveFolderDataset

    token_count = 0
    for path in sorted(directory.glob("*.ds")):
        header, length, _ = Path(f"{path}.metadata").read_text().split("\n")
        token_size = int(header.rpartition("|")[2])
        ids = DatatroveFileDataset(str(path), int(length) - 1, token_size)[0]["input_ids"].tolist()
        with Path(f"{path}.index").open("rb") as file:
            ends = load_doc_ends(file).tolist()
        yield from (ids[start:end] for start, end in zip([0, *ends], ends, strict=False))
        token_count += len(ids)
    assert len(DatatroveFolderDataset(str(directory), 0, token_size=token_size)) == token_count


def read_table(directory, output_format):
    from datatrove.pipeline.readers import JsonlReader, ParquetReader

    reader = {"jsonl": JsonlReader, "parquet": ParquetReader}[output_format]
    return (document.metadata["input_ids"] for document in reader(str(directory), glob_pattern="shard-*")())


if __name__ == "__main__":
    root = Path(sys.argv[1])
    readers = {"megatron": read_megatron, "nanotron": read_nanotron}
    documents = {
        path.name: list(readers[path.name](path) if path.name in readers else read_table(path, path.name))
        for path in root.iterdir()
    }
    Path(sys.argv[2]).write_text(json.dumps(documents))
