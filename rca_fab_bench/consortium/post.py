"""Sending bytes through the link, with Flower's own clients: a site's end, and the organiser's.

Neither listens on a port, starts a process or fetches an app.
"""

import logging
import ssl
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar

import httpx
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from flwr.common.constant import HEARTBEAT_MAX_INTERVAL, SUPERLINK_NODE_ID
from flwr.proto.fleet_pb2 import ActivateNodeRequest, PullMessagesRequest, PushMessagesRequest
from flwr.proto.message_pb2 import Message, Metadata, ObjectTree
from flwr.proto.node_pb2 import Node
from flwr.proto.runtime_pb2 import PullAppMessagesRequest, PushAppMessagesRequest
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supercore.protobuf.client import ProtobufClient
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from rca_fab_bench.consortium import papers
from rca_fab_bench.consortium.storage import load
from rca_fab_bench.errors import BenchError

MOST_BYTES = 2**27
LONGEST_PAUSE = 1.0  # seconds between two polls
GRACE = 10.0  # seconds for which a message outlasts the wait, so that a late answer can be fetched
NAME = "rca_fab_bench"

Client = TypeVar("Client", bound=ProtobufClient)


def attend(
    invitation: papers.Invitation, answer: Callable[[bytes], bytes], say: Callable[[str], None]
) -> None:
    """Answer the coordinator's messages until interrupted, and connect again whenever the link is lost."""
    try:
        key: Any = load_pem_private_key(invitation.key.encode(), None)
        hello = ActivateNodeRequest(
            public_key=public_key_to_bytes(key.public_key()), heartbeat_interval=HEARTBEAT_MAX_INTERVAL
        )
        signing = NodeAuthHttpInterceptor(key, key.public_key())
        client = _client(FleetHttpClient, invitation.host, invitation.certificate, signing)
    except (ValueError, TypeError, ssl.SSLError) as error:
        raise BenchError(f"The invitation is damaged: {error}") from None
    with client:
        while True:
            node = _activated(client, hello, invitation, say)
            say(f"Connected to {invitation.host} as {invitation.site}. Ctrl-C leaves.")
            try:
                while True:
                    asked = _next_message(client, node)
                    reply = _message(answer(_body(asked)), _back(asked.metadata))
                    client.PushMessages(PushMessagesRequest(node=node, **_with_tree(reply)))
            except httpx.HTTPError:
                time.sleep(LONGEST_PAUSE)


class Dispatch:
    """The organiser's end. A site has `wait` seconds for each answer, and the link may restart meanwhile."""

    def __init__(self, folder: Path, wait: float, say: Callable[[str], None]) -> None:
        self.folder, self.wait, self.say, self.host = folder, wait, say, papers.members(folder).host

    def __call__(self, letters: Mapping[str, bytes]) -> Iterator[tuple[str, bytes]]:
        """Send each site its letter, and yield the answers as they come."""
        waiting, deadline, lost = dict(letters), time.monotonic() + self.wait, False
        while True:
            try:
                yield from self._round(waiting, deadline)
                problem = f"{', '.join(waiting)} did not answer within {self.wait:g} seconds."
            except httpx.HTTPError:
                problem = (
                    f"Cannot reach the link at {self.host}. Is `consortium serve {self.folder}` running?"
                )
                if not lost:
                    self.say(f"{problem} Trying for {self.wait:g} seconds.")
                lost = True
                time.sleep(LONGEST_PAUSE)
            if not waiting:
                return
            if time.monotonic() > deadline:
                raise BenchError(problem)

    def _round(self, waiting: dict[str, bytes], deadline: float) -> Iterator[tuple[str, bytes]]:
        if not (self.folder / papers.ACCESS).exists():
            raise httpx.ConnectError("The link has never run.")
        access = load(self.folder / papers.ACCESS, papers.Access, "token of the link")
        certificate = (self.folder / papers.CERTIFICATE).read_text()
        with _client(
            RuntimeHttpClient, self.host, certificate, RuntimeTokenHttpInterceptor(access.token)
        ) as client:
            sent = {}
            for site, letter in waiting.items():
                message = _message(letter, _towards(access.nodes[site], access.run, self.wait + GRACE))
                client.PushMessages(PushAppMessagesRequest(**_with_tree(message)))
                sent[message.metadata.message_id] = site
            for poll, _ in enumerate(_polls()):
                late = time.monotonic() > deadline
                for name, site in list(sent.items()):  # one at a time, to stay within the limit on size
                    for reply in client.PullMessages(
                        PullAppMessagesRequest(message_ids=[name])
                    ).messages_list:
                        del sent[name]
                        if not reply.HasField("error"):  # as it has once it expires
                            del waiting[site]
                            yield site, _body(reply)
                    if name in sent and poll % 4 and not late:  # The round cannot end before this one comes.
                        break
                if late or not sent:
                    return


