"""The forms of one case, and their previews."""

from server_app.web.templates.layout import PAGE, PIECE

_NEW = """{% set section = "Cases" %}
{% block title %}New case{% endblock %}
{% block main %}
<div class="panel medium">
<h1>New case</h1>
<p class="quiet">You will see what it would do before anything is recorded.</p>
{{ ui.refusal(filled.error) }}
<form method="post" action="/new?form={{ filled.key }}" class="fields">{{ ui.token() }}
<fieldset><legend>What is to be forgotten?</legend>
{% for value, name in [("subject", "A person"), ("samples", "Single records"),
  ("class", "A category"), ("client", "A whole site")] %}
<label class="choice"><input type="radio" name="kind" value="{{ value }}"
{{- " checked" if value == given.kind }}> {{ name }}</label>
{% endfor %}
</fieldset>
<div><label for="value">Id or name</label>
<small id="value-help">Exactly as in the site's data. Give several records on lines of their own.
An id is never stored, only a code made from it.</small>
<textarea id="value" name="value" rows="2" required autocomplete="off" spellcheck="false"
aria-describedby="value-help">{{ given.value }}</textarea></div>
{% if not who.client %}
<div><label for="at">Site</label>
<select id="at" name="at">{{ ui.site_options(federation, "All sites", given.at) }}</select></div>
{% endif %}
{% if federation.models | length > 1 %}
<div><label for="model">Model</label>
<small id="model-help">A person or a site leaves all. Records or a category need one.</small>
<select id="model" name="model" aria-describedby="model-help">
{{ ui.options([("", "All models")], given.model) }}
{% for one in federation.models %}{{ ui.options([(one, one)], given.model) }}{% endfor %}
</select></div>
{% endif %}
{% include "tracking" %}
<label class="choice"><input type="checkbox" name="near"{{ " checked" if given.near }}>
Also remove records whose id is spelt almost alike, and copies</label>
{% if federation.method != "retrain" %}
<label class="choice"><input type="checkbox" name="method" value="retrain"
{{- " checked" if given.method }}> Retrain the whole model, which is always exact but slow</label>
{% endif %}
<div class="buttons"><button class="primary" name="step" value="preview"
data-busy="Asking the sites…">Preview</button>
<a class="button" href="/requests">Cancel</a></div>
</form>
</div>
{% endblock %}
"""

_TRACKING = """
<div class="pair">
<div><label for="reference">Reference</label>
<small id="reference-help">Your ticket's number, with no name or id.</small>
<input id="reference" name="reference" value="{{ given.reference }}" maxlength="200"
autocomplete="off" aria-describedby="reference-help"></div>
<div><label for="received">Received on</label>
<small id="received-help">The deadline runs from then, or from now.</small>
<input id="received" type="date" name="received" value="{{ given.received }}"
aria-describedby="received-help"></div>
</div>
"""

_LOOKUP = """{% set section = "Cases" %}
{% block title %}Request for access{% endblock %}
{% block main %}
<div class="panel medium">
<h1>Request for access</h1>
<p class="quiet">Find out which models have learnt from a person, and write them a letter. Nothing
is removed.</p>
{{ ui.refusal(filled.error) }}
<form method="post" action="/lookup?form={{ filled.key }}" class="fields">{{ ui.token() }}
<div><label for="value">The person's id</label>
<small id="value-help">Exactly as in the site's data. It is never stored.</small>
<input id="value" name="value" value="{{ given.value }}" required autocomplete="off"
spellcheck="false" aria-describedby="value-help"></div>
{% if not who.client %}
<div><label for="at">Site</label>
<select id="at" name="at">{{ ui.site_options(federation, "All sites", given.at) }}</select></div>
{% endif %}
{% include "tracking" %}
<div class="buttons"><button class="primary">Record it, and ask the sites</button>
<a class="button" href="/requests">Cancel</a></div>
</form>
</div>
{% endblock %}
"""

