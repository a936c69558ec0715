import os

import pytest
from caliban_tmux import TmuxBackend

from caliban.testing.contract import BackendContract


class TestTmux(BackendContract):
    backend_class = TmuxBackend

    @pytest.fixture
    def options(self):
        return {"tmux_socket": f"test-{os.urandom(4).hex()}"}
