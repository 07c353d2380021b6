"""The durable job queue, on DBOS: one queue with a partition (a "line") for each key, one schedule, and recovery.

It runs on threads and an event loop of its own, and a process has one at most. Every method blocks.
"""

import asyncio
import json
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Iterable
from datetime import datetime
from typing import Any, NamedTuple

from dbos import DBOS, DBOSClient, Serializer
from sqlalchemy import Connection, text

from agentsd.errors import Superseded, Unavailable
from agentsd.store.postgres import Postgres

_APPLICATION = _QUEUE = "agentsd"
_VERSION = "1"  # Nodes share work while they have the same, so it changes only with the form of a job.
_POLL_SECONDS = 5  # DBOS's poll is dear. It is woken for the work that a node takes in, frees, or finds in `recover`.
_ATTEMPTS = 5  # A job that kills its node must not kill them all for ever.
_KEPT_SECONDS = 60  # A finished job holds a user's words, and is needed only until its outcome is read.
OPEN = ("ENQUEUED", "PENDING")
_ONE_PER_PROCESS = threading.Lock()

# DBOS has no call that joins a transaction of ours, other than to enqueue, so these use its table.
_JOBS = "dbos.workflow_status"
_IN_LINE = text(
    f"SELECT status FROM {_JOBS} WHERE queue_name = '{_QUEUE}' AND queue_partition_key = :line AND status IN {OPEN}"
)
_OPEN_LINES = text(
    f"SELECT queue_partition_key, min(created_at) FROM {_JOBS} WHERE queue_name = '{_QUEUE}' AND status IN {OPEN}"
    " AND starts_with(queue_partition_key, :prefix) GROUP BY queue_partition_key"
)
_CLAIM = text(
    f"SELECT recovery_attempts FROM {_JOBS}"
    " WHERE workflow_uuid = :job AND status = 'PENDING' AND executor_id = :node FOR SHARE"
)
_NOW = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint"
_OURS = "status = 'PENDING' AND executor_id = :node"
_TAKEN_HERE = f"{_OURS} AND owner_xid IS NULL"  # Those that DBOS has started have an owner.
_TAKE = text(
    f"UPDATE {_JOBS} SET status = 'PENDING', executor_id = :node, recovery_attempts = 1, started_at_epoch_ms = {_NOW}"
    " WHERE workflow_uuid = :job"
)
_END = text(
    f"UPDATE {_JOBS} SET status = :status, updated_at = {_NOW}, completed_at = {_NOW}"
    f" WHERE workflow_uuid = :job AND {_TAKEN_HERE}"
    f" RETURNING EXISTS (SELECT FROM {_JOBS} WHERE queue_name = '{_QUEUE}' AND queue_partition_key = :line"
    " AND status = 'ENQUEUED')"
)
_REQUEUE = f"UPDATE {_JOBS} SET status = 'ENQUEUED', owner_xid = NULL, started_at_epoch_ms = NULL"
_PUT_BACK = text(
    f"{_REQUEUE}, recovery_attempts = recovery_attempts - :uncounted"
    f" WHERE workflow_uuid = :job AND {_OURS} AND recovery_attempts = :attempt"
)
_PUT_BACK_TAKEN = text(f"{_REQUEUE} WHERE workflow_uuid = :job AND {_TAKEN_HERE}")
_SURVEY = text(f"""
    SELECT
        ARRAY(
            SELECT DISTINCT executor_id FROM {_JOBS}
            WHERE status = 'PENDING' AND executor_id NOT IN (SELECT id FROM nodes)
        ) AS lost_nodes,
        ARRAY(SELECT workflow_uuid FROM {_JOBS} WHERE {_TAKEN_HERE}) AS taken_here,
        EXISTS (
            SELECT FROM {_JOBS} WHERE queue_name = '{_QUEUE}' AND status IN {OPEN}
            GROUP BY queue_partition_key HAVING every(status = 'ENQUEUED')
        ) AS can_start
""")
_FINISHED = text(f"SELECT workflow_uuid FROM {_JOBS} WHERE status NOT IN {OPEN} AND updated_at < :before LIMIT 5000")

