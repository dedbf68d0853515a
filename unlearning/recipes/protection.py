"""The protection that a new federation takes, so that its sites' policies let them join."""

from collections.abc import Collection, Mapping

from unlearning.errors import listing
from unlearning.protocol.policy import LEAST_EPSILON, SitePolicy
from unlearning.recipes.configuration import parse_settings
from unlearning.registry import load_method
from unlearning.settings import Settings


def protected(settings: Settings, policies: Collection[SitePolicy]) -> Settings:
    """The method is chosen by now. What the operator has stated stays as it is."""
    method = load_method(settings.method)
    if not method.only_totals:
        return settings
    wanted = {} if all(one.trust_server for one in policies) else dict(method.protection)
    if any(one.require_secure_aggregation for one in policies):
        wanted["secure-aggregation"] = "true"
    limits = [one.budget for one in policies if one.budget and one.budget >= LEAST_EPSILON]
    if limits and "epsilon" in method.protection:
        wanted["epsilon"] = min(*limits, float(method.protection["epsilon"]))
    parsed = parse_settings(wanted)
    unstated = {"epsilon", "secure_aggregation"} - settings.model_fields_set
    update = {name: getattr(parsed, name) for name in unstated & parsed.model_fields_set}
    merged = {name: one | settings.options.get(name, {}) for name, one in parsed.options.items()}
    return settings.model_copy(update=update | {"options": settings.options | merged})


def protection_in_words(settings: Settings, policies: Mapping[str, SitePolicy]) -> str:
    """One line: what the server will see, the price, and the way to the other choice."""
    hides = load_method(settings.method).hides_rows(settings)
    method = settings.method
    if not hides:
        return (
            f"Every site trusts the server, so it sees what each sends for {method}, and could "
            "read a forgotten person's record. To prevent that, begin a new state with a site "
            "that has no trust-server=true."
        )
    if settings.epsilon:
        chosen = (
            f"The sites add noise (epsilon={settings.epsilon:g}), so the server can read no one's "
            "record. That costs accuracy, much of it with fewer than some thousand people, and "
            "no request can be undone."
        )
    else:
        chosen = (
            "The sites mask their updates (secure-aggregation=true), so the server sees only "
            "totals. Each round then needs three sites, and twice the traffic."
        )
    if not (wary := sorted(name for name, one in policies.items() if not one.trust_server)):
        return chosen
    return f"{chosen} To do without, begin a new state with trust-server=true at {listing(wary)}."
