"""The server's list of all that has been forgotten. No question to it reads the whole list."""

from strategies.messaging.lists.shared_list import Audience, SharedList
from unlearning.protocol.targets import Target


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
        self.shared.put(name, {"target": target.to_json(), "purged": purged}, _audience(target))

    def bar(self, name: str, target: Target | None) -> None:
        """Ids that matched nothing. They keep new rows out, and take none that is in the model."""
        entry = target and {"target": target.to_json(), "purged": False, "barred": True}
        self.shared.put(f"{name}/barred", entry, _audience(target) if target else None)


def _audience(target: Target) -> Audience:
    """A client hears only of the targets that concern it."""
    if target.kind == "client":
        return target.values
    return (target.at,) if target.at else None
