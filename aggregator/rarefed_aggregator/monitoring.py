"""The aggregator's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Monitoring:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.rounds = Counter("rarefed_rounds", "Finished rounds.", registry=registry)
        self.step_seconds = Histogram(
            "rarefed_step_seconds",
            "From opening a step to committing it.",
            ["kind"],
            buckets=(0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000),
            registry=registry,
        )
        self.refused = Counter(
            "rarefed_refused_updates", "Answers that failed a check.", ["site"], registry=registry
        )
        self.sites_online = Gauge("rarefed_sites_online", "Connected sites.", registry=registry)
        self.active_runs = Gauge("rarefed_active_runs", "Unfinished runs.", registry=registry)
        self.certificate_expiry = Gauge(
            "rarefed_certificate_expiry_timestamp_seconds",
            "When an enrolled site's certificate expires.",
            ["site"],
            registry=registry,
        )
