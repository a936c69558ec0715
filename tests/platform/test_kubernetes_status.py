"""What Caliban makes of things that the test bed's shared node must not be made to do."""

import json
from unittest import mock

import pytest

from caliban.errors import UsageError
from caliban.platform import container_init
from caliban.platform.kubernetes import preflight, saved_logs, submission
from caliban.platform.kubernetes.client import ApiError, Throttled
from caliban.platform.kubernetes.code_transfer import CodeTransfer
from caliban.platform.kubernetes.kinds import KINDS
from caliban.platform.kubernetes.outputs import VolumeUnreadable
from caliban.platform.kubernetes.pods import Pod
from caliban.platform.kubernetes.saved_logs import Progress, SavedLogs
from caliban.platform.kubernetes.status import Assessment

PRESSURE = "The node was low on resource: memory. Threshold quantity: 100Mi, available: 50Mi. "


def pod(name, **status):
    return {
        "metadata": {"name": name},
        "spec": {"containers": [{"name": "main"}]},
        "status": status,
    }


def observe(pods, events=(), kills=None, **status):
    job = {"metadata": {"name": "job", "uid": "1"}, "spec": {}, "status": status}
    return Assessment(KINDS["job"], None, job, pods, {"1": events}, {}, kills).observation()


def refusal(status, message):
    return ApiError(status, json.dumps({"message": message}).encode())


def test_a_job_that_its_node_keeps_evicting_fails_and_the_resource_is_named():
    disrupted = [{"type": "DisruptionTarget", "status": "True"}]
    evicted = [
        pod(name, phase="Failed", reason="Evicted", message=PRESSURE, conditions=disrupted)
        for name in "abc"
    ]
    assert not observe(evicted[:2]).status.is_terminal()
    observation = observe(evicted)
    assert (observation.status, observation.reason) == ("FAILED", "evicted")
    assert observation.lingers
    assert "low on memory. Ask for what it needs with --memory." in observation.message


def test_the_exit_code_of_a_pod_that_has_gone_is_read_from_its_job():
    message = "Container main for pod a/b failed with exit code 3 matching FailJob rule at index 2"
    failed = {"type": "Failed", "status": "True", "reason": "PodFailurePolicy", "message": message}
    observation = observe([], conditions=[failed])
    assert (observation.reason, observation.exit_code) == ("exit_code", 3)


def test_the_success_of_an_image_tag_is_doubted_once_nothing_can_confirm_it():
    complete = [{"type": "Complete", "status": "True"}]
    assert "may have been interrupted" in observe([], kills=[], conditions=complete).message
    for confirmed in (
        observe([], kills=None, conditions=complete),
        observe([], kills=[], events=[{"reason": "Completed"}], conditions=complete),
        observe([pod("a", phase="Succeeded")], kills=[], conditions=complete),
    ):
        assert (confirmed.status, confirmed.message) == ("SUCCEEDED", None)


def test_no_job_is_given_code_that_kubernetes_is_removing():
    metadata = {"uid": "1", "annotations": {"caliban/parts": "1"}, "ownerReferences": [{}]}
    client = mock.Mock(**{"get.return_value": {"metadata": metadata}})
    assert CodeTransfer(client, "launch").hold() == ["launch-code"]
    client.patch.side_effect = refusal(404, "not found")
    assert CodeTransfer(client, "launch").hold() is None
    metadata["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    with pytest.raises(Throttled):
        CodeTransfer(client, "launch").hold()


def test_a_trainer_that_does_not_know_the_grace_period_is_told_which_version_does():
    error = refusal(400, 'unknown field "spec.runtimePatches[0].terminationGracePeriodSeconds"')
    assert "Trainer 2.3" in str(submission.interpret(error, KINDS["trainjob"]))


def test_a_registrys_403_is_final():
    waiting = {"reason": "ErrImagePull", "message": "failed to fetch oauth token: 403 Forbidden"}
    status = {"name": "main", "state": {"waiting": waiting}}
    cause = Pod(pod("a", containerStatuses=[status]), "main").waiting_cause(events=())
    assert cause.is_fatal
    assert "lacks permission" in cause.message


def test_a_server_that_drops_the_success_policy_is_refused():
    kubernetes_1_30 = mock.Mock(**{"dry_run.return_value": ({"spec": {}}, [])})
    with pytest.raises(UsageError, match=r"1\.31"):
        preflight.check_manifest(
            kubernetes_1_30, KINDS["job"], {"spec": {"successPolicy": {}}}, print
        )


def test_saved_logs_go_on_from_the_last_line_read_even_if_some_were_rotated_away(tmp_path):
    def download(folder):
        (folder / container_init.LOG_INDEX).write_text("a\nb\nb\n../a\nc\nd\n")
        for uid, text in {"a": "0\n", "b": "1\n2\n3\r\n4\n", "c": "5\n", "d": "6\n"}.items():
            (folder / container_init.log_name(uid)).write_bytes(text.encode())
        return True

    saved = SavedLogs(download, tmp_path / "staging")
    progress = Progress("b", lines=1, last_line=saved_logs.checksum(b"3\n"))
    assert saved.recover(progress, done=["a"], later=["d"]) == ["b", "c"]
    assert saved.read(0, 100) == b"4\n" + saved_logs.RESTART_NOTICE + b"5\n"

    forbidden = SavedLogs(mock.Mock(side_effect=VolumeUnreadable("No.")), tmp_path / "staging")
    assert forbidden.recover(progress, done=[], later=[]) == []
    assert b"lines may be missing here. No." in forbidden.read(0, 100)
