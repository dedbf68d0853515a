"""The pages of requests: what is due, the register, and one request."""

from server_app.web.templates.layout import PAGE

_OVERVIEW = """{% set section = "Overview" %}
{% block title %}Overview{% endblock %}
{% block main %}
<div class="heading"><h1>Overview</h1><div class="buttons">{{ ui.intake_buttons() }}</div></div>
<div id="live">
{% if federation.catching_up %}
<p class="note bad">The server was restored from a backup. Its model holds forgotten data until it
has been retrained, which happens by itself.</p>
{% endif %}
{% for problem in federation.get("server_problems", ()) %}{{ ui.note("bad", problem) }}{% endfor %}
{% for site, count in federation.holding_up.items() %}
<p class="note warn">Waiting for {{ site }}: {{ count | counted("request") }}.
<a href="/sites">See why</a></p>
{% endfor %}
{% if federation.progress or not federation.model %}
{{ ui.note("info", federation.progress or "The model is being trained. Requests wait for it.") }}
{% endif %}
<ul class="cards">
{% for count, tone, name, only in [
  (federation.erasure_overdue, "bad", "Overdue", "overdue"),
  ([counts.soon_or_late - federation.erasure_overdue, 0] | max, "warn",
    "Due within " ~ soon_days ~ " days", "not-erased"),
  (counts.open, "info", "Not yet carried out", "open"),
  (counts.fault, "bad", "Failed", "fault"),
  (federation.total, "plain", "In the register", "")] %}
<li><a class="{{ tone if count else 'plain' }}" href="/requests{{ '?only=' ~ only if only }}">
<b>{{ count | number }}</b> {{ name }}</a></li>
{% endfor %}
</ul>
<section class="panel" aria-labelledby="due">
<h2 id="due">Due next</h2>
{% if due %}
{{ ui.request_table(due, "Requests that are due next") }}
{% if federation.not_erased > due | length %}
<p class="more"><a href="/requests?only=not-erased">All
{{ federation.not_erased | number }} that are not erased</a></p>
{% endif %}
{% elif federation.total %}
<p class="empty"><b>Nothing is due.</b> No request is waiting to be carried out or erased.</p>
{% else %}
<p class="empty"><b>No requests yet.</b> When someone asks to be forgotten, the request appears here
with its deadline.</p>
{% endif %}
</section>
</div>
{% endblock %}
"""

_REGISTER = """{% set section = "Requests" %}
{% block title %}Requests{% endblock %}
{% block main %}
<div class="heading"><h1>Requests</h1><div class="buttons">{{ ui.intake_buttons() }}</div></div>
<form class="panel search" method="post" action="/requests" role="search">
{{ ui.token() }}
<div class="wide"><label for="search">Reference{{ ", person's id" if who.may_name_people }} or
request id</label>
<input id="search" type="search" name="search" value="{{ page.search }}" autocomplete="off"></div>
<div><label for="only">Status</label><select id="only" name="only">
{{ ui.options([("", "All"), ("overdue", "Overdue"), ("not-erased", "Not erased"),
  ("open", "Not yet carried out"), ("waiting", "Waiting"), ("done", "Carried out"),
  ("nothing-held", "Nothing held"), ("fault", "Failed"), ("cancelled", "Withdrawn"),
  ("undone", "Undone")], page.only) }}
</select></div>
{% if not who.client %}
<div><label for="client">Site</label><select id="client" name="client">
{{ ui.site_options(federation, "All", page.client) }}</select></div>
{% endif %}
<div><button>Search</button></div>
</form>
<section class="panel" aria-labelledby="found"{% if not page.search %} id="live"{% endif %}>
<div class="heading"><h2 id="found">{{ federation.total | counted("request") }}</h2>
{% if federation.requests and not page.search %}
<div class="links"><a href="/register.csv?{{ filters | urlencode }}">Register as CSV</a>
<a href="/letters.zip?{{ dict(filters, before=page.before) | urlencode }}">
{{- "Letters" if federation.total <= max_page and not page.before
  else "Letters from here, up to " ~ max_page | number }}</a>
<a href="/report">Report</a></div>
{% endif %}
</div>
{% if federation.requests %}
{{ ui.request_table(federation.requests | reverse, "Requests") }}
{% elif page.search %}
<p class="empty"><b>Nothing was found.</b> Write the whole reference
{%- if who.may_name_people %}, or the id exactly as it was given in the request{% endif %}.</p>
{% else %}
<p class="empty"><b>{{ "No request fits these filters." if filters else "No requests yet." }}</b>
</p>
{% endif %}
{% if not page.search and (page.before or federation.next) %}
<nav class="buttons more" aria-label="Pages">
{% if page.before %}<a class="button" href="/requests?{{ filters | urlencode }}">Newest</a>
{% endif %}
{% if federation.next %}
<a class="button" href="/requests?{{ dict(filters, before=federation.next) | urlencode }}">Older</a>
{% endif %}
</nav>
{% endif %}
</section>
{% endblock %}
"""

