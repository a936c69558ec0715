"""Reads jobs' logs, outputs and frozen code for the laptop, and prunes their outputs."""

import os
import stat
import zlib
from pathlib import Path

from caliban._os import files
from caliban.agent.session import Session
from caliban.errors import CalibanError
from caliban.hosts import code_transfer, protocol
from caliban.hosts.protocol import FileRange, OutputFile
from caliban.platform.output_storage import storage_of
from caliban.runtime.paths import JobPaths
from caliban.store.records import JobRecord
from caliban.sync import logs
from caliban.sync.launches import Launch

_LOG_PIECE_BYTES = 2**23


def read_log(session: Session, request: protocol.ReadLog) -> protocol.LogPiece:
    launch, job = session.job(request.number)
    logs.refresh(launch, job, request.replica)
    log = logs.path(launch, job, request.replica)
    data = _read(log, request.offset, _LOG_PIECE_BYTES)
    return protocol.LogPiece(zlib.compress(data, level=1))


def list_outputs(session: Session, request: protocol.ListOutputs) -> protocol.Listing:
    launch, job = session.job(request.number)
    launch.require_folder(job)
    folder = _outputs_folder(launch, job)
    if not launch.has_files_here:
        files.remove_tree(folder)
        folder.mkdir(parents=True)
        launch.backend.fetch_outputs(launch.ref(job), folder)
    names = list(files.walk(folder))
    if launch.has_files_here and folder.exists():  # A job that is running has its code there too.
        code = set(launch.ref(job).workdir(job.args).untouched())
        names = [name for name in names if name not in code]
    described = (_describe(folder, name) for name in names)
    return protocol.Listing([file for file in described if file])


def read_outputs(session: Session, request: protocol.ReadOutputs) -> protocol.FilePieces:
    folder = _outputs_folder(*session.job(request.number))
    return protocol.FilePieces([_read_range(folder, wanted) for wanted in request.ranges])


def remove_outputs(session: Session, request: protocol.RemoveOutputs) -> protocol.Done:
    launch, job = session.job(request.number)
    storage_of(launch.backend).remove(launch.ref(job), request.paths)
    files.remove_tree(launch.job_paths(job.number).partial_download)
    return protocol.Done()


def get_code(session: Session, request: protocol.GetCode) -> protocol.Code:
    record = session.records([request.token]).get(request.token)
    snapshot = session.launches.from_record(record).snapshot if record else None
    if snapshot is None:
        raise CalibanError(f"The launch {request.token} is not there any more.")
    contents = code_transfer.pack_contents(snapshot.store, request.digests)
    return protocol.Code(snapshot.manifest().encode(), contents)


def _outputs_folder(launch: Launch, job: JobRecord) -> Path:
    """Outputs that are on a cluster are first copied to this machine."""
    if launch.has_files_here:
        return launch.output_dir(job)
    return JobPaths(launch.job_folder(job.number)).partial_download


def _describe(folder: Path, name: str) -> OutputFile | None:
    try:
        status = os.lstat(folder / name)
        link_target = os.readlink(folder / name) if stat.S_ISLNK(status.st_mode) else None
    except FileNotFoundError:  # The job has just deleted it.
        return None
    return OutputFile(
        path=name,
        size=status.st_size,
        modified=status.st_mtime_ns,
        is_executable=bool(status.st_mode & stat.S_IXUSR),
        link_target=link_target,
    )


def _read_range(folder: Path, wanted: FileRange) -> bytes:
    return _read(folder / wanted.path, wanted.offset, wanted.size)


def _read(path: Path, offset: int, size: int) -> bytes:
    try:
        with open(path, "rb") as file:
            file.seek(offset)
            return file.read(size)
    except FileNotFoundError:
        return b""