# What a dry run has `found`. It is empty if the sites could not be asked.
_FOUND = """
{% if not found %}
<p class="note warn">The sites cannot be asked just now, because the model is being trained or the
server is busy. You can record it all the same, and it will wait for its turn.</p>
{% else %}
{% set is_found = found.samples or found.untrained %}
<dl>
{% if is_found %}
<dt>Found</dt><dd><b>{{ found | records }}</b>
{%- if found.holders | length > 1 %}
{%- for site, count in found.holders.items() %}{{ ":" if loop.first else "," }}
{{ count | number }} at {{ site }}{% endfor %}{% endif %}</dd>
{% endif %}
{% if found.get("models") %}
<dt>Models</dt><dd>{% for name, one in found.models.items() %}
{{ name }}: {{ "no answer" if one.waiting_for else one.samples | counted("record") }}
{{- ";" if not loop.last }}
{% endfor %}</dd>
{% endif %}
{% if not found.error and not found.forgotten %}
<dt>Removal</dt><dd>{{ ui.badge(("good" if found.guarantee == "exact" else "warn",
  found.guarantee | capitalize)) }}
{{ {"exact": "The model will be as if it had never learnt from these records.",
  "approximate": "Their influence will be reduced. Only a retraining removes them.",
  "reversible": "They will be suppressed. Only a retraining removes them."}[found.guarantee] }}</dd>
{% endif %}
</dl>
{% if found.waiting_for %}
{{ ui.note("warn", "No answer can be had from " ~ found.waiting_for | listing ~ " just now, so we "
  ~ "cannot tell what is held there. You can record it, and it will wait for that answer.",
  found.error) }}
{% elif found.nothing_held %}
<p class="note info">No site that was asked holds anything under this id. Check the id and the site.
If they are right, record it, and you get a signed statement and a letter that say so.</p>
{% elif found.forgotten %}
<p class="note info">An earlier case has covered this already. If you record this one too, it gets
its own deadline and letter.</p>
{% elif found.error %}
{{ ui.note("warn", "It could not be carried out as things stand." if is_found
  else "Nothing was found under this id or name. Check how it is written.", found.error) }}
{% endif %}
{{ ui.note("warn", found.near_matches and "Near matches: " ~ found.near_matches | counted("record")
  ~ " with a similar id or the same content. Include them if they are the same person's.") }}
{{ ui.note("warn", found.without_subject and "Records that name no person, and so cannot be "
  ~ "searched: " ~ found.without_subject | number ~ ".") }}
{% if found.unmatched_positions and not found.error %}
<p class="note warn">Not found:
{% for place in found.unmatched_positions %}{{ values[place] }}{{ "," if not loop.last }}
{% endfor %}</p>
{% endif %}
{{ ui.engineer((found.warnings + found.unconfirmed) | join("\\n")) if not found.error }}
{% endif %}
"""

