"""/predict and /explain, from a request's body to its answer."""

import asyncio
import contextlib
from collections.abc import Coroutine
from typing import Any

from msgspec import UNSET
from starlette.requests import ClientDisconnect
from starlette.types import Receive

from textjury.data.labels import position_of
from textjury.run.run import Run
from textjury.serve.admission import Queue, Slot
from textjury.serve.batching import DynamicBatcher
from textjury.serve.inference import Inference, Rows
from textjury.serve.limits import SMALL_REQUEST, Limits
from textjury.serve.metrics import Metrics
from textjury.serve.requests import ExplainRequest, PredictRequest, TextRequest, parse
from textjury.serve.responses import HttpError

_BATCH_SECONDS = 0.04  # the most that the event loop should spend on one batch
_CHARACTERS_PER_TEXT = 20  # the work that even an empty text takes
_CLASSES_PER_CHARACTER = 8  # counted as work, so that a batch's probabilities stay small with many classes


class ServedModel:
    """A warm run with its batchers. A request keeps to one, also while another replaces it."""

    def __init__(self, run: Run, threads: int | None) -> None:
        self.run, inference = run, Inference(run, threads)
        capacity = int(inference.warm() * _BATCH_SECONDS)
        # A quick model answers in less time than it takes to hand the work to a thread and back.
        self.small = DynamicBatcher(
            inference.predict, max(capacity, SMALL_REQUEST), threaded=capacity < SMALL_REQUEST
        )
        self.large = DynamicBatcher(inference.predict, 4 * self.small.capacity)
        self.explanations = DynamicBatcher(inference.explain, capacity=1)

    async def predict_chunked(self, texts: list[str], sizes: list[int], request: PredictRequest) -> Rows:
        """Chunks bound the model's memory, and the work that is wasted on a client that has left."""
        chunks, first, size = [], 0, 0
        for stop, more in enumerate(sizes, 1):
            if (size := size + more) >= self.large.capacity or stop == len(texts):
                chunks.append(self.large.submit((texts[first:stop], request), size))
                first, size = stop, 0
        return [row for rows in await asyncio.gather(*chunks) for row in rows]

    def position_of_label(self, label: Any) -> int | None:
        if label is None:
            return None
        with contextlib.suppress(OverflowError):  # JSON's integers can be too large for a float
            if (position := position_of(label, self.run.classes)) is not None:
                return position
        raise HttpError(422, "The label is not one of this model's classes. GET /model lists them.")

    def response(self, request: TextRequest, rows: Rows) -> dict[str, Any]:
        answer: dict[str, Any] = rows[0] if request.texts is UNSET else {"results": rows}
        answer["run"] = self.run.identity
        return answer


class Service:
    """Small predictions, large ones and explanations have their own queues and batchers."""

    def __init__(self, run: Run, limits: Limits, threads: int | None) -> None:
        self._limits, self._threads = limits, threads
        self.queues = {name: Queue(limits) for name in ("small", "large", "explain")}
        self.metrics = Metrics(self.queues)
        self.serve(run)

    def serve(self, run: Run) -> None:
        """Warm a run, and then give it all new requests."""
        self.model, self.metrics.run = ServedModel(run, self._threads), run.identity

    async def predict(self, receive: Receive, declared: int | None) -> Any:
        small = declared is not None and declared <= SMALL_REQUEST
        with Slot(self.queues["small" if small else "large"]) as slot:
            request = parse(await slot.read(receive, declared or 0), PredictRequest)
            model = self.model
            texts, classes = self._texts(request), len(model.run.classes)
            each = min(request.top, classes) + classes * request.probabilities
            _require_at_most(len(texts) * each, self._limits.probabilities, "probabilities")
            sizes = [
                len(text) + _CHARACTERS_PER_TEXT + each + classes // _CLASSES_PER_CHARACTER for text in texts
            ]
            if not texts:
                rows = []
            elif (size := sum(sizes)) > SMALL_REQUEST:
                rows = await _cancel_on_disconnect(model.predict_chunked(texts, sizes, request), receive)
            elif model.small.is_immediate(size):
                rows = await model.small.submit((texts, request), size)
            else:
                rows = await _cancel_on_disconnect(model.small.submit((texts, request), size), receive)
        self.metrics.count_predictions(rows)
        return model.response(request, rows)

    async def explain(self, receive: Receive, declared: int | None) -> Any:
        with Slot(self.queues["explain"]) as slot:
            request = parse(await slot.read(receive, declared or 0), ExplainRequest)
            model = self.model
            texts, target = self._texts(request), model.position_of_label(request.label)
            _require_at_most(sum(map(len, texts)), self._limits.explained_characters, "characters to explain")

            async def one_by_one() -> Rows:
                return [await model.explanations.submit((text, target), 1) for text in texts]

            return model.response(request, await _cancel_on_disconnect(one_by_one(), receive))

    def _texts(self, request: TextRequest) -> list[str]:
        texts = request.all_texts
        _require_at_most(len(texts), self._limits.texts, "texts")
        return texts


def _require_at_most(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise HttpError(413, f"{count:,} {what} are over the limit of {limit:,}. Send less at once.")


async def _cancel_on_disconnect(work: Coroutine[Any, Any, Rows], receive: Receive) -> Rows:
    """Cancel the work if the client leaves first."""

    async def disconnect() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    working, disconnected = asyncio.create_task(work), asyncio.create_task(disconnect())
    try:
        await asyncio.wait([working, disconnected], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        disconnected.cancel()
