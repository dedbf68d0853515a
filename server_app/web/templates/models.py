"""The list of the models, and the page of one."""

from server_app.web.templates.layout import PAGE, PIECE

_KEY_AND_WORK = """
<section class="panel" aria-labelledby="key"><h2 id="key">The key that signs letters</h2>
<p>Publish its fingerprint, so that people can compare it with the one on their letter.</p>
<p><code>{{ fingerprint }}</code></p>
</section>
{% if federation.jobs %}
<section class="panel" aria-labelledby="jobs"><h2 id="jobs">Recent work</h2>
<table class="rows"><thead><tr><th>Work</th><th>Status</th></tr></thead><tbody>
{% for job in federation.jobs[:8] %}
<tr><th scope="row">{{ ui.job_name(job) }}
{% if federation.models | length > 1 %}<small>{{ job.model_name }}</small>{% endif %}</th>
<td data-label="Status"><div>{{ ui.badge(job | status) }}
{{ ui.engineer(job.error) }}</div></td></tr>
{% endfor %}
</tbody></table>
</section>
{% endif %}
"""

_SIDE = """
{% set own = "?name=" ~ name if name | default("") else "" %}
<section class="panel" aria-labelledby="documents"><h2 id="documents">Documents</h2>
<div class="stack">
<a class="button" href="/report{{ own }}">Open the report</a>
<a class="button" href="/receipts.pub">Save the receipts' public key</a>
{% if federation.model and who.role != "auditor" and name is defined %}
<a class="button" href="/model.zip{{ own }}">Save the model</a>
<small>A saved model keeps what later cases remove. Replace it after each.</small>
{% endif %}
</div>
</section>
{% if who.role == "operator" and federation.model and not own %}
<section class="panel" aria-labelledby="actions"><h2 id="actions">Actions</h2>
<div class="stack">
<a class="button" href="/confirm/purge">Delete earlier versions now</a>
<a class="button" href="/confirm/retrain">Retrain the model</a>
</div>
</section>
{% endif %}
"""

_MODELS = """{% set section = "Model" %}
{% block title %}Models{% endblock %}
{% block main %}
<div class="heading"><h1>Models</h1></div>
<div id="live">
{{ ui.job_note(job) }}
{{ ui.note("info", federation.progress and "A model is being worked on.", federation.progress) }}
<div class="panel">
<table class="rows" aria-label="Models">
<thead><tr><th>Model</th><th>State</th><th>Method</th><th>Sites</th></tr></thead>
<tbody>
{% for one in models %}
<tr><th scope="row">{% if one.retired_at %}{{ one.name }}{% else %}
<a href="/model?name={{ one.name }}">{{ one.name }}</a>{% endif %}</th>
<td data-label="State"><div>{{ ui.badge({"ready": ("good", "In use"),
  "training": ("info", "Being trained"), "retiring": ("warn", "Being deleted"),
  "retired": ("plain", "Deleted")}[one.state]) }}
{% if one.retirement and not who.client %}<a href="/requests/{{ one.retirement }}">Its case</a>
{% endif %}
{{ ui.engineer(([one.error] + one.refused) | select | join("\\n")) }}</div></td>
<td data-label="Method">{{ one.method }}</td>
<td data-label="Sites">{{ one.clients | listing(6) or "None" }}</td></tr>
{% endfor %}
</tbody>
</table>
</div>
{% if figures %}
<section class="panel" aria-labelledby="judged"><h2 id="judged">How well they predict</h2>
<p class="quiet">On records that they were not trained on, each with its 95% interval. Compare only
models that predict the same thing.</p>
<table class="rows"><thead><tr><th>Figure</th>
{% for one in live %}<th>{{ one.name }}{% if one.label_column %}
<br><small>predicts {{ one.label_column }}</small>{% endif %}</th>{% endfor %}</tr></thead>
<tbody>
{% for row in figures %}
<tr><th scope="row">{{ row[0] }}</th>
{% for one in live %}<td data-label="{{ one.name }}">{{ row[loop.index] }}</td>{% endfor %}</tr>
{% endfor %}
</tbody></table>
</section>
{% endif %}
<div class="columns">
<div>{% include "key_and_work" %}</div>
<div>{% include "of_models" %}</div>
</div>
</div>
{% endblock %}
"""

_MODEL = """{% set section = "Model" %}
{% block title %}Model{{ " " ~ name if name }}{% endblock %}
{% block main %}
{% if name %}<p class="back"><a href="/model">All models</a></p>{% endif %}
<div class="heading"><h1>Model{{ " " ~ name if name }}</h1></div>
<div id="live">
{{ ui.job_note(job) }}
{{ ui.note("info", federation.progress and "The model is being worked on.", federation.progress) }}
{% if guarantee != "exact" %}
<p class="note warn">This model's method does not erase by itself. Its removals become exact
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
{% include "key_and_work" %}
</div>
<div>
{% include "of_models" %}
</div>
</div>
</div>
{% endblock %}
"""

TEMPLATES = {
    "model": PAGE + _MODEL,
    "models": PAGE + _MODELS,
    "key_and_work": PIECE + _KEY_AND_WORK,
    "of_models": PIECE + _SIDE,
}
