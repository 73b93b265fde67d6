"""What a node keeps at the hospital: its site file, state, models and metrics."""

import secrets
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from rarefed_node import site_file
from rarefed_node.control.approvals import Approvals
from rarefed_node.control.budget import Budget
from rarefed_node.control.store import Store
from rarefed_node.data.problems import NotNowError
from rarefed_node.models import Models
from rarefed_node.results import Results
from rarefed_node.site_file import SiteFile
from rarefed_shared.errors import InputError
from rarefed_shared.service.files import write_private


class Monitoring:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.step_seconds = Histogram(
            "rarefed_node_step_seconds",
            "Work on one step. Its count for kind=train is the rounds trained.",
            ["kind"],
            buckets=(0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000),
            registry=registry,
        )
        self.refused = Counter("rarefed_node_refusals", "Tasks refused.", registry=registry)
        self.alarms = Counter("rarefed_node_alarms", "False tasks caught.", registry=registry)
        self.sent_bytes = Counter("rarefed_node_sent_bytes", "As in the ledger.", registry=registry)
        self.connected = Gauge("rarefed_node_connected", "1 while linked.", registry=registry)
        self.certificate_expiry = Gauge(
            "rarefed_node_certificate_expiry_timestamp_seconds",
            "When the site's certificate expires.",
            registry=registry,
        )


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
