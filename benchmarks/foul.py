"""FOUL on PACS, forgetting the five sketch clients, with and without each stage."""

from benchmarks.common import RESNET, accuracies, arguments, header, row, spread, trained, tried

options = arguments(__doc__, seeds=True)
target = "client:" + ",".join(f"sketch-{number}" for number in range(5))
settings = {
    "data": options.data / "pacs",
    "method": "foul",
    "model": RESNET,
    "image_size": 64,
    "partition": "column:domain",
    "freeze": "none" if options.full else "layer4",
    "finetune__rounds": 10,
    "max_drop": 100,
}
header("Stage 1", "Model", "FA", "RA", "Rounds", "Largest message, MiB", "Time to forget")
for l2u in (True, False):
    results: dict[str, list] = {"foul": [], "finetune": [], "retrain": []}
    for seed in options.seeds:
        with trained(20, seed=seed, foul__l2u=l2u, **settings) as operator:
            for method, requests in results.items():
                requests.append(tried(operator, target, method))
    row(l2u, "original", *accuracies(results["foul"], "original"), "", "", "")
    for method, requests in results.items():
        row(
            l2u,
            method,
            *accuracies(requests, "unlearned"),
            max(request["rounds"] for request in requests),
            max(request["largest_message"] for request in requests) / 2**20,
            spread(r["findings"]["time_to_forget"] for r in requests) if method == "foul" else "",
        )
