"""What /metrics reports, in Prometheus's format. No text is ever part of it."""

import functools
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from textjury.serve.admission import Queue

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30)


class Metrics:
    """Counts are plain counters, which cost a request less than the library's locked ones."""

    def __init__(self, queues: Mapping[str, Queue]) -> None:
        self.run, self.texts, self._queues = "", 0, queues
        self.requests: Counter[tuple[str, int]] = Counter()
        self.classes: Counter[Any] = Counter()
        self.declined: Counter[str] = Counter()
        self.reloads = Counter(loaded=0, failed=0)
        self._registry = CollectorRegistry()
        self._registry.register(self)
        name = "textjury_request_duration_seconds"
        latency = Histogram(name, "Time to answer.", ["path"], buckets=_BUCKETS, registry=self._registry)
        self._latency = functools.cache(latency.labels)

    def count_request(self, path: str, status: int, seconds: float) -> None:
        self.requests[path, status] += 1
        self._latency(path).observe(seconds)

    def count_predictions(self, rows: list[dict[str, Any]]) -> None:
        self.texts += len(rows)
        for row in rows:
            if (labels := row["prediction"]) is None:
                self.declined[row["reason"]] += 1
            elif type(labels) is list:
                self.classes.update(labels)
            else:
                self.classes[labels] += 1

    def collect(self) -> Iterator[Metric]:
        counter, gauge = CounterMetricFamily, GaugeMetricFamily
        queued = {name: queue.requests for name, queue in self._queues.items()}
        declined_ratio = self.declined.total() / (self.texts or 1)
        families: list[tuple[Any, str, str, list[str], Mapping[Any, float]]] = [
            (counter, "requests", "Requests, by path and status.", ["path", "status"], self.requests),
            (gauge, "queued_requests", "Requests now in each queue.", ["queue"], queued),
            (counter, "texts", "Texts predicted or declined.", [], {(): self.texts}),
            (counter, "predictions", "Labels given, by class.", ["class"], self.classes),
            (counter, "declined", "Texts declined, by reason.", ["reason"], self.declined),
            (gauge, "declined_ratio", "Share of all texts declined.", [], {(): declined_ratio}),
            (counter, "reloads", "Replaced runs, by outcome.", ["outcome"], self.reloads),
            (gauge, "run_info", "The run that answers.", ["run"], {self.run: 1}),
        ]
        for kind, name, description, labels, values in families:
            family = kind(f"textjury_{name}", description, labels=labels)
            for key, value in list(values.items()):
                family.add_metric(list(map(str, key if isinstance(key, tuple) else [key])), value)
            yield family

    def render(self) -> bytes:
        return generate_latest(self._registry)
