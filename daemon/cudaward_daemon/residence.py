"""The daemon's claim on its folder: the lock, the two sockets and the scratch space.

A service's sockets are its manager's, and have names with no version. The daemon links its own
version's names to them while it serves, so `status` and `stop`, which know only those, start none.
"""

import fcntl
import os
import shutil
import socket
import stat
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from cudaward_launchd.activation import Listeners
from cudaward_proto.errors import DaemonUnavailable
from cudaward_proto.paths import Paths, make_private, socket_address
from cudaward_proto.variables import offer_to_clients

_BACKLOG = 1024


class AlreadyRunning(DaemonUnavailable):
    pass


class Residence:
    def __init__(
        self,
        paths: Paths,
        lent: Listeners | None = None,
        service_variables: Mapping[str, str] | None = None,
        stand_by: Callable[[], None] | None = None,
    ) -> None:
        """With `stand_by`, that is called if another daemon runs, whose end is then awaited."""
        self.paths = paths
        self._names: list[Path] = []
        make_private(paths.run)
        make_private(paths.logs)
        # Never closed: the lock ends with the process. Workers do not inherit it.
        self._lock = os.open(paths.daemon_lock, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if stand_by is None:
                os.close(self._lock)
                raise AlreadyRunning(f"a daemon is already running in {str(paths.run)!r}") from None
            stand_by()
            fcntl.flock(self._lock, fcntl.LOCK_EX)
        shutil.rmtree(paths.scratch, ignore_errors=True)
        paths.scratch.mkdir(0o700)
        if service_variables is not None:
            offer_to_clients(service_variables, paths)
        control, jobs = lent or Listeners()
        self.job_listener = self._open(paths.job_socket, jobs)
        self.control_listener = self._open(paths.control_socket, control)
        if control and paths.control_socket in self._names:
            # This link stays: it is how the next client wakes the service.
            _link(paths.service_control_socket, control)

    def listen(self) -> None:
        self.job_listener.listen(_BACKLOG)
        self.control_listener.listen(_BACKLOG)

    def vacate(self) -> None:
        with suppress(FileNotFoundError):
            # If the folder was deleted under us, what is there now is another daemon's.
            if os.path.samestat(os.fstat(self._lock), self.paths.daemon_lock.stat()):
                for name in reversed(self._names):
                    name.unlink(missing_ok=True)
                shutil.rmtree(self.paths.scratch, ignore_errors=True)

    def _open(self, path: Path, lent: socket.socket | None) -> socket.socket:
        listener = lent or _bind(path)
        listener.listen(_BACKLOG)  # even a lent one: callers are told of the last process to listen
        if not lent or _link(path, lent):
            self._names.append(path)
        return listener


def _bind(path: Path) -> socket.socket:
    _clear(path)
    listener = socket.socket(socket.AF_UNIX)
    with socket_address(path) as address:
        listener.bind(address)
    return listener


def _link(path: Path, listener: socket.socket) -> bool:
    """False if that is the socket's own name."""
    target = path.parent / listener.getsockname()
    with suppress(FileNotFoundError):
        if os.path.samestat(path.lstat(), target.stat()):
            return False
    _clear(path)
    path.symlink_to(target)
    return True


def _clear(path: Path) -> None:
    with suppress(FileNotFoundError):
        if stat.S_IFMT(path.lstat().st_mode) not in (stat.S_IFSOCK, stat.S_IFLNK):
            raise DaemonUnavailable(f"{str(path)!r} is not a socket; move it out of the way")
        path.unlink()
