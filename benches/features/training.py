"""Job benchmarks, timed from request to result. Peers run the same network, rows, batch size and epochs in memory."""

import subprocess
from collections.abc import Callable
from typing import Any

import catboost
import torch
from service import BINARY, Service
from sklearn import model_selection
from torch import nn

from .inputs import (
    NETWORK,
    UNITS,
    FeatureBenchmark,
    OperationPair,
    create_peer_network,
    generate_arrays,
    generate_numeric_table,
    run_job,
    serialize_table,
    set_up_table,
)

SIZES = (2000, 30_000, 300_000)
BASE_SETTINGS: dict[str, Any] = {"epochs": 5, "batch_size": 128}
ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "leaky_relu": nn.LeakyReLU,
    "prelu": nn.PReLU,
    "maxout": lambda: nn.MaxPool1d(2),
    "selu": nn.SELU,
    "mish": nn.Mish,
    "gelu": nn.GELU,
}


def create_torch_network(activation: str = "relu") -> nn.Sequential:
    pieces, layers = 1 + (activation == "maxout"), []
    for inputs, units in zip((18, *UNITS), UNITS):
        layers += [nn.Linear(inputs, units * pieces), ACTIVATIONS[activation]()]
    return nn.Sequential(*layers, nn.Linear(UNITS[-1], 3))


def create_training_feature(activation: str, name: str, **optimizer: Any) -> FeatureBenchmark:
    def prepare_operations(service: Service, row_count: int) -> OperationPair:
        def run_peer() -> None:
            network, momentum = create_torch_network(activation), optimizer.get("momentum", 0)
            parameters = network.parameters()
            torch_optimizer = (
                torch.optim.SGD(parameters, 0.01, momentum) if optimizer else torch.optim.Adam(parameters, fused=True)
            )
            for _ in range(5):
                for batch in torch.randperm(row_count * 3 // 5).split(128):
                    torch_optimizer.zero_grad()
                    nn.functional.cross_entropy(network(inputs[batch]), targets[batch]).backward()
                    torch_optimizer.step()

        set_up_table(service, row_count)
        inputs, targets = map(torch.from_numpy, generate_arrays(row_count))
        hidden = [layer | {"activation": activation} for layer in NETWORK["hidden"]]
        return lambda: run_job(service, **BASE_SETTINGS, hidden=hidden, optimizer=optimizer), run_peer

    return FeatureBenchmark(f"train {activation}, {name}, rows", "PyTorch", SIZES, prepare_operations)


def create_study_feature(route: str, run_peer: Callable[..., object], **study_settings: Any) -> FeatureBenchmark:
    def prepare_operations(service: Service, row_count: int) -> OperationPair:
        set_up_table(service, row_count)
        inputs, targets = generate_arrays(row_count)
        return lambda: run_job(service, route, **BASE_SETTINGS, **study_settings), lambda: run_peer(
            create_peer_network(5), inputs, targets
        )

    return FeatureBenchmark(f"{route}, rows", "scikit-learn", SIZES, prepare_operations)


def prepare_automatic_training(service: Service, row_count: int) -> OperationPair:
    set_up_table(service, row_count)
    service.request_json("POST", "/networks", {"name": "a"})
    peer_model = catboost.CatBoostClassifier(verbose=False, allow_writing_files=False)
    request = {"dataset": "t", "target": "y"}
    return lambda: service.wait_for_job(
        service.request_json("POST", "/networks/a/train", request)
    ), lambda: peer_model.fit(*generate_arrays(row_count))


def prepare_gradient_check(service: Service, row_count: int) -> OperationPair:
    def compute_loss(*parameters: torch.Tensor) -> torch.Tensor:
        outputs = torch.func.functional_call(network, dict(zip(network.state_dict(), parameters)), inputs.double())
        return nn.functional.cross_entropy(outputs, targets)

    set_up_table(service, 2000)
    network, (inputs, targets) = (
        create_torch_network("tanh").double(),
        (torch.from_numpy(a[:row_count]) for a in generate_arrays(2000)),
    )
    hidden = [layer | {"activation": "tanh"} for layer in NETWORK["hidden"]]
    parameters = tuple(network.parameters())
    return lambda: run_job(service, "gradient-check", rows=row_count, hidden=hidden), lambda: torch.autograd.gradcheck(
        compute_loss, parameters
    )


def prepare_cli_training(service: Service, row_count: int) -> OperationPair:
    (file := service.directory / "t.csv").write_bytes(serialize_table(generate_numeric_table, row_count, "to_csv"))
    arguments = [
        str(BINARY),
        "train",
        str(file),
        "--target=y",
        "--hidden=96,48",
        "--epochs=5",
        f"--server=127.0.0.1:{service.port}",
    ]
    return lambda: subprocess.run(arguments, check=True, capture_output=True), None


SPLIT = model_selection.ShuffleSplit(1, train_size=0.6, test_size=0.2)
GRID = [0, 0.1, 1, 10]
FEATURES = [
    *(create_training_feature(activation, "Adam") for activation in ACTIVATIONS),
    create_training_feature("relu", "SGD", kind="sgd"),
    create_training_feature("relu", "momentum", kind="sgd", momentum=0.9),
    FeatureBenchmark("`neurond train`, rows", "", SIZES, prepare_cli_training),
    FeatureBenchmark("automatic training, rows", "CatBoost", (1000, 10_000, 100_000), prepare_automatic_training),
    create_study_feature(
        "sweep",
        lambda network, *data: model_selection.GridSearchCV(network, {"alpha": GRID}, cv=SPLIT, refit=False).fit(*data),
        grid={"l2": GRID},
    ),
    create_study_feature("cross-validate", lambda *arguments: model_selection.cross_validate(*arguments, cv=5)),
    create_study_feature(
        "learning-curve",
        lambda *arguments: model_selection.learning_curve(
            *arguments, train_sizes=[0.01 * 1.93**i for i in range(8)], cv=SPLIT
        ),
        repeats=1,
    ),
    FeatureBenchmark("gradient check, rows", "PyTorch", (1, 16, 160), prepare_gradient_check),
]
