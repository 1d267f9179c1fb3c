"""The coordinator's server: Flower's SuperLink, with only the routes that carry messages.

It starts no process and holds no app. Flower's Control API, which would let anyone start a run, is shut.
"""

import contextlib
import datetime
import logging
import socket
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response
from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID
from flwr.proto.fleet_pb2 import PushMessagesRequest
from flwr.server.superlink.linkstate.in_memory_linkstate import InMemoryLinkState
from flwr.supercore.constant import NOOP_FEDERATION_ID, TaskType
from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore
from flwr.superlink.federation import NoOpFederationManager
from flwr.superlink.main import create_app
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware

from rca_fab_bench.consortium import papers
from rca_fab_bench.consortium.post import MOST_BYTES
from rca_fab_bench.consortium.storage import store
from rca_fab_bench.errors import BenchError

# The most bytes that each open route takes. Flower asks for a site's signature at /fleet, and for a token at /runtime.
ROUTES = {
    "/v1/fleet/activate-node": 10_000,
    "/v1/fleet/pull-messages": 10_000,
    "/v1/fleet/push-messages": MOST_BYTES,
    "/v1/runtime/push-messages": MOST_BYTES,
    "/v1/runtime/pull-messages": 1_000_000,
}
# Whether a site is away is for a run to judge, so no heartbeat is ever due.
NEVER = 1e9

Next = Callable[[Request], Awaitable[Response]]


class _State(InMemoryLinkState):
    """Flower's mailboxes, for the sites that the folder lists at this moment."""

    def __init__(self, folder: Path, say: Callable[[str], None]) -> None:
        super().__init__(NoOpFederationManager(), InMemoryObjectStore())
        self.folder, self.say = folder, say

    def open(self) -> papers.Access:
        """Register the sites, and begin the one Flower run that carries all training."""
        nodes = {
            site: self.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, key.encode(), NEVER, name=site)
            for site, key in papers.members(self.folder).sites.items()
        }
        for node in nodes.values():
            super().activate_node(node, NEVER)
        run = self.create_run(None, None, None, {}, NOOP_FEDERATION_ID, None, None, TaskType.SERVER_APP)
        task = self.get_run_info(run_ids=[run])[0].primary_task_id
        assert task
        token = self.claim_task(task)
        assert token
        self.activate_task(task)
        self.task_token_store[task].active_until += datetime.timedelta(seconds=NEVER)
        return papers.Access(token, run, nodes)

    def get_node_id_by_public_key(self, public_key: bytes) -> int | None:
        invited = [key.encode() for key in papers.members(self.folder).sites.values()]
        return super().get_node_id_by_public_key(public_key) if public_key in invited else None

    def activate_node(self, node_id: int, heartbeat_interval: float) -> bool:
        """A site that connects again gets what it has not answered once more."""
        with self.lock:
            for name, message in self.message_ins_store.items():
                if (
                    message.metadata.dst_node_id == node_id
                    and name not in self.message_ins_id_to_message_res_id
                ):
                    message.metadata.delivered_at = ""
        self.say(f"{self.nodes[node_id].name} connected.")
        return True


def serve(folder: Path, listen: str, say: Callable[[str], None]) -> None:
    """Serve until interrupted."""
    logging.getLogger("flwr").setLevel(logging.CRITICAL)
    state = _State(folder, say)
    config = uvicorn.Config(
        _app(state),
        ssl_certfile=folder / papers.CERTIFICATE,
        ssl_keyfile=folder / papers.KEY,
        log_level="critical",
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=2,
    )
    with _listening(listen) as listener:
        store(folder / papers.ACCESS, state.open())
        say(f"Serving at {listen}. Ctrl-C stops it.")
        with contextlib.suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def _listening(listen: str) -> socket.socket:
    host, port = papers.address(listen)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise BenchError(
            f"Cannot listen at {listen}: {error.strerror}. If that address only leads here, give --listen HOST:PORT."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _app(state: _State) -> FastAPI:
    app = create_app()
    app.state.linkstate_factory.state_instance = state
    app.state.enable_supernode_auth = True
    outer, inner = (Middleware(BaseHTTPMiddleware, dispatch=each) for each in (_gate, _own_replies_only))
    flowers: Sequence[Middleware] = app.user_middleware
    app.user_middleware = [outer, *flowers, inner]
    return app


async def _gate(request: Request, proceed: Next) -> Response:
    most, length = ROUTES.get(request.scope["path"]), request.headers.get("content-length", "")
    if most is None or request.method != "POST":
        return Response(status_code=404)
    if not length.isdecimal() or int(length) > most or "transfer-encoding" in request.headers:
        return Response(status_code=413)
    return await proceed(request)


async def _own_replies_only(request: Request, proceed: Next) -> Response:
    """Flower authenticates a node, but would take its word for who wrote a message."""
    pushed = getattr(request.state, "protobuf_request", None)
    if isinstance(pushed, PushMessagesRequest):
        for message in pushed.messages_list:
            if (
                message.metadata.src_node_id != pushed.node.node_id
                or not message.metadata.reply_to_message_id
            ):
                return Response(
                    '{"detail": "A site sends only its own replies."}', 403, None, "application/json"
                )
    return await proceed(request)
