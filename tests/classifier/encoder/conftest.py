"""Fixtures for the tests marked `encoder`. They import torch lazily, so that collection works without it."""

import pytest

from ko_edu_dagster.classifier.training import train_classifier
from tests.classifier.examples import make_labelled_rows


@pytest.fixture(scope="session")
def tiny_base_model(tmp_path_factory):
    """A BERT with random weights, three layers and windows of 62 tokens."""
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers
    from transformers import BertConfig, BertForMaskedLM, PreTrainedTokenizerFast

    tokenizer, directory = Tokenizer(models.WordLevel(unk_token="[UNK]")), tmp_path_factory.mktemp("tiny-bert")
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    trainer = trainers.WordLevelTrainer(special_tokens=["[PAD]", "[UNK]"], show_progress=False)
    tokenizer.train_from_iterator((row["text"] for row in make_labelled_rows(50)), trainer)
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="[PAD]", unk_token="[UNK]").save_pretrained(directory)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "max_position_embeddings": 64}
    config = BertConfig(vocab_size=tokenizer.get_vocab_size(), num_hidden_layers=3, **sizes)
    BertForMaskedLM(config).save_pretrained(directory)
    return directory


@pytest.fixture(scope="session")
def train_tiny_encoder(labels_file, tiny_base_model):
    def train(path, **options):
        options = {"base_model": str(tiny_base_model), **options}
        return train_classifier(labels_file, path, kind="encoder", detectors=False, options=options).path

    return train


@pytest.fixture(scope="session")
def encoder_directory(train_tiny_encoder, tmp_path_factory):
    return train_tiny_encoder(tmp_path_factory.mktemp("encoder") / "model")