_REQUEST = """{% set section = "Requests" %}{% set r = request %}
{% macro step(state, name, detail) %}
<li class="{{ state }}"><b>{{ name }}</b><span>{{ detail }}</span></li>
{% endmacro %}
{% block title %}Request {{ r.reference or r.id }}{% endblock %}
{% block main %}
{% set served = r.status == "done" %}
<p class="back"><a href="/requests">All requests</a></p>
<div id="live">
<div class="heading"><h1>Request {{ r.reference or r.id }}</h1>
<div class="badges"><span id="standing">{{ ui.badge(r | standing) }}</span>
{% if r | time_left %}{{ ui.badge(r | time_left) }}{% endif %}</div></div>
{{ ui.job_note(job) }}
{% if "repeated_as" in r %}
<p class="note plain">It was sent again as
<a href="/requests/{{ r.repeated_as }}">request {{ r.repeated_as }}</a>.</p>
{% endif %}
{% if r.nothing_held %}
<p class="note plain">Every site in scope has confirmed that it holds nothing under this id. The
letter says so, with a signed statement. Records that arrive later under it are not trained on.</p>
{% else %}
{{ ui.note("bad" if r.status == "failed" else "warn", r.error) }}
{% endif %}
{{ ui.note("warn" if r.near_matches or r.without_subject or r.get("unmatched") else "plain",
r.note) }}
{% for sentence in r.unconfirmed %}{{ ui.note("warn", sentence) }}{% endfor %}
{% if r | awaits_recipe %}{{ ui.note("warn", r.advice) }}{% endif %}
<div class="columns">
<div>
<section class="panel" aria-labelledby="course"><h2 id="course">Course</h2>
<ol class="course">
{{ step("past", "Received", r.received_at | day) }}
{{ step("past", "Recorded", r.submitted_at | moment ~ ", by " ~ r.requester) }}
{% if r.nothing_held %}{{ step("past", "Answered", "Nothing is held") }}
{% elif r.status in ("failed", "cancelled", "undone") %}
{{ step("ended", (r | standing)[1], "The model holds what it held before") }}
{% else %}
{% if served %}
{{ step("past", "Removed from the model" if r.guarantee == "exact" else (r | standing)[1],
  r.done_at | moment) }}
{% else %}
{{ step("now", "Removal from the model",
  r.progress if r.status == "running" and r.progress
  else "With other requests, by " ~ r.batch_due | moment if "batch_due" in r
  else (r | standing)[1]) }}
{% endif %}
{% if r.purged_at and not r.purge_pending %}
{{ step("past", "Earlier versions deleted", r.purged_at | moment) }}
{% else %}
{{ step("now" if served else "later", "Deletion of earlier versions",
  "Waiting for " ~ r.purge_pending | listing if r.purged_at
  else "After " ~ r.undo_until | moment ~ ("" if r | final else ". Until then it can be undone.")
  if r.undo_until
  else "When the operator asks for it" if served else "") }}
{% endif %}
{{ step("past", "Erased", "Exactly, on the server and at every site") if r.erased
  else step("later", "Erasure", "Needs a retraining" if served and r.guarantee != "exact"
  else "Due by " ~ r.deadline | day) }}
{% endif %}
</ol>
</section>
{% if served %}
<section class="panel" aria-labelledby="evidence"><h2 id="evidence">Evidence</h2>
<p><b>Guarantee: {{ r.guarantee }}.</b> {{ meanings[r.guarantee] }}</p>
{% if r.get("privacy") %}<p><b>Privacy.</b> {{ r.privacy | privacy | join(" ") }}</p>{% endif %}
<p>{{ ui.badge(r.audit | verdict) }}</p>
<div class="quiet">
{{ ui.message(r.audit.reason ~ " The model has been trained since." * r.audit.get("stale", 0)) }}
</div>
{% if r.metrics %}
<table class="figures"><caption>The model's {{ r.score }}</caption>
<thead><tr><th>Model</th><th>Forgotten data</th><th>Other data</th></tr></thead>
<tbody>
{% for key, name in [("original", "Before"), ("unlearned", "After"),
  ("retrain", "Trained without it")] if key in r.metrics %}
<tr><th scope="row">{{ name }}</th><td>{{ r.metrics[key].get("fa") | score(r.score) }}</td>
<td>{{ r.metrics[key].get("ra") | score(r.score) }}</td></tr>
{% endfor %}
</tbody></table>
<small>A score over very few records is not shown.</small>
{% endif %}
<dl><dt>Model before</dt><dd><code>{{ r.model_before }}</code></dd>
<dt>Model after</dt><dd><code>{{ r.model_after }}</code></dd></dl>
</section>
{% endif %}
</div>
<div>
<section class="panel" aria-labelledby="details"><h2 id="details">Details</h2>
<dl>
<dt>To forget</dt><dd>{{ r | about }}</dd>
<dt>Site</dt><dd>{{ r.client or "All" }}</dd>
{% if served %}<dt>Records</dt><dd>{{ r.samples | number }}</dd>{% endif %}
<dt>Deadline</dt><dd>{{ r.deadline | day }}</dd>
<dt>Method</dt><dd>{{ r.get("served_by") or r.method }}</dd>
<dt>Request id</dt><dd><code>{{ r.id }}</code></dd>
</dl>
</section>
{% if actions %}
<section class="panel" aria-labelledby="actions"><h2 id="actions">Actions</h2>
<div class="stack">
{% for name, label in actions.items() %}
<a class="button" href="/confirm/{{ name }}?of={{ r.id }}">{{ label }}</a>
{% endfor %}
</div>
</section>
{% endif %}
<section class="panel" aria-labelledby="documents"><h2 id="documents">Documents</h2>
<div class="stack">
<a class="button primary" href="/requests/{{ r.id }}/letter">Open the letter</a>
<a class="button" href="/requests/{{ r.id }}/letter?save=1">Save the letter</a>
{% if served or r.nothing_held or r.status == "undone" %}
<a class="button" href="/requests/{{ r.id }}/receipt">Save the signed receipt</a>
{% endif %}
</div>
{% if r.target.startswith("subject:") and who.may_name_people %}
<form method="post" action="/requests/{{ r.id }}/letter" class="inline">{{ ui.token() }}
<label for="subject">A letter that shows the person's id</label>
<div><input id="subject" name="subject" placeholder="Their id" required autocomplete="off">
<button>Save</button></div>
</form>
{% endif %}
</section>
</div>
</div>
</div>
{% endblock %}
"""

TEMPLATES = {"overview": PAGE + _OVERVIEW, "register": PAGE + _REGISTER, "request": PAGE + _REQUEST}
