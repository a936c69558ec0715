"""Metric files: their formats, their folders, and what people and crashes do to them."""

import hashlib
import json
import math

import pytest

from caliban.metrics.notices import NoticeKind
from caliban.metrics.readers.protocol import Ending
from caliban.metrics.settings import ReadingSettings
from caliban.metrics.sources import FrozenFile, Inheritance
from tests.metrics.events import event_file, start_event, tensor_event
from tests.metrics.jobs import Job

CLEAN = {"val_loss": [(1, 0.9), (2, 0.5)], "val_acc": [(1, 10), (2, 80)]}


@pytest.mark.parametrize(
    "data",
    [
        "epoch,val_loss,val_acc\n1,0.9,10\n2,0.5,80",
        "\ufeffepoch,val_loss,val_acc\r\n1,0.9,10\r\n\r\n,,\r\n2,0.5,80\r\n",
        "epoch,val_loss,val_acc\r1,0.9,10\r2,0.5,80\r",
        "epoch\tval_loss\tval_acc\n1\t0.9\t10\n2\t0.5\t80\n".encode("utf-16"),
        "# lr=0.1\n# a, b, c\nepoch,val_loss,val_acc\n1,0.9,10\n# resumed\n2,0.5,80\n",
        "# epoch,val_loss,val_acc\n1.0e+00,9.0e-01,10\n2.0e+00,5.0e-01,80\n",
        "Run 7, best so far,,\nlr,0.1,\n\nepoch,val_loss,val_acc\n-,nats,%\n1,0.9,10\n2,0.5,80\n",
        "sep=;\nepoch;val_loss;val_acc\n1;0,9;10 %\n2;0,5;80%\n",
        '"epoch", "val_loss", "val_acc",\n 1, "0,9", 10,\n 2, "0,5", 80,\n',
        ",epoch,val_loss,val_acc\n0,1,0.9,10\n1,2,0.5,80\n",
        'epoch,sample,val_loss,val_acc\n1,Once,0.9,10\n2,"upon\n7,7,7,7\n""a"" time",0.5,80\n',
        'epoch,sample,val_loss,val_acc\n1,"Once\nupon",0.9,10\n2,a time,0.5,80\n',
        "epoch,val_loss,val_acc,note\n1,0.9,10\n2,0.5,80,best\n",
        "epoch,sample,val_loss,val_acc\n1,Once,0.9,10\n2,42,0.5,80\n",
        "epoch,val_loss,val_acc\n1,0.9,10\nepoch,val_acc,val_loss\n2,80,0.5\nMean,45,0.7\n",
        "epoch,val_loss,val_acc\n1/2,tensor(0.9),10\n2/2,\"tensor(0.5, device='cuda:0')\",80\n",
        "epoch,metric,value\n1,val_loss,0.9\n1,val_acc,10\n2,val_loss,0.5\n2,val_acc,80\n",
        "epoch,note,val_loss,val_acc\n1,caf\xe9,0.9,10\n2,,0.5,80\n".encode("latin-1"),
    ],
)
def test_csv_as_people_save_it(job, data):
    assert job.write("metrics.csv", data).read() == CLEAN
    assert job.notices == []


@pytest.mark.parametrize(
    "document",
    [
        [
            {"epoch": 1, "val_loss": 0.9, "val_acc": 10},
            {"epoch": 2, "val_loss": 0.5, "val_acc": 80},
        ],
        {"epoch": [1, 2], "val_loss": [0.9, 0.5], "val_acc": [10, 80], "seed": 1},
        {
            "history": {"epoch": [1, 2], "val_loss": [0.9, 0.5], "val_acc": [10, 80]},
            "args": {"f1": 1},
        },
        {"epoch_1": {"val_loss": 0.9, "val_acc": 10}, "epoch_2": {"val_loss": 0.5, "val_acc": 80}},
        {"val_loss": {"1": 0.9, "2": 0.5}, "val_acc": {"1": 10, "2": 80}},
    ],
)
@pytest.mark.parametrize("indent", [None, 2])
def test_json_documents(job, document, indent):
    assert job.write("results.json", json.dumps(document, indent=indent)).read() == CLEAN


def test_final_values_in_a_document(job):
    document = {"test": {"acc": 0.9, "per_class_acc": [1, 0.8]}, "ok": True, "loss": "NaN"}
    found = job.write("metrics.json", json.dumps(document)).values()
    assert (math.isnan(*found.pop("loss")), found) == (True, {"test/acc": [0.9]})


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("metrics.csv", "epoch,phase,loss\n1,train,0.1\n1,valid,0.9\n"),
        (
            "log.txt",
            '{"epoch": 1, "mode": "train", "loss": 0.1}\n'
            '{"epoch": 1, "mode": "val", "loss": 0.9}\n',
        ),
        ("metrics.jsonl", '{"step": 1, "train": {"loss": 0.1}, "val": {"loss": 0.9}}'),
    ],
)
def test_a_column_that_names_the_split(job, name, data):
    assert job.write(name, data).read() == {"train/loss": [(1, 0.1)], "val/loss": [(1, 0.9)]}


