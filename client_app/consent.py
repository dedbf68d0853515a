"""Whether a site gives rows to a model. Those that it has given can always leave."""

from client_app.call import Call
from unlearning.io.table import column_name
from unlearning.protocol.policy import LEAST_EPSILON
from unlearning.settings.data import entries_in


def refusal(call: Call) -> str | None:
    policy = call.policy
    model = call.header.model
    if model in entries_in(policy.decline):
        return f"It declines the model {model} (decline)."
    allowed = map(column_name, entries_in(policy.label_columns))
    if (label := call.other_label) and column_name(label) not in allowed:
        return (
            f"It does not let models predict the column {label}. If the site agrees, start it with "
            f"label-columns={label}"
        )
    left = policy.max_epsilon
    is_new = model not in call.database.facts.spent
    if is_new and left != call.stated_policy.max_epsilon and (left or 0) < LEAST_EPSILON:
        return (
            f"Other models have spent its budget of ε = {call.stated_policy.max_epsilon:g}. It "
            "takes part only if the site raises its max-epsilon."
        )
    return policy.overspending(call.configured) if is_new else None
