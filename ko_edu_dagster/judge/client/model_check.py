"""Reject a reply that names another model than the configured one."""

import re
from collections.abc import Iterable
from typing import Any

from ko_edu_dagster.judge.judgement import JudgeFaultError
from ko_edu_dagster.judge.settings import JudgeSettings

_SNAPSHOT_SUFFIX = r"[-@](\d{4}-\d\d-\d\d|\d{8}|\d{3,4})"


def get_model_spellings(model: str) -> tuple[str, ...]:
    """Return the names under which a server may list `model`: Ollama appends a tag, and Gemini adds a prefix."""
    return model, f"{model}:latest", f"models/{model}"


class ModelCheck:
    """The model names that the server at `url` may give in its replies to the judge in `settings`."""

    def __init__(self, settings: JudgeSettings, url: str) -> None:
        self._model, self._url = settings.model, url
        short_name = settings.model.removesuffix(":latest").removeprefix("models/")
        self._accepted_names = {*get_model_spellings(short_name), settings.model, *settings.model_aliases}
        self._snapshot_pattern: str | None = re.escape(short_name.removesuffix("-latest")) + _SNAPSHOT_SUFFIX

    def add_aliases(self, names: Iterable[str]) -> None:
        """Accept `names` too. vLLM replies with the first of a model's served names, whichever was requested."""
        self._accepted_names.update(names)

    def check_reply(self, reply: Any) -> None:
        """Raise `JudgeFaultError` if `reply` names another model. A reply without a model name passes."""
        name = reply.get("model") if isinstance(reply, dict) else None
        if not name or str(name) in self._accepted_names:
            return
        if self._snapshot_pattern and re.fullmatch(self._snapshot_pattern, str(name)):
            # Hosted APIs resolve a name to a dated snapshot. Only the first one is accepted.
            self._accepted_names.add(name)
            self._snapshot_pattern = None
            return
        raise JudgeFaultError(
            f"The server at {self._url} replied as the model {name!r:.200}, but model in [judge] is {self._model!r}. "
            "No such reply was stored. Serve the configured model and run again, or, if both names mean the same "
            "weights, add the server's name to model_aliases in [judge]."
        )
