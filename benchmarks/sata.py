"""SATA and SAFA on EuroSAT, forgetting one of five very uneven clients."""

from collections import defaultdict

from benchmarks.common import RESNET, accuracies, arguments, header, row, spread, trained, tried

options = arguments(__doc__, seeds=True)
settings = {
    "data": options.data / "eurosat",
    "method": "sata",
    "model": RESNET,
    "image_size": 64,
    "partition": "dirichlet:0.1",
    "sata__recovery_rounds": 1,
    "max_drop": 100,
} | ({} if options.full else {"limit": 1500, "freeze": "layer4.0"})
header("NTK", "Client", "Model", "FA", "RA")
for ntk in (True, False):
    results: dict[str, dict[str, list]] = defaultdict(lambda: defaultdict(list))
    for seed in options.seeds:
        with trained(5, seed=seed, sata__ntk=ntk, **settings) as operator:
            sizes = operator.forget("client:0,1,2,3,4", method="retrain", dry_run=True)["holders"]
            clients = {"0": "0"} | ({"largest": max(sizes, key=sizes.get)} if ntk else {})
            for name, client in clients.items():
                for method in ("sata", "safa", "retrain"):
                    results[name][method].append(tried(operator, f"client:{client}", method))
    for name, requests in results.items():
        subtracted = [request["findings"]["before_recovery"] for request in requests["sata"]]
        row(ntk, name, "original", *accuracies(requests["sata"], "original"))
        row(
            ntk,
            name,
            "sata",
            spread(s["fa"][0] for s in subtracted),
            spread(s["ra"] for s in subtracted),
        )
        for method, label in (
            ("sata", "sata, 1 recovery round"),
            ("safa", "safa"),
            ("retrain", "retrain"),
        ):
            row(ntk, name, label, *accuracies(requests[method], "unlearned"))