_PREVIEW = """{% set section = "Cases" %}
{% block title %}Check the case{% endblock %}
{% block main %}
<div class="panel medium">
<h1>Check the case</h1>
<p class="quiet">Nothing has been recorded yet.</p>
<dl>
<dt>To forget</dt><dd>{{ {"subject": "Person", "samples": "Record", "class": "Category"}.get(
  given.kind, "All records of the site") }} <b>{{ values | listing }}</b>
{{- ", with near matches" if given.near }}</dd>
<dt>Site</dt><dd>{{ who.client or given.at or "All" }}</dd>
{% if given.model %}<dt>Model</dt><dd>{{ given.model }}</dd>{% endif %}
{% if given.reference %}<dt>Reference</dt><dd>{{ given.reference }}</dd>{% endif %}
<dt>Received</dt><dd>{{ given.received | day if given.received else "Now" }}</dd>
</dl>
{% include "found" %}
{% for case in related.person %}
{% set is_same = given.reference and given.reference | lower == (case.reference or "") | lower
  and (who.client or given.at or none) == case.client %}
<p class="note plain">This person has case {{ ui.link(case) }}: {{ case.outcome | lower }}.
{{ "The reference is the same, so this will be a further attempt of that case." if is_same }}</p>
{% endfor %}
{% for case in related.reference %}
<form class="note warn" method="post" action="/requests/{{ case.id }}/correct">{{ ui.token() }}
<p>The reference is that of case {{ ui.link(case) }} ({{ case.outcome | lower }}), which has another
id or site. If that was a slip, correct that case, so that the person gets one answer.</p>
{% if case.person and (who.role == "operator" or case.requester == who.name) %}
{{ ui.carried({"subject": given.value, "at": who.client or given.at or "*"}) }}
<p><button class="primary">Correct that case</button></p>
{% endif %}
</form>
{% endfor %}
<form method="post" action="/new?form={{ filled.key }}" class="buttons">
{{ ui.token() }}{{ ui.carried(given) }}
<button{{ ' class=primary' if not related.reference }} name="step" value="confirm">
{{- "Record it as someone else's case" if related.reference else "Record the case" }}</button>
{% if found.get("near_matches") and not given.near %}
<button name="step" value="near" data-busy="Asking the sites…">Include the near matches</button>
{% endif %}
<a class="button" href="/new?form={{ filled.key }}">Change it</a>
</form>
</div>
{% endblock %}
"""

_RECORDED = """{% set section = "Cases" %}
{% block title %}Recorded already{% endblock %}
{% block main %}
<div class="panel narrow">
<h1>Recorded already</h1>
<p>This has been recorded, in case {{ ui.link(case) }}.</p>
<div class="buttons"><a class="button primary" href="/requests/{{ case.id }}">Go to the case</a>
<a class="button" href="/new">New case</a></div>
</div>
{% endblock %}
"""

_CORRECT = """{% set section = "Cases" %}
{% block title %}Correct the case{% endblock %}
{% block main %}
<div class="panel medium">
<h1>Correct case {{ case.reference or case.id }}</h1>
<p class="quiet">You will see what it would do before anything is changed.</p>
{{ ui.refusal(filled.error) }}
<form method="post" action="/requests/{{ case.id }}/correct?form={{ filled.key }}" class="fields">
{{ ui.token() }}
{% if case.person and not case.lookup %}
<div><label for="subject">The person's right id</label>
<small id="subject-help">Leave it empty if the id was right.</small>
<input id="subject" name="subject" value="{{ given.subject }}" autocomplete="off"
spellcheck="false" aria-describedby="subject-help"></div>
{% endif %}
{% if not (who.client or case.lookup)
  and case.target.startswith(("subject:", "samples:", "class:")) %}
<div><label for="at">Site</label><select id="at" name="at">
{{ ui.options([("*", "All sites")], given.at) }}
{% for site in (federation.clients + [case.client]) | select | unique(true) %}
{{ ui.options([(site, site)], given.at) }}
{% endfor %}
</select></div>
{% endif %}
<div class="pair">
<div><label for="reference">Reference</label>
<input id="reference" name="reference" value="{{ given.reference }}" maxlength="200"
autocomplete="off"></div>
<div><label for="received">Received on</label>
<input id="received" type="date" name="received" value="{{ given.received }}"></div>
</div>
<div class="buttons"><button class="primary" data-busy="Asking the sites…">Preview</button>
<a class="button" href="/requests/{{ case.id }}">Cancel</a></div>
</form>
</div>
{% endblock %}
"""