Work = Callable[[str, dict[str, Any]], Awaitable[dict[str, Any]]]


class Ending(NamedTuple):
    """What a node learns as it ends a job."""

    was_ours: bool
    others_wait: bool


class _Json(Serializer):
    """Serializes jobs as JSON. With pickle, whoever can write to the database could run code on every node."""

    def serialize(self, data: Any) -> str:
        return json.dumps(data, default=str)

    def deserialize(self, serialized_data: str) -> Any:
        return json.loads(serialized_data)


class Engine:
    """One node's DBOS instance, which enqueues, runs and recovers jobs."""

    def __init__(self, postgres: Postgres, node: str) -> None:
        self._node, self._connections = node, postgres.plain_engine(2)
        # After a failed connection DBOS sleeps for up to 90 seconds, and takes no work. So it never sees one.
        self._patient = False
        self._its_own = postgres.plain_engine(3, lambda: self._patient)
        self._client = DBOSClient(
            system_database_engine=self._connections,
            serializer=_Json(),
            application_name=_APPLICATION,
            lazy=True,
            retry_connection_errors=False,
        )
        self.running = False  # from the end of `launch` to the beginning of `stop`
        self._has_instance = False
        self._waking = threading.Lock()  # DBOS raises if it is woken while it stops.

    def launch(self, work: Work, ended: Callable[[str, dict[str, Any]], None]) -> None:
        """Starts DBOS, which calls `work` for each job, and `ended` once the job's outcome is stored.

        Both are called on DBOS's event loop, with the job's id and the job.
        """
        if not _ONE_PER_PROCESS.acquire(blocking=False):
            raise Unavailable("a process can be one node of a cluster, and this one is already")
        self._has_instance = True
        DBOS(
            config={
                "name": _APPLICATION,
                "application_version": _VERSION,
                "executor_id": self._node,
                "system_database_engine": self._its_own,
                "serializer": _Json(),
                "use_listen_notify": False,
                "scheduler_polling_interval_sec": 1,
                "log_level": "ERROR",  # It warns of an outage several times a second.
            }
        )
        logger = logging.getLogger("dbos")
        logger.handlers, logger.propagate = [], True  # Through our handlers, which take secrets out.

        async def run(job: dict[str, Any]) -> dict[str, Any]:
            job_id, task = str(DBOS.workflow_id), asyncio.current_task()
            assert task
            task.add_done_callback(lambda _: ended(job_id, job))
            return await work(job_id, job)

        async def tick(at: datetime | str, _: object) -> dict[str, Any]:
            return await run({"kind": "tick", "at": datetime.fromisoformat(str(at)).timestamp()})

        DBOS.workflow(name="job", max_recovery_attempts=_ATTEMPTS)(run)
        DBOS.workflow(name="tick", max_recovery_attempts=_ATTEMPTS)(tick)
        DBOS.launch()
        DBOS.register_queue(_QUEUE, partition_concurrency=1, polling_interval_sec=_POLL_SECONDS)
        self.running = self._patient = True

    def stop(self, seconds: int) -> None:
        """Stops taking jobs. Those that have not ended within `seconds` are cancelled, and left for other nodes."""
        with self._waking:
            self.running = self._patient = False
        if self._has_instance:
            self._has_instance = False
            DBOS.destroy(destroy_registry=True, workflow_completion_timeout_sec=seconds)
            _ONE_PER_PROCESS.release()

    def close(self) -> None:
        """Closes the database connections."""
        self._connections.dispose()
        self._its_own.dispose()

    def wake(self) -> None:
        """Makes DBOS poll the queue now. It is the one method that does not block."""
        with self._waking:
            if self.running:
                DBOS.wake_queue(_QUEUE)

    def in_line(self, db: Connection, line: str) -> list[str]:
        """The status of each job that waits or runs in a partition of the queue."""
        return list(db.scalars(_IN_LINE, {"line": line}))

    def open_lines(self, db: Connection, prefix: str) -> dict[str, float]:
        """The partitions with this prefix in which a job waits or runs, each with its oldest job's Unix time."""
        return {line: milliseconds / 1000 for line, milliseconds in db.execute(_OPEN_LINES, {"prefix": prefix})}

    def enqueue(self, db: Connection, line: str, job_id: str, job: dict[str, Any]) -> None:
        """Adds a job to a partition of the queue, within the caller's transaction."""
        options = {"workflow_name": "job", "queue_name": _QUEUE, "queue_partition_key": line, "workflow_id": job_id}
        self._client.enqueue_in_transaction(db, {**options, "app_version": _VERSION}, job)  # type: ignore[typeddict-item]

    def take(self, db: Connection, job_id: str) -> None:
        """Marks a job that this transaction has enqueued as running here. DBOS sees it again only to recover it."""
        db.execute(_TAKE, {"job": job_id, "node": self._node})

    def end(self, db: Connection, line: str, job_id: str, status: str) -> Ending:
        """Ends a job that was taken here, unless it has been taken over."""
        others_wait = db.scalar(_END, {"job": job_id, "node": self._node, "line": line, "status": status})
        return Ending(was_ours=others_wait is not None, others_wait=bool(others_wait))

    def put_back(self, db: Connection, job_id: str, attempt: int, *, counts: bool) -> None:
        """Returns a job that runs here to the head of its partition. If the attempt `counts`, the next is resumed."""
        db.execute(_PUT_BACK, {"job": job_id, "node": self._node, "attempt": attempt, "uncounted": int(not counts)})

    def put_back_taken(self, db: Connection, job_id: str) -> None:
        """Leaves to DBOS a job that was taken here, and that nothing runs."""
        db.execute(_PUT_BACK_TAKEN, {"job": job_id, "node": self._node})

    def attempt(self, db: Connection, job_id: str) -> int:
        """The number of this node's attempt at a job, which can't be taken over until the transaction ends."""
        attempt: int | None = db.scalar(_CLAIM, {"job": job_id, "node": self._node})
        if attempt is None:
            raise Superseded("another node has taken this work over")
        return attempt

    def outcome(self, job_id: str) -> tuple[str, Any]:
        """A job's status and output. The status is `GONE` if there is no such job."""
        found = self._client.list_workflows(workflow_ids=[job_id], load_input=False)
        return (found[0].status, found[0].output) if found else ("GONE", None)

    def recover(self) -> list[str]:
        """Requeues the jobs of lost nodes, and wakes DBOS if any job can start. Returns the jobs taken here."""
        with self._connections.begin() as db:  # A rollback would make psycopg forget its prepared statements.
            found = db.execute(_SURVEY, {"node": self._node}).one()
        if found.lost_nodes and self.running:
            DBOS.recover_workflows(found.lost_nodes)
        if found.lost_nodes or found.can_start:
            self.wake()
        return list(found.taken_here)

    def sweep(self) -> None:
        """Deletes finished jobs once their outcome has had time to be read."""
        with self._connections.connect() as db:
            finished = list(db.scalars(_FINISHED, {"before": int(1000 * (time.time() - _KEPT_SECONDS))}))
        if finished:
            self._client.delete_workflows(finished)

    def tick_at(self, seconds: Iterable[int]) -> None:
        """Schedules a `tick` job at these seconds of every minute, and at no others."""
        wanted = {f"tick-{second}": f"{second} * * * * *" for second in seconds}
        known = {each["schedule_name"] for each in self._client.list_schedules()}
        for name in known - wanted.keys():
            self._client.delete_schedule(name)
        where = {"workflow_name": "tick", "queue_name": _QUEUE, "queue_partition_key": "tick"}
        if new := [{"schedule_name": name, "schedule": wanted[name], **where} for name in wanted.keys() - known]:
            self._client.apply_schedules(new)  # type: ignore[arg-type]
