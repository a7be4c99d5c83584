"""Audit every configured server on the edge cases, before GPU hours are spent."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.audit_criteria import AuditAnswers, AuditResult, evaluate_audit
from ko_edu_dagster.judge.audit_store import AuditStore
from ko_edu_dagster.judge.builtin import judge_with_builtin
from ko_edu_dagster.judge.client.endpoint_factory import make_endpoint_factory
from ko_edu_dagster.judge.client.server_monitor import request_audit_answers
from ko_edu_dagster.judge.client.server_session import ServerSession
from ko_edu_dagster.judge.edge_cases import EdgeCase, load_edge_cases
from ko_edu_dagster.judge.endpoint import Endpoint, EndpointFactory
from ko_edu_dagster.judge.judgement import JudgeFaultError, RequestStatistics
from ko_edu_dagster.judge.protocols.factory import prepare_protocols
from ko_edu_dagster.judge.rubric import load_rubric
from ko_edu_dagster.judge.settings import JudgeSettings
from ko_edu_dagster.utils.asyncio_bridge import run_loop
from ko_edu_dagster.utils.progress import log

_MIN_READOUT_SHARE = 0.8


async def _request_from_all_servers(
    settings: JudgeSettings, endpoints: Sequence[Endpoint], cases: Sequence[EdgeCase]
) -> dict[str, AuditAnswers]:
    """Return the answers of each reachable server, by URL."""
    protocols = prepare_protocols(settings, load_rubric(settings))

    async def request_answers(endpoint: Endpoint) -> AuditAnswers | KoEduError:
        session = ServerSession(endpoint, settings, protocols, RequestStatistics())
        try:
            await session.wait_until_ready()
            return await request_audit_answers(session, cases)
        except JudgeFaultError:
            raise
        except KoEduError as error:
            return error
        finally:
            await session.close()

    results = await asyncio.gather(*map(request_answers, endpoints))
    errors = [str(result) for result in results if isinstance(result, KoEduError)]
    if len(errors) == len(results):
        raise KoEduError("\n".join(errors))
    for error in errors:
        log.warning(f"Continuing with the other servers; this one will be audited before it labels. {error}")
    pairs = zip(endpoints, results, strict=True)
    return {endpoint.url: result for endpoint, result in pairs if not isinstance(result, KoEduError)}


def _log_warnings(settings: JudgeSettings, result: AuditResult) -> None:
    readout_count, case_count = result.summary["read_out"], result.summary["cases"]
    if not result.summary["labelled"]:
        rubric_name = load_rubric(settings).name
        log.warning(f"The audit has no expected scores for the rubric {rubric_name}. Set edge_cases in [judge].")
    if 0 < readout_count < _MIN_READOUT_SHARE * case_count:
        log.warning(
            f"Only {readout_count} of {case_count} edge cases could be read out; the others were requested twice. "
            'mode = "generate" in [judge] may be faster with this model.'
        )
    elif readout_count and not result.summary["readout_against_generate"]:
        log.warning("Too few freely generated answers were valid JSON to compare readout with free generation.")


def run_audit(settings: JudgeSettings, cache_directory: Path, *, connect: EndpointFactory | None = None) -> AuditResult:
    """Audit each reachable server, unless the judge has already passed.

    Args:
        settings: The judge.
        cache_directory: The project's `judgements/` directory, which stores passed audits.
        connect: Opens the endpoints; default: those in `settings`.

    Returns:
        The result of the first server that fails, or else that of the judge's reference answers.
    """
    if settings.kind == "builtin":
        cases = load_edge_cases(settings)
        judgements = judge_with_builtin([case.judged_text for case in cases])
        return evaluate_audit(settings, cases, {"configured": list(judgements), "generated": None})

    store = AuditStore(settings, cache_directory)
    if (reference := store.get_reference()) is None:
        with (connect or make_endpoint_factory(settings))() as endpoints:
            answers_by_url = run_loop(_request_from_all_servers(settings, endpoints, store.cases))
        for url, answers in answers_by_url.items():
            if (result := evaluate_audit(settings, store.cases, answers, reference=reference, server_url=url)).failure:
                return result
            reference = reference or answers
        for url, answers in answers_by_url.items():
            store.approve_server(url, answers)
    assert reference
    result = evaluate_audit(settings, store.cases, reference)
    _log_warnings(settings, result)
    return result
