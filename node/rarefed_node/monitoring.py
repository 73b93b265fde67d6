"""The node's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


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
