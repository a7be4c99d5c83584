"""What ten times the labels would probably gain, and how long the judge would take to produce them."""

from dataclasses import dataclass
from typing import Any

from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.project.cost_estimate import estimate_judge_rate
from ko_edu_dagster.utils.progress import format_duration


@dataclass(frozen=True)
class LabelForecast:
    kind: str
    curve: dict[str, Any]
    """The `learning_curve` of the classifier's metrics."""
    hours: float
    is_rate_measured: bool

    def __str__(self) -> str:
        current, forecast = self.curve["points"][-1], self.curve["forecast"]
        lowest_gain, highest_gain = forecast["gain_interval"]
        return (
            f"Ten times the labels ({forecast['labels']:,}) would probably raise the Spearman of {self.kind} from "
            f"{current['spearman']:.2f} to {forecast['spearman']:.2f} "
            f"(a gain of {lowest_gain:.2f} to {highest_gain:.2f}), "
            f"and take {format_duration(self.hours * 3600)} more of judging at "
            f"{'the measured' if self.is_rate_measured else 'an assumed'} rate."
        )


def forecast_labels(snapshot: Snapshot) -> LabelForecast | None:
    """Return the forecast of the first fresh classifier that has a learning curve, or None."""
    for partition in snapshot.graph.partitions["classifier"]:
        metadata = snapshot.get_metadata(partition) if snapshot.get_state(partition).fresh else {}
        if curve := metadata.get("metrics", {}).get("learning_curve"):
            documents_per_second, is_measured = estimate_judge_rate(snapshot)
            additional_count = curve["forecast"]["labels"] - curve["points"][-1]["labels"]
            return LabelForecast(partition.source, curve, additional_count / documents_per_second / 3600, is_measured)
    return None