@pytest.mark.parametrize(
    "names", ["train/metrics.csv val/metrics.csv", "train_log.csv val_log.csv"]
)
def test_a_path_that_names_the_split(job, names):
    for name, loss in zip(names.split(), (0.1, 0.9), strict=True):
        job.write(name, f"epoch,loss\n1,{loss}\n")
    assert job.values() == {"train/loss": [0.1], "val/loss": [0.9]}


def test_well_known_files(job):
    job.write("runs/detect/train/results.csv", "epoch,metrics/mAP50(B)\n1,0.2\n2,0.3\n")
    job.write("output/train/a/summary.csv", "epoch,eval_top1\n0,40\n1,55\n")
    job.write(
        "output/metrics.json",
        '{"iteration": 9, "total_loss": 1.5}\n{"iteration": 10, "bbox/AP": 31}\n',
    )
    job.write("scores.csv", "model,f1\nours,0.5\n")
    assert job.read() == {
        "metrics/mAP50(B)": [(1, 0.2), (2, 0.3)],
        "eval_top1": [(0, 40), (1, 55)],
        "total_loss": [(9, 1.5)],
        "bbox/AP": [(10, 31)],
        "f1": [(0, 0.5)],
    }


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("results.csv", "id,label,prediction,score\n1,0,0,0.9\n2,1,0,0.4\n"),
        ("results.csv", "model,accuracy\nsvm,0.9\ntree,0.4\n"),
        ("results.csv", "x,y\n1,2\n"),
        ("results.jsonl", '{"prompt": "a", "score": 1}\n{"prompt": "b", "score": 0}\n'),
        ("results.json", '[{"image_id": 1, "score": 0.9}, {"image_id": 2, "score": 0.4}]'),
    ],
)
def test_a_table_of_predictions_is_no_curve(job, name, data):
    assert job.write(name, data).read() == {}
    assert {each.source for each in job.explanation.passed_over} == {name}


def test_a_file_that_is_asked_for_is_read_whatever_it_is_called(job):
    job.write("out/energies.dat", "a,b\n5,2\n4,1\n").write("x.json", '{"gap": 3}')
    assert job.read() == {}
    job.settings = ReadingSettings(files=["*.dat", "./x.json"])
    assert job.values() == {"a": [5, 4], "b": [2, 1], "gap": [3]}
    job.settings = ReadingSettings(files=[])
    assert job.read() == {}


@pytest.mark.parametrize(
    "name", ["fold{}/metrics.csv", "cv/fold{}/logs/version_0/metrics.csv", "metrics_fold{}.csv"]
)
def test_sibling_folders_are_apart_and_have_a_mean(job, name):
    for fold, rows in enumerate(["1,0.3\n2,0.6\n", "1,0.6\n", "1,0.3\n2,0.9\n"]):
        job.write(name.format(fold), f"epoch,val_acc\n{rows}")
    found = job.read()
    assert (found["val_acc"], found["fold2/val_acc"]) == (
        [(1, 0.4), (2, 0.7)],
        [(1, 0.3), (2, 0.9)],
    )
    assert job.summary("val_acc").mean_of == [f"fold{fold}/val_acc" for fold in range(3)]
    assert list(job.chunks("val_acc", skip=1)[0].points.values) == [0.7]


def test_a_column_of_folds_is_like_folders(job):
    job.write("results.csv", "fold,val_acc\n0,0.6\n1,0.9\n")
    assert job.values() == {"val_acc": [0.75], "fold0/val_acc": [0.6], "fold1/val_acc": [0.9]}


@pytest.mark.parametrize("folders", ["version_9 version_10", "2026-01-02_10-11 2026-01-02_12-00"])
def test_a_resumed_run_is_one_curve(job, folders):
    first, second = folders.split()
    job.write(f"logs/{first}/metrics.csv", "epoch,val_loss\n0,3\n1,2\n2,0.1\n")
    job.write(f"logs/{second}/metrics.csv", "epoch,val_loss\n2,1.5\n3,1\n")
    assert job.read() == {"val_loss": [(0, 3), (1, 2), (2, 1.5), (3, 1)]}


