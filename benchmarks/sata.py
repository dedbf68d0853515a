"""SATA and SAFA on EuroSAT, forgetting the largest of five very uneven clients."""

from benchmarks.common import (
    RESNET,
    accuracies,
    arguments,
    header,
    largest_client,
    row,
    spread,
    trained,
    tried,
)

options = arguments(__doc__, seeds=True)
settings = {
    "data": options.data / "eurosat",
    "method": "sata",
    "model": RESNET,
    "image_size": 64,
    "partition": "dirichlet:0.1",
    "sata__lambda": "floor",
    "sata__recovery_rounds": 1,
    "max_drop": 100,
} | ({} if options.full else {"limit": 1500, "freeze": "layer4.0"})
header("NTK", "Model", "FA", "RA")
for ntk in (True, False):
    results: dict[str, list] = {"sata": [], "safa": [], "retrain": []}
    for seed in options.seeds:
        with trained(5, seed=seed, sata__ntk=ntk, **settings) as operator:
            target = largest_client(operator)
            for method, requests in results.items():
                requests.append(tried(operator, target, method))
    subtracted = [request["findings"]["before_recovery"] for request in results["sata"]]
    row(ntk, "original", *accuracies(results["sata"], "original"))
    row(ntk, "sata", spread(s["fa"][0] for s in subtracted), spread(s["ra"] for s in subtracted))
    for method, requests in results.items():
        row(
            ntk,
            "sata, 1 recovery round" if method == "sata" else method,
            *accuracies(requests, "unlearned"),
        )
