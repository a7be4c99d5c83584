"""datatrove's `DocumentTokenizer`: `python export_datatrove.py CORPUS OUTPUT TOKENIZER_JSON EOS_TOKEN`.

It runs in datatrove's own environment, so it imports nothing of ours.
"""

import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import ParquetReader
from datatrove.pipeline.tokens.tokenizer import DocumentTokenizer


def main(corpus_directory: str, output_directory: str, tokenizer_path: str, eos_token: str) -> None:
    tokenizer = DocumentTokenizer(output_directory, tokenizer_path, eos_token=eos_token, seed=0)
    LocalPipelineExecutor([ParquetReader(corpus_directory), tokenizer], logging_dir=f"{output_directory}/logs").run()


if __name__ == "__main__":
    main(*sys.argv[1:])
