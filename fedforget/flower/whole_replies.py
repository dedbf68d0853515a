"""A SuperLink's state that hands a reply to the ServerApp only once all of it has arrived.

Flower hands it over at its first byte, and the ServerApp then blocks until it has the last.
"""

from flwr.app import Message
from flwr.server.superlink.linkstate import SqlLinkState
from flwr.supercore.date import now
from flwr.supercore.state.schema.corestate_models import ObjectPushSession, ObjectPushSessionRoot
from flwr.supercore.state.schema.linkstate_models import MessageRes, Node
from flwr.supercore.utils import uint64_to_int64
from sqlalchemy import select

_UNFINISHED = (
    select(MessageRes.reply_to_message_id, ObjectPushSession.session_id)
    .join(ObjectPushSessionRoot, ObjectPushSessionRoot.root_object_id == MessageRes.message_id)
    .join(ObjectPushSession, ObjectPushSession.session_id == ObjectPushSessionRoot.session_id)
    .where(ObjectPushSession.pending_count > 0)
)


class WholeRepliesLinkState(SqlLinkState):
    def get_message_res(self, message_ids: set[str], run_id: int) -> list[Message]:
        """Once the upload has expired or its node is offline, Flower answers with an error."""
        may_finish = _UNFINISHED.join(Node, Node.node_id == MessageRes.src_node_id).where(
            ObjectPushSession.expires_at > now(), Node.online_until > now().timestamp()
        )
        with self.session() as session:
            return super().get_message_res(message_ids - {*session.scalars(may_finish)}, run_id)

    def get_message_ins(
        self, node_id: int, limit: int | None, *, run_id: int | None = None
    ) -> list[Message]:
        """A node that asks for its next message has given up any upload."""
        abandoned = _UNFINISHED.where(MessageRes.src_node_id == uint64_to_int64(node_id))
        with self.session() as session:
            for instruction, upload in session.execute(abandoned).all():
                self._cleanup_push_session(upload, cleanup_messages=True)
                self.delete_messages({str(instruction)})
            return super().get_message_ins(node_id, limit, run_id=run_id)
