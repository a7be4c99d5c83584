"""Distribute texts over the servers until each text has an outcome."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.audit_store import AuditStore
from ko_edu_dagster.judge.client.server_monitor import ServerMonitor
from ko_edu_dagster.judge.client.server_session import OutageError, OverloadError, ServerSession
from ko_edu_dagster.judge.endpoint import Endpoint
from ko_edu_dagster.judge.fingerprints import Sampling
from ko_edu_dagster.judge.judgement import JudgeFaultError, Judgement, Outcome, RequestStatistics
from ko_edu_dagster.judge.protocols.factory import Protocols
from ko_edu_dagster.judge.settings import JudgeSettings
from ko_edu_dagster.utils.asyncio_bridge import run_in_thread, run_loop
from ko_edu_dagster.utils.progress import Progress, log

_TOKENIZATION_BATCH_SIZE = 256
_MAX_OUTAGES_PER_DOCUMENT = 3


@dataclass
class _Job:
    text_hash: str
    text: str
    token_ids: bytes = b""
    outage_count: int = 0


class RequestScheduler:
    """Run one batch of texts through a shared queue, with `concurrency` workers for each server.

    Args:
        settings: The judge.
        protocols: The result of `prepare_protocols`.
        statistics: Accumulates token counts and request time.
        log_directory: Receives each judgement as it arrives.
        audit_store: See `ServerMonitor`.
        sampling: If given, answers are generated with these parameters.
    """

    def __init__(
        self,
        settings: JudgeSettings,
        protocols: Protocols,
        statistics: RequestStatistics,
        log_directory: Path,
        audit_store: AuditStore | None,
        sampling: Sampling | None,
    ) -> None:
        self._settings, self._protocols, self._statistics = settings, protocols, statistics
        self._log_directory, self._audit_store, self._sampling = log_directory, audit_store, sampling
        self._queue: asyncio.Queue[_Job] = asyncio.Queue()
        self._queue_low, self._finished, self._isolation_lock = asyncio.Event(), asyncio.Event(), asyncio.Lock()
        self._tasks: list[asyncio.Task[None]] = []
        self._error: BaseException | None = None
        self._monitors: list[ServerMonitor] = []
        self._unavailable_messages: list[str] = []
        self._start_time = 0.0

    def judge_texts(
        self, endpoints: Sequence[Endpoint], texts: Mapping[str, str], on_outcome: Callable[[str, Outcome], None]
    ) -> dict[str, Judgement]:
        """Request each of `texts` (by text hash) from `endpoints`, and pass each outcome to `on_outcome`.

        Returns:
            The confirmed judgements. Those of a server that went down before its next check are not among them.
        """
        self._jobs, self._on_outcome = [_Job(text_hash, text) for text_hash, text in texts.items()], on_outcome
        self._progress = Progress(f"Judging with {self._settings.model_name}", len(self._jobs))
        self._tokenize_batch(0)
        run_loop(self._run_tasks(endpoints))
        return {key: value for monitor in self._monitors for key, value in monitor.confirmed_judgements.items()}

    def _tokenize_batch(self, start: int) -> None:
        if self._protocols.readout and not self._sampling:
            jobs = self._jobs[start : start + _TOKENIZATION_BATCH_SIZE]
            encoded = self._protocols.readout.encode_documents([job.text for job in jobs])
            for job, token_ids in zip(jobs, encoded, strict=True):
                job.token_ids = token_ids

    async def _fill_queue(self) -> None:
        """Tokenize the next batch while the servers process the current one."""
        for start in range(0, len(self._jobs), _TOKENIZATION_BATCH_SIZE):
            if start:
                await run_in_thread(partial(self._tokenize_batch, start))
            for job in self._jobs[start : start + _TOKENIZATION_BATCH_SIZE]:
                self._queue.put_nowait(job)
            self._queue_low.clear()
            if self._queue.qsize() > _TOKENIZATION_BATCH_SIZE:
                await self._queue_low.wait()

    def _start_task(self, coroutine: Coroutine[Any, Any, None]) -> None:
        def record_error(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()):
                self._error = self._error or error
                self._finished.set()

        self._tasks.append(asyncio.create_task(coroutine))
        self._tasks[-1].add_done_callback(record_error)

    async def _supervise_server(self, monitor: ServerMonitor) -> None:
        session = monitor.session
        try:
            await session.wait_until_ready()
            await monitor.ensure_audited()
            # Loading a model can take minutes, which must not count towards the measured rate.
            self._start_time = self._start_time or time.monotonic()
            self._start_task(self._run_periodic_checks(monitor))
            for _ in range(session.concurrency):
                self._start_task(self._run_worker(monitor))
            while await session.unavailable.wait():
                await session.wait_until_ready()
                # A check of the restarted server says nothing about its answers before the outage.
                monitor.rotate_log()
        except JudgeFaultError:
            raise
        except KoEduError as error:
            self._unavailable_messages.append(str(error))
            if len(self._unavailable_messages) == len(self._monitors):
                raise KoEduError("\n".join(self._unavailable_messages)) from None
            log.warning(f"Continuing with the other servers. {error}")

    async def _run_periodic_checks(self, monitor: ServerMonitor) -> None:
        while await monitor.check_due.wait():
            await monitor.check_canaries()

    async def _run_final_check(self, monitor: ServerMonitor) -> None:
        await monitor.check_canaries()
        self._pending_check_count -= 1
        if not self._pending_check_count:
            self._finished.set()

    async def _run_worker(self, monitor: ServerMonitor) -> None:
        session = monitor.session
        while await session.available.wait():
            job = await self._queue.get()
            if self._queue.qsize() <= _TOKENIZATION_BATCH_SIZE:
                self._queue_low.set()
            # Documents that were in flight during an outage run one at a time, to identify one that causes it.
            async with self._isolation_lock if job.outage_count else nullcontext():
                outcome = await self._attempt_job(session, job) if session.available.is_set() else None
            if outcome is None:
                self._queue.put_nowait(job)
                continue
            if not isinstance(outcome, str):
                monitor.store_judgement(job.text_hash, job.text, outcome)
            self._on_outcome(job.text_hash, outcome)
            job.token_ids = b""
            self._progress.advance()
            if self._progress.done == len(self._jobs):
                self._pending_check_count = len(self._monitors)
                for other_monitor in self._monitors:
                    self._start_task(self._run_final_check(other_monitor))

    async def _attempt_job(self, session: ServerSession, job: _Job) -> Outcome | None:
        """Return None if `job` must be queued again."""
        try:
            return await session.judge_text(job.text, job.token_ids, sampling=self._sampling)
        except OverloadError:
            return None
        except OutageError:
            job.outage_count += 1
            if job.outage_count < _MAX_OUTAGES_PER_DOCUMENT:
                return None
            return "the server went down each time it was given this document"

    async def _run_tasks(self, endpoints: Sequence[Endpoint]) -> None:
        async with AsyncExitStack() as stack:
            for endpoint in endpoints:
                session = ServerSession(endpoint, self._settings, self._protocols, self._statistics)
                self._monitors.append(ServerMonitor(session, self._log_directory, self._audit_store))
                stack.push_async_callback(self._monitors[-1].close)
            try:
                self._start_task(self._fill_queue())
                for monitor in self._monitors:
                    self._start_task(self._supervise_server(monitor))
                await self._finished.wait()
            finally:
                for task in self._tasks:
                    task.cancel()
                await asyncio.gather(*self._tasks, return_exceptions=True)
        if self._error:
            raise self._error
        self._statistics.seconds += time.monotonic() - self._start_time
