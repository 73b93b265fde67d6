"""The job as a Flower app."""

import time
from pathlib import Path

import plain
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

server = ServerApp()
client = ClientApp()


@server.main()
def main(grid, context):
    config = context.run_config
    # Sites score the model inside the training message: a message for it would double the time.
    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=4, min_available_nodes=4)
    strategy.start(grid, ArrayRecord(plain.Net(config["width"]).state_dict()), config["rounds"])
    (Path(config["folder"]) / "finished").write_text(str(time.time()))


@client.train()
def train(message, context):
    config, site = context.run_config, context.node_config["site"]
    model, (x, y) = plain.Net(config["width"]), plain.load(config["folder"], site)
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    plain.note_round(config["folder"], site)
    loss = plain.train(model, x, y, config["epochs"], fused=True)
    metrics = MetricRecord({"num-examples": len(y), "loss": loss})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)
