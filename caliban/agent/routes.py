"""Which function answers each request."""

from collections.abc import Callable
from functools import partial
from typing import Any

from caliban.agent import job_files, reports, upkeep
from caliban.agent.launching import Receiver
from caliban.agent.session import Session
from caliban.hosts import protocol


def of(session: Session) -> dict[type[protocol.Request[Any]], Callable[[Any], object]]:
    receiver = Receiver(session)
    return {
        protocol.Ping: lambda request: protocol.Done(),
        protocol.PutCode: receiver.put_code,
        protocol.Prepare: receiver.prepare,
        protocol.HandOver: receiver.take,
        protocol.Resume: receiver.resume,
        protocol.SteerQueues: receiver.steer,
        protocol.Release: receiver.release,
        protocol.Look: partial(reports.look, session),
        protocol.ReadMetrics: partial(reports.read_metrics, session),
        protocol.AwaitNotifications: partial(reports.await_notifications, session),
        protocol.ListLaunches: partial(reports.list_launches, session),
        protocol.ListHistories: reports.list_histories,
        protocol.GetCode: partial(job_files.get_code, session),
        protocol.ReadLog: partial(job_files.read_log, session),
        protocol.ListOutputs: partial(job_files.list_outputs, session),
        protocol.OpenOutputs: partial(job_files.open_outputs, session),
        protocol.ReadOutputs: partial(job_files.read_outputs, session),
        protocol.CloseOutputs: partial(job_files.close_outputs, session),
        protocol.RemoveOutputs: partial(job_files.remove_outputs, session),
        protocol.Delete: partial(upkeep.delete, session),
        protocol.CollectGarbage: partial(upkeep.collect_garbage, session),
        protocol.DescribeHardware: upkeep.describe_hardware,
        protocol.CheckSetUp: upkeep.check_set_up,
    }
