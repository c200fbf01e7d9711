"""The route of the change feed, on which a request can wait for the next change.

A waiting request has no slot, no thread and no connection. However many wait, the database is
asked a few times a second.
"""

from dataclasses import dataclass
from typing import Annotated

import anyio
from fastapi import APIRouter, Query, Request
from starlette.concurrency import run_in_threadpool

from registry.api import Registry
from registry.api.querying import POLL_SECONDS
from registry.results import Change
from registry.web.access import require_scope, slot_in

router = APIRouter()


@dataclass(frozen=True)
class ChangeFeed:
    """Entries of the change feed. Give `last` as `after` in the next poll."""

    items: list[Change]
    last: int
    #: The sequence of the feed's latest entry. Poll after it to skip the past.
    latest: int
    warnings: tuple[str, ...]


class LatestSequence:
    """The end of the feed, which all waiting requests share."""

    def __init__(self) -> None:
        self._sequence, self._asked_at = 0, float("-inf")

    async def get(self, registry: Registry) -> int:
        """Return the latest sequence, which may be a moment old."""
        if anyio.current_time() - self._asked_at >= POLL_SECONDS:
            self._asked_at = anyio.current_time()
            async with slot_in("read"):
                self._sequence = await run_in_threadpool(registry.last_change)
        return self._sequence


@router.get("/changes", dependencies=[require_scope("read")])
async def change_feed(
    request: Request,
    after: int = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 1000,
    wait: Annotated[float, Query(ge=0, le=300, description="Seconds to wait for a change.")] = 0,
) -> ChangeFeed:
    """Return the changes after a sequence number. With `wait`, wait for the first of them."""
    state = request.app.state

    async def read_changes() -> ChangeFeed:
        async with slot_in("read"):
            found = await run_in_threadpool(state.registry.changes, after, limit=limit)
            latest = await run_in_threadpool(state.registry.last_change)
        return ChangeFeed(found, found[-1].sequence if found else after, latest, found.warnings)

    feed = await read_changes()
    if feed.items or feed.warnings or not wait:
        return feed
    deadline = anyio.current_time() + wait
    while (left := deadline - anyio.current_time()) > 0 and not state.is_stopping():
        await anyio.sleep(min(left, POLL_SECONDS))
        if await request.is_disconnected() or await state.latest.get(state.registry) > after:
            break
    return await read_changes()
