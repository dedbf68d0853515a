"""Forget a class of a running federation, have the result audited, and check the receipt."""

import sys
from pathlib import Path

import fedforget

state = Path(sys.argv[1])
with fedforget.connect(state) as federation:
    federation.train(1, wait=True)  # jobs run in order, so the first training has now ended too
    target = f'class:"{federation.status()["classes"][0]}"'
    print("It matches", federation.forget(target, dry_run=True)["samples"], "samples.")
    # With a key, running this twice makes one request.
    request = federation.forget(target, key="ticket-1", wait=True)
    audit = federation.audit(request["id"], wait=True)["audit"]
    print(f"Guarantee: {request['guarantee']}. Verdict: {audit['verdict']}. {audit['reason']}")
    receipt = federation.receipt(request["id"])
print("The receipt is valid:", fedforget.verify(receipt, state / "receipts.pub")["valid"])