def _client(kind: type[Client], host: str, certificate: str, proof: Any) -> Client:
    papers.address(host)
    for noisy in ("flwr", "httpx"):
        logging.getLogger(noisy).setLevel(logging.CRITICAL)
    trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trust.load_verify_locations(cadata=certificate)
    client = kind(f"https://{host}", interceptors=[proof], verify=trust)
    client.close()
    # Flower's own would follow redirects and proxies to other addresses, and read an answer of any size.
    client._client = httpx.Client(
        verify=trust, timeout=60, trust_env=False, event_hooks={"response": [_bounded]}
    )
    return client


def _bounded(response: httpx.Response) -> None:
    length = response.headers.get("content-length", "")
    coded = "content-encoding" in response.headers or "transfer-encoding" in response.headers
    if coded or not length.isdecimal() or int(length) > MOST_BYTES:
        raise httpx.ReadError("The answer is too long, or of unknown length.")


def _activated(
    client: FleetHttpClient,
    hello: ActivateNodeRequest,
    invitation: papers.Invitation,
    say: Callable[[str], None],
) -> Node:
    told = False
    while True:
        try:
            return Node(node_id=client.ActivateNode(hello).node_id)
        except httpx.HTTPError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise BenchError(f"{invitation.host} does not have the invitation's certificate.") from None
            if isinstance(error, httpx.HTTPStatusError) and error.response.status_code == 401:
                raise BenchError(
                    "The coordinator refused the time of this site's signature. Set both clocks."
                ) from None
            if isinstance(error, httpx.HTTPStatusError):
                raise BenchError(
                    f"The invitation of {invitation.site} is unknown or was withdrawn."
                ) from None
        if not told:
            say(f"Cannot reach {invitation.host}. Trying until it answers.")
        told = True
        time.sleep(LONGEST_PAUSE)


def _next_message(client: FleetHttpClient, node: Node) -> Message:
    found = (client.PullMessages(PullMessagesRequest(node=node)).messages_list for _ in _polls())
    return next(filter(None, found))[0]


def _polls() -> Iterator[None]:
    """Often at first, so that a quick round stays quick, and then seldom."""
    pause = 0.05
    while True:
        yield
        time.sleep(pause)
        pause = min(1.3 * pause, LONGEST_PAUSE)


def _towards(node: int, run: int, ttl: float) -> Metadata:
    return Metadata(
        run_id=run, src_node_id=SUPERLINK_NODE_ID, dst_node_id=node, created_at=time.time(), ttl=ttl
    )


def _back(asked: Metadata) -> Metadata:
    return Metadata(
        run_id=asked.run_id,
        src_node_id=asked.dst_node_id,
        dst_node_id=asked.src_node_id,
        reply_to_message_id=asked.message_id,
        created_at=asked.created_at,
        ttl=asked.ttl,
    )


def _message(body: bytes, metadata: Metadata) -> Message:
    metadata.message_id, metadata.message_type = sha256(uuid.uuid4().bytes).hexdigest(), "query"
    message = Message(metadata=metadata)
    message.content.items.add(key=NAME).config_record.items.add(key=NAME).value.bytes = body
    return message


def _with_tree(message: Message) -> dict[str, Any]:
    return {
        "messages_list": [message],
        "message_object_trees": [ObjectTree(object_id=message.metadata.message_id)],
    }


def _body(message: Message) -> bytes:
    """Empty, and so malformed, for a message that is not ours."""
    values = (item.value for record in message.content.items for item in record.config_record.items)
    return next((value.bytes for value in values), b"")
