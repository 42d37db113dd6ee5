"""The peer of the benchmark `federated/secure`: rounds of Flower's SecAgg+, in one process.

    flower_secure_worker.py NEIGHBOURS

Each line of input runs a round, and prints its milliseconds, the sum of the mean's first 50
elements, the bytes from clients to the server, and the bytes from the server to clients.
Flower is not charged for serializing messages, or for making the clients' values.
"""

import logging
import os
import sys
import time
from collections.abc import Iterable

import numpy as np

# Flower reads this as it is imported.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"

from flwr.app import ConfigRecord, Context, Error, Message, RecordDict
from flwr.client.mod import secaggplus_mod
from flwr.common import Code, FitIns, FitRes, Parameters, Status, ndarrays_to_parameters
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode
from flwr.common.secure_aggregation.secaggplus_constants import RECORD_KEY_CONFIGS
from flwr.common.serde import message_to_proto
from flwr.compat.common.recorddict_compat import fitres_to_recorddict, parameters_to_arrayrecord
from flwr.server import LegacyContext
from flwr.server.compat.grid_client_proxy import GridClientProxy
from flwr.server.workflow import SecAggPlusWorkflow
from flwr.server.workflow.constant import MAIN_CONFIGS_RECORD, MAIN_PARAMS_RECORD, Key
from flwr.supercore.task_identity import TaskIdentity

CLIENTS = 50
ELEMENTS = 1_000_000
RUN = 1
FIRST_NODE = SUPERLINK_NODE_ID + 1


class DroppedOut(Exception):
    """A client's failure to train."""


class Client:
    """A node whose training gives fixed values, behind Flower's secaggplus_mod."""

    def __init__(self, index: int) -> None:
        self.drops_out = index % 10 == 9
        values = ((np.arange(ELEMENTS) + index) % 97 / 97).astype(np.float32)
        self.result = FitRes(Status(Code.OK, ""), ndarrays_to_parameters([values]), 1, {})
        self.context = Context(RUN, FIRST_NODE + index, {}, RecordDict(), {})

    def answer(self, message: Message) -> Message:
        # The mod changes the settings that it is sent, which the server shares among clients.
        content = RecordDict(dict(message.content))
        content[RECORD_KEY_CONFIGS] = ConfigRecord(dict(content[RECORD_KEY_CONFIGS]))
        message.content = content
        try:
            return secaggplus_mod(message, self.context, self.train)
        except DroppedOut:
            return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION), reply_to=message)

    def train(self, message: Message, _: Context) -> Message:
        if self.drops_out:
            raise DroppedOut
        return Message(fitres_to_recorddict(self.result, keep_input=True), reply_to=message)


class MemoryGrid:
    """The part of Flower's Grid that the workflow uses. It counts the bytes of each message."""

    def __init__(self, clients: list[Client]) -> None:
        self.clients = clients
        self.bytes_up = 0
        self.bytes_down = 0
        self.seconds_counting = 0.0

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        replies = []
        for message in messages:
            self.bytes_down += self.size_of(message)
            replies.append(self.clients[message.metadata.dst_node_id - FIRST_NODE].answer(message))
            self.bytes_up += self.size_of(replies[-1])
        return replies

    def size_of(self, message: Message) -> int:
        start = time.perf_counter()
        size: int = message_to_proto(message).ByteSize()
        self.seconds_counting += time.perf_counter() - start
        return size


class SecureMean:
    """The part of Flower's Strategy that the workflow uses. Every client is in every round."""

    def __init__(self, grid: MemoryGrid) -> None:
        self.proxies = [GridClientProxy(each.context.node_id, grid, RUN) for each in grid.clients]
        self.has_finished = False

    def configure_fit(
        self, _round: int, model: Parameters, _manager: object
    ) -> list[tuple[GridClientProxy, FitIns]]:
        return [(proxy, FitIns(model, {})) for proxy in self.proxies]

    def aggregate_fit(
        self, _round: int, results: list[tuple[GridClientProxy, FitRes]], _failures: object
    ) -> tuple[Parameters, dict[str, float]]:
        # Each result already holds the mean, which FedAvg would only average again.
        self.has_finished = True
        return results[0][1].parameters, {}


def run_round(workflow: SecAggPlusWorkflow, clients: list[Client]) -> None:
    grid = MemoryGrid(clients)
    strategy = SecureMean(grid)
    zeros = ndarrays_to_parameters([np.zeros(ELEMENTS, np.float32)])
    state = RecordDict()
    state[MAIN_CONFIGS_RECORD] = ConfigRecord({Key.CURRENT_ROUND: 1})
    state[MAIN_PARAMS_RECORD] = parameters_to_arrayrecord(zeros, keep_input=True)
    context = LegacyContext(Context(RUN, SUPERLINK_NODE_ID, {}, state, {}), strategy=strategy)

    start = time.perf_counter()
    workflow(grid, context)
    took = time.perf_counter() - start - grid.seconds_counting
    if not strategy.has_finished:
        sys.exit("Flower gave up the round: too many neighbours of one client dropped out")
    (mean,) = state[MAIN_PARAMS_RECORD].to_numpy_ndarrays()
    print(1000 * took, mean[:50].sum(), grid.bytes_up, grid.bytes_down, flush=True)


def main() -> None:
    neighbours = int(sys.argv[1]) if len(sys.argv) == 2 and sys.argv[1].isdecimal() else 0
    # Flower puts as many neighbours on each side of a client, unless all are neighbours.
    if neighbours not in (*range(2, CLIENTS, 2), CLIENTS - 1):
        sys.exit(f"usage: flower_secure_worker.py NEIGHBOURS, which is 2, 4, ... or {CLIENTS - 1}")
    logging.getLogger("flwr").setLevel(logging.ERROR)
    TaskIdentity.run_id, TaskIdentity.task_id, TaskIdentity.node_id = RUN, 1, SUPERLINK_NODE_ID
    shares = neighbours + 1
    # Every weight is 1, and a larger limit would waste the quantizer's range.
    workflow = SecAggPlusWorkflow(shares, shares // 2 + 1, max_weight=1)
    clients = [Client(index) for index in range(CLIENTS)]
    for _ in sys.stdin:
        run_round(workflow, clients)


if __name__ == "__main__":
    main()
