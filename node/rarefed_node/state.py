"""What a node keeps at the hospital: its site file, state, models and metrics."""

import secrets
from pathlib import Path

from rarefed_node import site_file
from rarefed_node.control.approvals import Approvals
from rarefed_node.control.budget import Budget
from rarefed_node.control.store import Store
from rarefed_node.data.problems import NotNowError
from rarefed_node.models import Models
from rarefed_node.monitoring import Monitoring
from rarefed_node.results import Results
from rarefed_node.site_file import SiteFile
from rarefed_shared.errors import InputError
from rarefed_shared.service.files import write_private


class NodeState:
    def __init__(self, site: Path, state: Path) -> None:
        self.folder, self._path = state, site
        self._file = site_file.load(site)
        self._changed = self._stamp()
        self.store = Store(state / "node.db")
        self.budget = Budget(self.store, lambda: self.last_good_file.policy)
        self.approvals = Approvals(self.store, self.budget)
        self.models = Models(state / "models")
        self.results = Results(state / "results")
        self.monitoring = Monitoring()
        if not (token := state / "node.token").exists():
            write_private(token, ("rarefed_" + secrets.token_urlsafe(32)).encode())
        self.token = token.read_text().strip()

    def _stamp(self) -> tuple[int, int] | None:
        try:
            status = self._path.stat()
        except OSError:
            return None
        return status.st_mtime_ns, status.st_size

    @property
    def last_good_file(self) -> SiteFile:
        """The site file as it was last read without a fault."""
        self.site_file_problem()
        return self._file

    def site_file_problem(self) -> str | None:
        try:
            self.site_file()
        except NotNowError as error:
            return str(error)
        return None

    def site_file(self) -> SiteFile:
        """As it is now: an edit takes effect without a restart."""
        if (stamp := self._stamp()) != self._changed:
            try:
                self._file, self._changed = site_file.load(self._path), stamp
            except InputError as error:  # it may be in the middle of an edit
                raise NotNowError("site-file", "its site file is not valid", str(error)) from None
        return self._file
