"""What a method must not lose at a site, besides the manifest."""

from dataclasses import dataclass

from client_app.state.files import ModelFiles
from unlearning.protocol.headers import ManifestRecord
from unlearning.settings import Recipe


@dataclass
class MethodRecord:
    """The reconciler holds it to the server's record too. Most methods have nothing in it."""

    files: ModelFiles
    recipe: Recipe
    recorded: ManifestRecord | None

    @property
    def is_lost(self) -> bool:
        """Whether it lacks something that the server knows of. Then no answer counts."""
        return False

    @property
    def restarts(self) -> int:
        """How often it will have begun its noise anew when it next answers."""
        return 0

    def loss_in_words(self, cause: str) -> str:
        """The loss and its remedy, up to the command that trains again."""
        return cause

    def begin_again(self) -> None:
        """The manifest is about to be rebuilt from the rows on disk."""
