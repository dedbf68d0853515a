"""The page that says what a button will do, and to which cases."""

from server_app.web.templates.layout import PAGE, PIECE

# What taking back a case's attempts does. With `only_mistaken`, those from before a correction.
_TAKING_BACK = """
{% for r in case.requests if r.status not in ("cancelled", "undone")
  and (r.can_be_taken_back if r.mistaken else only_mistaken is not defined) %}
{% if r.status == "done" and not r.can_be_taken_back %}
<p class="note warn">{{ (r.samples or 0) | counted("record") }} that this case has removed cannot
be put back into the model.</p>
{% elif r.status == "done" and case.same_person and not r.mistaken %}
<p class="note warn">This case's removal is undone. The same person has another case, which stands:
{{ ui.links(case.same_person) }}. What that one covers is still removed.</p>
{% elif r.status == "done" %}
<p class="note warn">The {{ r.samples | counted("record") }} that this case has removed
{{- " by mistake" if r.mistaken }} will go back into the model. Other cases stay as they are.</p>
{% elif r.status == "nothing-held" %}
<p class="note plain">The answer that nothing is held is taken back. Records that arrive under the
id and at the site that it was about will be trained on.</p>
{% else %}
<p class="note plain">An attempt that has not been carried out is dropped.
{{ "Where a model has carried it out already, the records go back into that."
  if r.get("models", {}).values() | selectattr("status", "eq", "done") | list }}</p>
{% endif %}
{% endfor %}
"""

_CONFIRM = """
{% block title %}{{ action.label }}{% endblock %}
{% block main %}
<div class="panel {{ 'medium' if affected else 'narrow' }}">
<h1>{{ action.label }}?</h1>
{% if case %}<p class="quiet">Case {{ case.reference or case.id }}: {{ case | about }}</p>
{% elif of %}<p class="quiet">Site {{ of }}</p>
{% endif %}
{% set is_void = name == "purge" and not affected.total %}
{% if filled.result %}<p class="note good">This has been done already.</p>
{% elif is_void %}<p>There is no earlier version that could be deleted now.</p>
{% elif name == "withdraw" %}
<p>Do this only if the person has taken their request back, or the case was a mistake.</p>
{% include "taking_back" %}
{% elif name == "take-back" %}{% set only_mistaken = true %}{% include "taking_back" %}
{% elif name == "retry" %}
<p>The sites are asked again for the same data. The reference and the deadline stay.</p>
{% elif name == "near" %}
<p>This also removes {{ case.near_matches | counted("record") }} with a similar id, or with the same
content. They may be another person's, so ask the site if in doubt.</p>
{% elif name == "sent" %}
<p>This records that the person has been sent the letter as it stands now:
{{ ui.badge(case | standing) }}. If the answer changes, the case asks for a new letter.</p>
{% elif name == "audit" %}
<p>The sites train a model without this data, to test the result against. That takes at least as
long as training did, and other cases wait meanwhile.</p>
{% elif name == "purge" %}
<p>The server and the sites delete the versions of the model from before
{{ affected.total | counted("case") }}. After that, none of these can be withdrawn or corrected
without loss. Cases that are still waiting are not touched.</p>
{{ ui.short_list(affected) }}
{% elif name == "retrain" %}
<p>The sites train the model again without all that was forgotten. That takes as long as training
did. Cases that are waiting are carried out first, and can still be withdrawn afterwards.</p>
{% if affected.total %}<p>It removes the records of {{ affected.total | counted("case") }}:</p>
{{ ui.short_list(affected) }}
{% else %}<p>No case needs it.</p>
{% endif %}
{% elif name == "write-off" %}
<p>Do this only if the site will never return. No case waits for it to delete its copies any more,
now or later. Their letters say that it may keep one, and they do not count as erased. Cases that
need its answer go on waiting. It holds up {{ affected.total | counted("case") }}:</p>
{{ ui.short_list(affected) }}
{% endif %}
<form method="post" action="/confirm/{{ name }}?form={{ filled.key }}" class="buttons">
{{ ui.token() }}{{ ui.carried({"of": of, "pinned": pinned or ""}) }}
{% if not (filled.result or is_void) %}
<button class="primary">{{ action.label }}</button>
{% endif %}
<a class="button" href="{{ back }}">Go back</a>
</form>
</div>
{% endblock %}
"""

TEMPLATES = {"confirm": PAGE + _CONFIRM, "taking_back": PIECE + _TAKING_BACK}
