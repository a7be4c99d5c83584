"""Render `ReportData` as one HTML page that needs no network and runs no script."""

import base64
from datetime import UTC, datetime

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ko_edu_dagster.filtering.rule import format_score
from ko_edu_dagster.report import charts, judge_sections, reference_metrics, sections
from ko_edu_dagster.report.data import ReportData
from ko_edu_dagster.report.formatting import format_percent, format_ratio, format_timestamp
from ko_edu_dagster.utils.progress import escape_control_characters


def _escape_output(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return escape_control_characters(value.replace("\r\n", "\n"))
    return value


def _encode_data_uri(svg: str) -> str:
    """Embedding a chart as an image isolates its element ids and styles from those of other charts."""
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"


def create_template_environment(*package_names: str) -> Environment:
    """Return an autoescaping Jinja environment with the templates of `package_names` and of the report."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(name) for name in (*package_names, "ko_edu_dagster.report")]),
        autoescape=True,
        finalize=_escape_output,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "count": "{:,}".format,
        "data_uri": _encode_data_uri,
        "percent": format_percent,
        "ratio": format_ratio,
        "timestamp": format_timestamp,
        "score": format_score,
    }
    return environment


def render_report(data: ReportData) -> str:
    """Return the HTML of the report on `data`, stamped with the current time."""
    modules = {
        "charts": charts,
        "sections": sections,
        "judge_sections": judge_sections,
        "reference_metrics": reference_metrics,
    }
    template = create_template_environment().get_template("report.html")
    return template.render(modules, data=data, built_at=datetime.now(UTC).isoformat())
