"""Reads jobs' logs, outputs and frozen code for the laptop, and prunes their outputs."""

import os
import stat
import tempfile
import zlib
from collections.abc import Container
from pathlib import Path

from caliban._os import files
from caliban.agent.session import Session
from caliban.errors import CalibanError
from caliban.hosts import code_transfer, protocol
from caliban.hosts.protocol import OutputFile
from caliban.platform.output_storage import StoredFile, portable_link, storage_of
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
    if launch.has_files_here:
        return _list_own_folder(launch, job)
    if _is_in_storage(launch, job):
        stored = storage_of(launch.backend).list(launch.ref(job))
        return protocol.Listing(list(map(_describe_stored, stored)))
    with tempfile.TemporaryDirectory(dir=launch.folder) as folder:
        launch.backend.fetch_outputs(launch.ref(job), Path(folder))
        return _list_folder(Path(folder))


def open_outputs(session: Session, request: protocol.OpenOutputs) -> protocol.Listing:
    """The listing may name more than was asked for."""
    launch, job = session.job(request.number)
    if launch.has_files_here:
        return _list_own_folder(launch, job)
    folder = _folder_for_copies(launch, job)
    files.remove_tree(folder)
    folder.mkdir(parents=True)
    if request.paths is not None and _is_in_storage(launch, job):
        storage_of(launch.backend).download(launch.ref(job), request.paths, folder)
    else:
        launch.backend.fetch_outputs(launch.ref(job), folder)
    return _list_folder(folder)


def read_outputs(session: Session, request: protocol.ReadOutputs) -> protocol.FilePieces:
    launch, job = session.job(request.number)
    folder = launch.output_dir(job) if launch.has_files_here else _folder_for_copies(launch, job)
    pieces = [_read(folder / wanted.path, wanted.offset, wanted.size) for wanted in request.ranges]
    return protocol.FilePieces(pieces)


def close_outputs(session: Session, request: protocol.CloseOutputs) -> protocol.Done:
    files.remove_tree(_folder_for_copies(*session.job(request.number)))
    return protocol.Done()


def remove_outputs(session: Session, request: protocol.RemoveOutputs) -> protocol.Done:
    launch, job = session.job(request.number)
    storage_of(launch.backend).remove(launch.ref(job), request.paths)
    files.remove_tree(_folder_for_copies(launch, job))  # A fetch may have been given up.
    return protocol.Done()


def get_code(session: Session, request: protocol.GetCode) -> protocol.Code:
    record = session.records([request.token]).get(request.token)
    snapshot = session.launches.from_record(record).snapshot if record else None
    if snapshot is None:
        raise CalibanError(f"The launch {request.token} is not there any more.")
    contents = code_transfer.pack_contents(snapshot.store, request.digests)
    return protocol.Code(snapshot.manifest().encode(), contents)


def _is_in_storage(launch: Launch, job: JobRecord) -> bool:
    """Whether outputs that are on a cluster can be listed, and copied one by one."""
    return launch.keeps_outputs and job.status.is_terminal()


def _folder_for_copies(launch: Launch, job: JobRecord) -> Path:
    return launch.job_paths(job.number).partial_download


def _list_own_folder(launch: Launch, job: JobRecord) -> protocol.Listing:
    launch.require_folder(job)
    folder = launch.output_dir(job)
    if not folder.exists():
        return protocol.Listing([])
    # A job that is running has its code there too.
    return _list_folder(folder, leave_out=set(launch.ref(job).workdir(job.args).untouched()))


def _list_folder(folder: Path, leave_out: Container[str] = ()) -> protocol.Listing:
    described = (_describe(folder, name) for name in files.walk(folder) if name not in leave_out)
    return protocol.Listing([file for file in described if file])


def _describe_stored(file: StoredFile) -> OutputFile:
    return OutputFile(
        path=file.path,
        size=file.size,
        modified=round(file.modified * 1e9),
        is_executable=False,
        link_target=file.link,
    )


def _describe(folder: Path, name: str) -> OutputFile | None:
    try:
        status = os.lstat(folder / name)
        link_target = portable_link(folder, name) if stat.S_ISLNK(status.st_mode) else None
    except FileNotFoundError:  # The job has just deleted it.
        return None
    return OutputFile(
        path=name,
        size=status.st_size,
        modified=status.st_mtime_ns,
        is_executable=bool(status.st_mode & stat.S_IXUSR),
        link_target=link_target,
    )


def _read(path: Path, offset: int, size: int) -> bytes:
    try:
        with open(path, "rb") as file:
            file.seek(offset)
            return file.read(size)
    except FileNotFoundError:
        return b""
