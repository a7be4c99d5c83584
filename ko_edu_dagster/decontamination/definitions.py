"""Ready definitions of Korean evaluation sets, by name."""

from dataclasses import dataclass

from ko_edu_dagster.sources.source import Source


@dataclass(frozen=True)
class EvaluationSetDefinition:
    path: str
    layouts: tuple[tuple[str, ...], ...]
    """The columns that make up an item, in each layout of the set. A file is read by the first that fits."""


@dataclass(frozen=True)
class EvaluationSet:
    name: str
    source: Source
    """`source.text` names the columns of an item; if it is empty, the layouts of `get_layouts` are tried."""

    def get_layouts(self) -> tuple[tuple[str, ...], ...]:
        """Return the layouts of the ready definition of this name, else all of several columns; lastly `text`."""
        if self.name in DEFINITIONS:
            return (*DEFINITIONS[self.name].layouts, ("text",))
        return (*(layout for each in DEFINITIONS.values() for layout in each.layouts if len(layout) > 1), ("text",))


DEFINITIONS = {
    "kmmlu": EvaluationSetDefinition(
        "hf://datasets/HAERAE-HUB/KMMLU/data/*-test.csv", (("question", "A", "B", "C", "D"),)
    ),
    # `query` holds the instruction, the question and the options.
    "haerae": EvaluationSetDefinition("hf://datasets/HAERAE-HUB/HAE_RAE_BENCH_1.1/data/*.parquet", (("query",),)),
    "click": EvaluationSetDefinition(
        "hf://datasets/EunsuKim/CLIcK/Dataset/**/*.json",
        (("paragraph", "question", "choices"), ("question", "choices")),
    ),
    "kobest": EvaluationSetDefinition(
        "hf://datasets/skt/kobest_v1/*/test.jsonl",
        (
            ("paragraph", "question"),
            ("premise", "alternative_1", "alternative_2"),
            ("context", "ending_1", "ending_2", "ending_3", "ending_4"),
            ("context_1", "context_2"),
            # The TSV files of BoolQ, COPA and HellaSwag.
            ("Text", "Question"),
            ("sentence", "1", "2"),
            ("context", "choice1", "choice2", "choice3", "choice4"),
            ("sentence",),
        ),
    ),
    "korquad": EvaluationSetDefinition(
        "hf://datasets/KorQuAD/squad_kor_v1/squad_kor_v1/validation-*.parquet",
        (("context", "question"), ("paragraphs.context", "paragraphs.qas.question")),
    ),
}
