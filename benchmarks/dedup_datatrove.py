"""datatrove's four MinHash stages for Korean, with FineWeb's settings: `python dedup_datatrove.py CORPUS -o OUTPUT`.

It runs in datatrove's own environment, so it imports nothing of ours.
"""

import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup.minhash import (
    MinhashConfig,
    MinhashDedupBuckets,
    MinhashDedupCluster,
    MinhashDedupFilter,
    MinhashDedupSignature,
)
from datatrove.pipeline.readers import ParquetReader
from datatrove.pipeline.writers import ParquetWriter
from datatrove.utils.typeshelper import Languages


def run_stages(corpus: str, output: str) -> None:
    config = MinhashConfig()
    signatures, buckets, removed = (f"{output}/{name}" for name in ("signatures", "buckets", "removed"))
    stages = [
        ([ParquetReader(corpus), MinhashDedupSignature(signatures, config, Languages.korean)], 1),
        ([MinhashDedupBuckets(signatures, buckets, config=config)], config.num_buckets),
        ([MinhashDedupCluster(buckets, removed, config)], 1),
        ([ParquetReader(corpus), MinhashDedupFilter(removed), ParquetWriter(output, "kept.parquet")], 1),
    ]
    for stage_index, (pipeline, tasks) in enumerate(stages):
        LocalPipelineExecutor(pipeline, tasks=tasks, workers=1, logging_dir=f"{output}/logs/{stage_index}").run()


if __name__ == "__main__":
    run_stages(sys.argv[1], sys.argv[3])
