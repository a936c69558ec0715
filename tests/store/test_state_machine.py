"""Claims, stops and observations keep the promises in any order, even if late or repeated."""

from functools import cache

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from caliban.states import FINAL, IN_FLIGHT, UNFINISHED, JobStatus
from caliban.store import deletion, queries, recording, specs, transitions
from caliban.store.history import History
from caliban.store.records import Selection
from caliban.sweep.points import Point

JOBS, RETRIES = 3, 2
OPTIONS = {"retries": RETRIES, "grace": 1}
LAUNCH = recording.NewLaunch("token", "g", "me", "host", "home", "LOCAL", 1, OPTIONS, {}, None)
empty_history = cache(History.empty)


class Jobs(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.connection = empty_history().engine.connect()
        points = (Point([str(n)], [], {"n": n}, {}) for n in range(JOBS))
        new_jobs = [specs.NewJob(point, {}) for point in points]
        self.launch = recording.record(self.connection, LAUNCH, new_jobs)
        self.views = []  # Every state in which a job in flight has been read, stale ones included.
        self.before = self.jobs()
        self.stopped = set()  # The experiments that a stop has reached.
        self.has_deleted = False

    def teardown(self):
        self.connection.close()  # This rolls it all back.

    def jobs(self):
        return {job.id: job for job in queries.job_records(self.connection, Selection())}

    @rule(limit=st.integers(1, 3))
    def claim(self, limit):
        queued = [job.id for job in self.before.values() if job.status is JobStatus.QUEUED]
        claimed = transitions.claim(self.connection, self.launch, limit)
        assert [job.id for job in claimed] == queued[:limit]
        assert not self.stopped & {self.before[job.id].experiment_id for job in claimed}

    @precondition(lambda self: self.views)
    @rule(data=st.data(), status=st.sampled_from([*JobStatus, *[JobStatus.FAILED] * 4]))
    def observe(self, data, status):
        view = data.draw(st.sampled_from(self.views[::-1]))
        change = transitions.Change(view, status, {}, absent=status in ("QUEUED", "LOST"))
        transitions.apply(self.connection, [change] * data.draw(st.integers(1, 2)))
        if view.id in self.before and view.status is not self.before[view.id].status:
            assert self.jobs() == self.before

    @precondition(lambda self: self.before)
    @rule(data=st.data())
    def stop(self, data):
        job = data.draw(st.sampled_from(list(self.before.values())))
        transitions.request_stop(self.connection, Selection(ids=[job.id]), None)
        if job.status in UNFINISHED:
            self.stopped.add(job.experiment_id)

    @precondition(lambda self: any(job.status in FINAL for job in self.before.values()))
    @rule(data=st.data())
    def delete(self, data):
        ids = data.draw(st.sets(st.sampled_from(list(self.before)), max_size=2))
        deletion.delete_jobs(self.connection, list(ids))
        ended = {job_id for job_id in ids if self.before[job_id].status in FINAL}
        assert self.before.keys() - self.jobs().keys() == ended
        self.has_deleted |= bool(ended)

    @invariant()
    def the_promises_hold(self):
        now = self.jobs()
        for job in now.values():
            self.check_transition(self.before.get(job.id), job)
            assert (job.ended is not None) == (job.status in FINAL)
            assert job.superseded == any(other.retry_of == job.id for other in now.values())
            assert job.attempt <= 1 + RETRIES
            assert job.status is not JobStatus.QUEUED or job.experiment_id not in self.stopped
            is_owed_a_retry = job.status is JobStatus.FAILED and job.attempt <= RETRIES
            if is_owed_a_retry and job.experiment_id not in self.stopped and not self.has_deleted:
                assert job.superseded
        live = [job.experiment_id for job in now.values() if job.status in UNFINISHED]
        assert len(live) == len(set(live))
        self.before = now
        in_flight = queries.in_flight(self.connection, Selection())
        self.views += (view for view in in_flight if view not in self.views)

    def check_transition(self, old, new):
        if old is None:
            assert new.status is JobStatus.QUEUED
        elif old.status in FINAL:
            assert (new.status, new.ended) == (old.status, old.ended)
        elif old.status in IN_FLIGHT and new.status in UNFINISHED:
            is_requeued = (old.status, new.status) == (JobStatus.SUBMITTING, JobStatus.QUEUED)
            assert is_requeued or UNFINISHED.index(new.status) >= UNFINISHED.index(old.status)


TestJobs = Jobs.TestCase
TestJobs.settings = settings(max_examples=settings().max_examples // 3, stateful_step_count=40)