@pytest.mark.parametrize(
    ("restarts", "expected"),
    [
        (0, {"version_0/acc": [1, 2], "version_1/acc": [3, 4], "acc": [2, 3]}),
        (1, {"acc": [3, 4]}),
    ],
)
def test_versions_that_start_over_are_folds_unless_the_job_restarted(tmp_path, restarts, expected):
    job = Job(tmp_path, restarts=restarts)
    job.write("version_0/metrics.csv", "step,acc\n31,1\n63,2\n")
    job.write("version_1/metrics.csv", "step,acc\n31,3\n63,4\n")
    assert job.values() == expected


def test_a_folder_for_each_checkpoint_is_one_curve(job):
    job.write("checkpoint-9/metrics.json", '{"acc": 1}').write(
        "checkpoint-10/metrics.json", '{"acc": 2}'
    )
    assert job.values() == {"acc": [1, 2]}


def test_steps_that_go_back_abandon_the_points_after_them(job):
    job.append("metrics.csv", "step,loss\n1,5\n2,4\n3,0.1\n4,0.2\n").look()
    assert job.append("metrics.csv", "3,3\n").read() == {"loss": [(1, 5), (2, 4), (3, 3)]}


def test_steps_that_are_simply_out_of_order_are_all_kept(job):
    rows = "".join(f"{step + 10},1\n{step + 5},2\n" for step in range(0, 1000, 10))
    assert len(job.write("metrics.csv", f"step,reward\n0,0\n{rows}").read()["reward"]) == 201


def test_purge_step_applies_before_the_new_run_reports(job):
    job.write("tb/events.out.tfevents.1", event_file([("loss", n, 1 / n) for n in (1, 2, 4)]))
    job.write("tb/events.out.tfevents.2", start_event(step=2))
    assert job.read() == {"loss": [(1, 1)]}


def test_tensors_of_half_precision_and_of_listed_integers_keep_their_signs(job):
    encoded_by_tensorflow = {
        "half": "08136a0380fc02",
        "bfloat": "080e6a02807d",
        "int": "08033a0af9ffffffffffffffff01",
        "long": "0809520a8080808080e0ffffff01",
        "zero": "08033a0100",
        "byte": "08043a02c801",
        "pair": "08033a020102",
    }
    for tag, tensor in encoded_by_tensorflow.items():
        job.append("events.out.tfevents.1", tensor_event(tag, -1, bytes.fromhex(tensor)))
    values = {"half": -1.5, "bfloat": 0.25, "int": -7, "long": -(2**40), "zero": 0, "byte": 200}
    assert job.read() == {tag: [(-1, value)] for tag, value in values.items()}


