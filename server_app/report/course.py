"""The events of the server's log that tell a person how far the work is."""

from server_app.ledger.documents import round_in_words
from unlearning.protocol.documents import Json


def event_in_words(event: Json) -> str | None:
    match event["event"]:
        case "round":
            return round_in_words(event)
        case "resumed":
            return f"Resuming {event['work']} after round {event['round']}."
        case "serving":
            return f"Serving requests on {event['address']}."
        case "advice":
            return str(event["text"])
        case "webhook":
            return f"Notifications to {event['host']} have their secret in {event['secret']}"
        case "request":
            error = event.get("error") or ""
            return f"Request {event['id']} is {event['status']}. {error}".rstrip()
        case "job" if event["kind"] != "forget" and event["status"] != "running":
            return f"Job {event['kind']} is {event['status']}. {event['error'] or ''}".rstrip()
        case "waiting-for-clients":
            connected = f"Clients connected: {len(event['ready'])} of {event['wanted']}."
            return "\n".join([connected, *event["troubles"]])
        case "catching-up":
            return "The clients know of later requests than this state does. Catching up."
        case "disk-error" | "purge-pending" | "memo-refused" | "client-problem" | "damaged":
            return str(event["error"])
        case "warning":
            return str(event["error"])
    return None