_CORRECTION = """{% set section = "Cases" %}
{% block title %}Check the correction{% endblock %}
{% block main %}
<div class="panel medium">
<h1>Check the correction of {{ case.reference or case.id }}</h1>
<p class="quiet">Nothing has been changed yet.</p>
<dl>
{% if "subject" in changes %}<dt>Id</dt><dd><b>{{ changes.subject }}</b></dd>{% endif %}
{% if "at" in changes %}<dt>Site</dt><dd><b>{{ "All" if changes.at == "*" else changes.at }}</b>, in
place of {{ case.client or "all" }}</dd>{% endif %}
{% if "reference" in changes %}<dt>Reference</dt><dd><b>{{ changes.reference }}</b></dd>{% endif %}
{% if "received" in changes %}<dt>Received</dt><dd><b>{{ changes.received | day }}</b>, in place of
{{ case.received_at | day }}. The deadline runs from then.</dd>{% endif %}
</dl>
{% if found is not none %}
{% set values = [changes.get("subject", "")] %}{% include "found" %}
{% endif %}
{% set is_same_id = "subject" not in changes or found and found.target == case.target %}
{% if not is_same_id or changes.get("at", "*") != "*" %}{% include "taking_back" %}{% endif %}
<form method="post" action="/requests/{{ case.id }}/correct?form={{ filled.key }}" class="buttons">
{{ ui.token() }}{{ ui.carried(filled.fields) }}
<button class="primary" name="step" value="confirm">Correct the case</button>
<a class="button" href="/requests/{{ case.id }}/correct?form={{ filled.key }}">Change it</a>
</form>
</div>
{% endblock %}
"""

_EXTEND = """{% set section = "Cases" %}
{% block title %}Extend the deadline{% endblock %}
{% block main %}
<div class="panel narrow">
<h1>Extend the deadline of {{ case.reference or case.id }}</h1>
<p class="quiet">It is {{ case.deadline | day }} now. The person is then owed a letter that says so.
</p>
{{ ui.refusal(filled.error) }}
<form method="post" action="/requests/{{ case.id }}/extend?form={{ filled.key }}" class="fields">
{{ ui.token() }}
<div><label for="until">New deadline</label>
<input id="until" type="date" name="until" value="{{ given.until }}" required></div>
<div><label for="reason">Reason</label>
<small id="reason-help">It is stored, and the letter gives it. Put no name in it.</small>
<textarea id="reason" name="reason" rows="3" maxlength="200" required
aria-describedby="reason-help">{{ given.reason }}</textarea></div>
<div class="buttons"><button class="primary">Extend the deadline</button>
<a class="button" href="/requests/{{ case.id }}">Cancel</a></div>
</form>
</div>
{% endblock %}
"""

_LETTERHEAD = """{% set section = "Letters" %}
{% block title %}The letters' sender{% endblock %}
{% block main %}
<div class="panel narrow">
<h1>The letters' sender</h1>
<p class="quiet">It stands on every letter that {{ "the officers of " ~ who.client ~ " save"
  if who.client else "is saved, unless a site has given its own" }}.</p>
{{ ui.refusal(filled.error) }}
<form method="post" action="/letterhead?form={{ filled.key }}" class="fields">{{ ui.token() }}
<div><label for="sender">Your organisation</label>
<input id="sender" name="sender" value="{{ given.sender }}" maxlength="500"></div>
<div><label for="contact">Contact</label>
<small id="contact-help">Where a person can ask: an address, an email address or a number.</small>
<textarea id="contact" name="contact" rows="4" maxlength="500"
aria-describedby="contact-help">{{ given.contact }}</textarea></div>
<div class="buttons"><button class="primary">Save</button>
<a class="button" href="/letters">Cancel</a></div>
</form>
</div>
{% endblock %}
"""

_OWN = {
    "new": _NEW,
    "lookup": _LOOKUP,
    "preview": _PREVIEW,
    "recorded": _RECORDED,
    "correct": _CORRECT,
    "correction": _CORRECTION,
    "extend": _EXTEND,
    "letterhead": _LETTERHEAD,
}
TEMPLATES = {name: PAGE + text for name, text in _OWN.items()}
TEMPLATES |= {"found": PIECE + _FOUND, "tracking": _TRACKING}