def test_a_damaged_event_is_left_out(job):
    data = bytearray(event_file([("loss", 1, 0.5), ("loss", 2, 0.25), ("loss", 3, 0.125)]))
    data[len(data) * 2 // 3 - 5] ^= 1  # The last byte of the second value.
    assert job.write("events.out.tfevents.1", bytes(data[:-3])).read() == {"loss": [(1, 0.5)]}
    assert sorted(job.notices) == [NoticeKind.DAMAGED, NoticeKind.HALF_WRITTEN]


@pytest.mark.parametrize(
    ("name", "data", "kind"),
    [
        ("metrics.csv", "step,loss\n1,0.45\n2,0.4", NoticeKind.HALF_WRITTEN),
        ("metrics.csv", "step,loss\n1,0.45\n2,0.42,0.41\n", NoticeKind.DAMAGED),
        ("metrics.csv", "step,loss\n0,0.5,0.5\n1,0.45\n", NoticeKind.DAMAGED),
        ("metrics.csv", 'step,loss\n0,"1\n1,0.45\n', NoticeKind.DAMAGED),
        ("metrics.csv", "step,loss\n1,0.45\n2,0.\0\0\n", NoticeKind.DAMAGED),
        ("metrics.csv", 'step,loss\n1,0.45\n2,"1,234"\n', NoticeKind.AMBIGUOUS),
        (
            "metrics.jsonl",
            '{"step": 1, "loss": 0.45}\n{"step": 2, "loss": 0.4',
            NoticeKind.HALF_WRITTEN,
        ),
        ("metrics.jsonl", '{"step": 0, "lo\n[1]\n{"step": 1, "loss": 0.45}\n', NoticeKind.DAMAGED),
        (
            "metrics.jsonl",
            '{"a": "' + "x" * 2**20 + '"}\n{"step": 1, "loss": 0.45}\n',
            NoticeKind.LIMIT,
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_is_left_out_and_named(job, name, data, kind):
    assert job.write(name, data).read(Ending.ABRUPT) == {"loss": [(1, 0.45)]}
    assert job.notices == [kind]
    assert name in job.catalog.notices[0].message


def test_a_half_written_document_is_named_once_the_job_has_ended(job):
    assert (job.write("metrics.json", '{"loss": 0.4').look(), job.notices) == ({}, [])
    assert (job.read(Ending.ABRUPT), job.notices) == ({}, [NoticeKind.DAMAGED])


def test_a_file_wins_over_the_output_and_can_be_rewritten(job):
    job.print("loss=9 acc=1\n")
    job.append("metrics.csv", "\ufeffstep,loss\r\n10,0.5\r\n20,0.")
    job.append("metrics.jsonl", '{"epoch": 1, "val": {"f1": 0.5}, "ok": true}\nnot json\n')
    assert job.look() == {"loss": [(10, 0.5)], "acc": [(0, 1)], "val/f1": [(1, 0.5)]}
    job.write("metrics.csv", "step,extra,loss\n10,,0.5\n20,7,0.25\n")
    assert job.read()["loss"] == [(10, 0.5), (20, 0.25)]


def test_a_renamed_file_counts_once(job):
    job.write("running/metrics.csv", "step,loss\n1,0.5\n").look()
    (job.outputs / "running").rename(job.outputs / "done")
    assert job.read() == {"loss": [(1, 0.5)]}


def test_points_stay_when_their_file_is_removed_after_the_job_has_ended(job):
    job.write("metrics.csv", "step,loss\n1,0.5\n").read()
    (job.outputs / "metrics.csv").unlink()
    assert job.read() == {"loss": [(1, 0.5)]}


def test_outputs_that_were_removed_before_they_were_read_are_named(job):
    job.outputs.rmdir()
    assert (job.read(), job.notices) == ({}, [NoticeKind.GONE])


@pytest.mark.parametrize(
    ("written", "expected", "notices"),
    [
        (b"step,acc\n1,0.99\n1,0.5\n", {"acc": [(1, 0.5)]}, []),
        (b"step,acc\n1,0.5\n2,0.6\n", {"acc": [(1, 0.5), (2, 0.6)]}, []),
        (b"step,acc\n1,0.99\n", {}, [NoticeKind.AMBIGUOUS]),
    ],
)
def test_the_rows_of_the_projects_own_copy_are_not_the_jobs(tmp_path, written, expected, notices):
    tracked = b"step,acc\n1,0.99\n"
    frozen = {"metrics.csv": FrozenFile(len(tracked), hashlib.sha256(tracked).hexdigest())}
    job = Job(tmp_path, inheritance=lambda: Inheritance(frozen=frozen))
    assert job.write("metrics.csv", tracked).look() == {}
    assert (job.write("metrics.csv", written).read(), job.notices) == (expected, notices)


def test_a_metric_that_two_sources_report_is_shown_once_from_the_fuller(job):
    job.print("{'eval_loss': 0.123, 'epoch': 1}\n{'eval_loss': 0.1, 'epoch': 2}\n")
    job.write("events.out.tfevents.1", event_file([("eval/loss", 10, 0.12345)]))
    assert job.look() == {"eval/loss": [(1, 0.123), (2, 0.1)]}
    job.append("events.out.tfevents.1", event_file([("eval/loss", 20, 0.1)]))
    assert job.read() == {"eval/loss": [(10, 0.12345), (20, 0.1)]}
    assert job.summary("eval_loss") == job.summary("eval/loss")


def test_two_splits_that_start_alike_stay_apart(job):
    job.print("epoch 1 acc=0.1\nepoch 2 acc=0.9\n").write(
        "metrics.csv", "epoch,val_acc\n1,0.1\n2,0.5\n"
    )
    assert job.values() == {"acc": [0.1, 0.9], "val_acc": [0.1, 0.5]}


def test_a_final_value_that_equals_another_splits_last_stays_apart(job):
    job.print("epoch 1 acc=0.5\nepoch 2 acc=1\n").write("metrics.json", '{"test_acc": 1}')
    assert job.values() == {"acc": [0.5, 1], "test_acc": [1]}


def test_a_mean_of_folds_is_not_replaced_by_their_printed_curves(job):
    for fold, last in enumerate((0.6, 0.9)):
        job.print(f"epoch 1 val_acc=0.5\nepoch 2 val_acc={last}\n")
        job.write(f"fold{fold}/metrics.csv", f"epoch,val_acc\n1,0.5\n2,{last}\n")
    assert job.values()["val_acc"] == [0.5, 0.75]


def test_an_explanation_names_the_source_a_sample_and_the_step(job):
    job.write("a/metrics.csv", "epoch,global_step,timestamp,loss\n1,10,1798176184,0.5\n").read()
    (loss,) = job.explanation.metrics
    assert (loss.sources, loss.step) == (["a/metrics.csv"], "global_step")
    assert loss.sample == "epoch=1, global_step=10, loss=0.5"
    (chunk,) = job.chunks("loss")
    assert (list(chunk.epochs), list(chunk.times)) == ([1], [1798176184])
