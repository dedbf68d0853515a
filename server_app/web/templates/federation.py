"""The pages of the sites and the model."""

from server_app.web.templates.layout import PAGE

_STARTING = """{% set section = "Overview" %}
{% block title %}Starting{% endblock %}
{% block main %}
<div class="heading"><h1>Overview</h1></div>
<div id="live" class="panel">
<p class="empty"><b>The federation is starting.</b> Requests can be made once its sites have
connected. Connected so far: {{ federation.online | listing or "none" }}.</p>
{% for why in federation.get("refused_nodes", ()) %}{{ ui.note("warn", why) }}{% endfor %}
{% for site, why in federation.client_problems.items() %}{{ ui.note("warn", site ~ ": " ~ why) }}
{% endfor %}
</div>
{% endblock %}
"""

_SITES = """{% set section = "Sites" %}
{% macro held_up(found, what) %}
{% if found %}
<p><b>{{ found.count | counted("request") }}</b> {{ "waits" if found.count == 1 else "wait" }}
{{ what }}:
{% for r in found.requests %}<a href="/requests/{{ r.id }}">{{ r.reference or r.id }}</a>
{{- ", " if not loop.last }}{% endfor %}
{{ " and more" if found.count > found.requests | length }}</p>
{% endif %}
{% endmacro %}
{% block title %}Sites{% endblock %}
{% block main %}
<div class="heading"><h1>Sites</h1></div>
<div id="live">
{{ ui.job_note(job) }}
{% for why in federation.get("refused_nodes", ()) %}
{{ ui.note("warn", "A node was turned away. " ~ why) }}
{% endfor %}
<div class="panel">
<table class="rows" aria-label="Sites">
<thead><tr><th>Site</th><th>Connection</th><th>What it holds up</th></tr></thead>
<tbody>
{% for site in federation.clients %}
{% set waits = blocked.get(site, {}) %}
<tr><th scope="row"><a href="/requests?{{ {'client': site} | urlencode }}">{{ site }}</a></th>
<td data-label="Connection">{{ ui.badge(
  ("plain", "Written off") if site in federation.written_off
  else ("plain", "Shut out") if site in federation.get("revoked", ())
  else ("bad", "Does not answer") if site in federation.unresponsive
  else ("good", "Connected") if site in federation.online else ("bad", "Offline")) }}</td>
<td data-label="Holds up"><div>
{{ held_up(waits.get("answer"), "for its answer") }}
{{ held_up(waits.get("purge"), "for it to delete earlier versions") }}
{% if not waits %}<span class="quiet">Nothing</span>{% endif %}
{{ ui.note("warn", federation.client_problems.get(site)) }}
{% if waits.get("purge") and who.role == "operator" %}
<p><a class="button" href="/confirm/write-off?{{ {'of': site} | urlencode }}">
Write {{ site }} off</a></p>
{% endif %}
</div></td></tr>
{% endfor %}
</tbody>
</table>
</div>
</div>
{% endblock %}
"""

_MODEL = """{% set section = "Model" %}
{% block title %}Model{% endblock %}
{% block main %}
<div class="heading"><h1>Model</h1></div>
<div id="live">
{{ ui.note("info", federation.progress) }}
{% if guarantee != "exact" %}
<p class="note warn">This federation's method does not erase by itself. Its removals become exact
when the model is retrained.</p>
{% endif %}
<div class="columns">
<div>
<section class="panel" aria-labelledby="current"><h2 id="current">The current model</h2>
<dl>
<dt>Method</dt><dd>{{ federation.method }} {{ ui.badge(("good" if guarantee == "exact" else "warn",
  guarantee | capitalize)) }}</dd>
<dt>Categories</dt><dd>{{ federation.classes | listing }}</dd>
{% if federation.training %}
<dt>Test {{ federation.score }}</dt>
<dd>{{ federation.training.ta | score(federation.score) }} after the latest
training</dd>
<dt>Digest</dt><dd><code>{{ federation.model }}</code></dd>
{% else %}<dt>Training</dt><dd>Under way</dd>
{% endif %}
<dt>Head of the log</dt><dd>{% if federation.tree_head %}<code>{{ federation.tree_head }}</code>
{% else %}No receipt yet{% endif %}</dd>
</dl>
</section>
{% if federation.privacy %}
<section class="panel" aria-labelledby="privacy"><h2 id="privacy">Privacy</h2>
{% for sentence in federation.privacy | privacy(federation.score) %}<p>{{ sentence }}</p>
{% endfor %}
</section>
{% endif %}
{% if federation.jobs %}
<section class="panel" aria-labelledby="jobs"><h2 id="jobs">Recent work</h2>
<table class="rows"><thead><tr><th>Work</th><th>Status</th></tr></thead><tbody>
{% for job in federation.jobs[:8] %}
<tr><th scope="row">{{ ui.job_name(job) }}</th>
<td data-label="Status"><div>{{ ui.badge(job | job_standing) }}
{{ ui.message(job.error or "") }}</div></td></tr>
{% endfor %}
</tbody></table>
</section>
{% endif %}
</div>
<div>
<section class="panel" aria-labelledby="documents"><h2 id="documents">Documents</h2>
<div class="stack">
<a class="button" href="/report">Open the report</a>
<a class="button" href="/receipts.pub">Save the receipts' public key</a>
{% if federation.model and who.role != "auditor" %}
<a class="button" href="/model.zip">Save the model</a>
<small>A saved model keeps what later requests remove. Replace it after each.</small>
{% endif %}
</div>
</section>
{% if who.role == "operator" and federation.model %}
<section class="panel" aria-labelledby="actions"><h2 id="actions">Actions</h2>
<div class="stack">
<a class="button" href="/confirm/purge">Delete earlier versions now</a>
<a class="button" href="/confirm/retrain">Retrain the model</a>
</div>
</section>
{% endif %}
</div>
</div>
</div>
{% endblock %}
"""

TEMPLATES = {"starting": PAGE + _STARTING, "sites": PAGE + _SITES, "model": PAGE + _MODEL}
