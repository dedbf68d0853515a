"""FUCRT against Retrain, forgetting the first class."""

from benchmarks.common import RESNET, accuracies, arguments, header, row, spread, trained, tried

options = arguments(__doc__, seeds=True)
small = {"limit": 2000, "freeze": "layer4.0", "rounds": 5}
set_ups = {
    "Fashion-MNIST": (10, {"data": "fashion-mnist", "model": "lenet"}, {"limit": 20_000}),
    "EuroSAT": (5, {"data": options.data / "eurosat", "model": RESNET, "image_size": 64}, small),
}
header("Data", "Partition", "Model", "FA", "RA", "Rounds")
for name, (clients, settings, reduction) in set_ups.items():
    for partition in ("iid", "dirichlet:0.5"):
        results: dict[str, list] = {"fucrt": [], "retrain": []}
        for seed in options.seeds:
            own = {"partition": partition, "seed": seed, "max_drop": 100, "audits": "none"}
            with trained(
                clients, **settings, **({} if options.full else reduction), **own
            ) as operator:
                for method, requests in results.items():
                    requests.append(tried(operator, "class:0", method))
        row(name, partition, "original", *accuracies(results["fucrt"], "original"))
        for method, requests in results.items():
            rounds = spread(request["rounds"] for request in requests)
            row(name, partition, method, *accuracies(requests, "unlearned"), rounds)
