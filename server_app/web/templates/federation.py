"""The pages of the sites and the model."""

from server_app.web.templates.layout import PAGE

_STARTING = """{% set section = "Overview" %}
{% block title %}Starting{% endblock %}
{% block main %}
<div id="live">
<div class="heading"><h1>Overview</h1></div>
<div class="panel">
<p class="empty"><b>The federation is starting.</b> Cases can be recorded once its sites have
connected. Connected so far: {{ federation.online | listing or "none" }}.</p>
{% for why in federation.get("refused_nodes", ()) %}
{{ ui.note("warn", "A site's computer was turned away.", why) }}
{% endfor %}
{% for site, why in federation.client_problems.items() %}
{{ ui.note("warn", site ~ " reports a fault.", why) }}
{% endfor %}
</div>
</div>
{% endblock %}
"""

_SITES = """{% set section = "Sites" %}
{% block title %}Sites{% endblock %}
{% block main %}
<div class="heading"><h1>Sites</h1></div>
<div id="live">
{{ ui.job_note(job) }}
{% for why in federation.get("refused_nodes", ()) %}
{{ ui.note("warn", "A site's computer was turned away.", why) }}
{% endfor %}
<div class="panel">
<table class="rows" aria-label="Sites">
<thead><tr><th>Site</th><th>Connection</th><th>What it holds up</th></tr></thead>
<tbody>
{% for site in (federation.clients + held_up | list) | unique(true) %}
{% set waits = held_up.get(site, {}) %}
<tr><th scope="row"><a href="/requests?{{ {'client': site} | urlencode }}">{{ site }}</a></th>
<td data-label="Connection">{{ ui.badge(
  ("plain", "Written off") if site in federation.written_off
  else ("plain", "Shut out") if site in federation.get("revoked", ())
  else ("bad", "Has not joined") if site not in federation.clients
  else ("bad", "Does not answer") if site in federation.unresponsive
  else ("good", "Connected") if site in federation.online else ("bad", "Offline")) }}</td>
<td data-label="Holds up"><div>
{% if waits %}
{% for kind, what in [("answer", "for its answer"), ("purge", "for it to delete earlier versions")]
  if waits[kind] %}
<p><b>{{ waits[kind] | counted("case") }}</b> {{ "waits" if waits[kind] == 1 else "wait" }}
{{ what }}.</p>
{% endfor %}
{% if waits.visible %}
<p><a href="/requests?{{ {'held_by': site} | urlencode }}">See
{{ waits.visible | counted("case") }}{{ " of yours" if who.client }}</a></p>
{% endif %}
{% else %}<span class="quiet">Nothing</span>
{% endif %}
{% if site in federation.client_problems %}
{{ ui.note("warn", "It reports a fault, which its engineer needs to mend.",
  federation.client_problems[site]) }}
{% endif %}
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
{{ ui.job_note(job) }}
{{ ui.note("info", federation.progress and "The model is being worked on.", federation.progress) }}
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
{% if federation.classes %}
<dt>Categories</dt>
<dd>{{ federation.classes | reject("in", federation.forgotten_classes) | listing }}</dd>
{% endif %}
{% if federation.forgotten_classes %}
<dt>Forgotten categories</dt><dd>{{ federation.forgotten_classes | listing }}</dd>
{% endif %}
{% if federation.training %}
<dt>Test {{ federation.score }}</dt><dd>{{ "Not measured for this version"
  if federation.test_score is none else federation.test_score | score(federation.score) }}</dd>
{% else %}<dt>Training</dt><dd>Under way</dd>
{% endif %}
{% if federation.privacy %}
<dt>Privacy</dt><dd>{{ "Random noise protects each person." if federation.privacy.epsilon
  else "The server sees no single site's contribution." }}</dd>
{% endif %}
</dl>
{{ ui.engineer(([federation.model and "The model's digest: " ~ federation.model,
  federation.tree_head and "The head of the receipts' log: " ~ federation.tree_head]
  + federation.privacy | privacy(federation.score)) | select | join("\\n")) }}
</section>
{% if evaluation %}
<section class="panel evaluation" aria-labelledby="judged"><h2 id="judged">How well it predicts</h2>
{{ evaluation }}</section>
{% endif %}
<section class="panel" aria-labelledby="key"><h2 id="key">The key that signs letters</h2>
<p>Publish its fingerprint, so that people can compare it with the one on their letter.</p>
<p><code>{{ fingerprint }}</code></p>
</section>
{% if federation.jobs %}
<section class="panel" aria-labelledby="jobs"><h2 id="jobs">Recent work</h2>
<table class="rows"><thead><tr><th>Work</th><th>Status</th></tr></thead><tbody>
{% for job in federation.jobs[:8] %}
<tr><th scope="row">{{ ui.job_name(job) }}</th>
<td data-label="Status"><div>{{ ui.badge(job | status) }}
{{ ui.engineer(job.error) }}</div></td></tr>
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
<small>A saved model keeps what later cases remove. Replace it after each.</small>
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
