"""datatrove's n-gram decontamination for Korean: `python decontamination_datatrove.py CORPUS ITEMS OUTPUT`.

It runs in datatrove's own environment, so it imports nothing of ours.
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from datatrove.pipeline.decont.n_grams import NGramsDecontConfig, NGramsDecontFilter, NGramsDecontIndexer
from datatrove.pipeline.readers import ParquetReader
from datatrove.pipeline.writers import ParquetWriter
from datatrove.utils.typeshelper import Languages


def main(corpus_directory: str, item_path: str, output_directory: str) -> None:
    config, index_directory = NGramsDecontConfig(), Path(output_directory, "index")
    index_directory.mkdir(parents=True)
    # `NGramsDecontIndexer.run` also loads lighteval's tasks, which a file of items does not need.
    indexer = object.__new__(NGramsDecontIndexer)
    indexer.__init__(str(index_directory), config=config, language=Languages.korean)
    hashes = {value for text in pq.read_table(item_path)["text"].to_pylist() for value in indexer.compute_hashes(text)}
    np.array(list(hashes), config.hash_config.np_descr).tofile(index_directory / "items.index.hashes")
    # The steps are chained here, because an executor cannot copy a Kiwi that the indexer has loaded.
    kept = NGramsDecontFilter(str(index_directory), config, language=Languages.korean)(
        ParquetReader(corpus_directory)()
    )
    for _ in ParquetWriter(output_directory, "kept.parquet")(kept):
        pass


if __name__ == "__main__":
    main(*sys.argv[1:])
