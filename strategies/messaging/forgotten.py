"""The server's list of all that has been forgotten. No question to it reads the whole list."""

from strategies.messaging.shared_list import SharedList
from unlearning.targets import Target


class ForgottenList:
    def __init__(self) -> None:
        self.shared = SharedList()
        self.kinds: dict[str, str] = {}  # of each target, by name
        self.wholes: dict[str, Target] = {}  # those that are clients or classes
        self.partial = 0  # how many are not clients

    def put(self, name: str, target: Target | None, purged: bool = False) -> None:
        self.partial -= self.kinds.pop(name, "client") != "client"
        self.wholes.pop(name, None)
        if target is None:
            self.shared.put(name, None)
            return
        self.kinds[name] = target.kind
        self.partial += target.kind != "client"
        if not target.personal:
            self.wholes[name] = target
        # A client hears only of the targets that concern it.
        confined = target.values if target.kind == "client" else target.at and (target.at,)
        self.shared.put(name, {"target": target.to_json(), "purged": purged}, confined or None)
